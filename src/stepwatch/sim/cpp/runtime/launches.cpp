// A launch asks the simulator what to record, and waits for its result. serving.py is the other side.
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "runtime.hpp"

#ifndef STEPWATCH_PYTHON
#define STEPWATCH_PYTHON "python3"
#endif

namespace stepwatch {
namespace {

Result latest;

int start_simulator() {
    int ends[2];
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || fcntl(ends[0], F_SETFD, FD_CLOEXEC)) return -1;
    std::string number = std::to_string(ends[1]);
    const char *command[] = {STEPWATCH_PYTHON, "-m", "stepwatch.sim.cpp.standalone", number.c_str(), nullptr};
    int failed = posix_spawnp(&child, command[0], nullptr, nullptr, const_cast<char **>(command), environ);
    close(ends[1]);
    return failed ? -1 : ends[0];
}

int simulator() {
    static int channel = getenv("STEPWATCH_SIM_CHANNEL") ? atoi(getenv("STEPWATCH_SIM_CHANNEL")) : start_simulator();
    return channel;
}

std::vector<std::string> hear() {
    std::string line;
    for (char letter; read(simulator(), &letter, 1) == 1; line += letter)
        if (letter == '\n') return detail::split(line, '\t');
    throw std::runtime_error("the simulator, run by " STEPWATCH_PYTHON ", did not answer");
}

std::vector<std::string> ask(std::string line) {
    line += '\n';
    send(simulator(), line.data(), line.size(), MSG_NOSIGNAL);
    return hear();
}

}  // namespace

// The C++ library of g++ 12 lacks this, which a typed test of `half` needs.
struct TypeOfHalf : std::type_info {
    TypeOfHalf() : type_info("DF16_") {}
};
[[gnu::weak, gnu::visibility("default"), gnu::init_priority(101)]] TypeOfHalf type_of_half asm("_ZTIDF16_");

const Result &last_launch() { return latest; }

namespace detail {

std::vector<std::string> split(const std::string &text, char separator) {
    std::vector<std::string> parts(1);
    for (char letter : text)
        if (letter == separator)
            parts.emplace_back();
        else
            parts.back() += letter;
    return parts;
}

const Result &launch(const Launch &launch) {
    if (is_recording) return record_inner_launch(launch), latest;
    std::cout.flush();
    fflush(nullptr);
    auto order = ask(std::string(launch.name) + '\t' + std::to_string(launch.blocks) + '\t' + std::to_string(launch.has_l2));
    while (order[0] == "record") {
        pid_t child = fork();
        if (!child) record_launch(launch, order);
        while (child > 0 && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
        order = ask("recorded");
    }
    if (order[0] == "error") throw std::runtime_error(order[1]);
    latest = {std::stoll(order[1]), std::stod(order[2]), std::stoll(order[3]), std::stoll(order[4]), {}};
    for (size_t i = 5; i + 1 < order.size(); i += 2) latest.problems.push_back({order[i], order[i + 1]});
    return latest;
}

int run_entry(void (*entry)(char **), char **words) {
    try {
        entry(words);
        return 0;
    } catch (const std::invalid_argument &error) {
        ask(std::string("\t") + error.what());
    } catch (const std::runtime_error &) {  // the simulator has it
    }
    return 2;
}

}  // namespace detail
}  // namespace stepwatch
