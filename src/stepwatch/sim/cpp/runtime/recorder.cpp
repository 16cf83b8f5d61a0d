// Runs a kernel on each unit that it is told to, and writes what that issues for recordings.py.
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "runtime.hpp"

int64_t block_idx = 0, block_num = 1;

namespace stepwatch::detail {

bool is_recording, stores_are_atomic;

namespace {

int facts;  // a file of lines, each of fields with tabs between them
FILE *rows;
volatile int64_t issued;
int64_t most_rows, inner_launches, subblock, subblocks = 1;
double value_of_unknowns;
bool asked_subblock;
std::vector<std::string> named_nulls, seen_nulls;
std::vector<int> awaited_scopes[256];  // by id: what this unit has set among its like, and not yet waited for

void write_stack(const char *what, long number) {
    void *frames[24];
    dprintf(facts, "%s\t%ld", what, number);
    for (int i = 0, count = backtrace(frames, 24); i < count; i++) {
        Dl_info info;
        link_map *module;
        if (dladdr1(frames[i], &info, reinterpret_cast<void **>(&module), RTLD_DL_LINKMAP))
            dprintf(facts, "\t%s:%lx", module->l_name, reinterpret_cast<uintptr_t>(frames[i]) - module->l_addr - 1);
    }
    dprintf(facts, "\n");
}

void on_signal(int number, siginfo_t *info, void *) {
    static int64_t issued_before = -1;
    static uint64_t slots_told;
    auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    if (number == SIGPROF && std::exchange(issued_before, issued) != issued) return;
    if (number == SIGSEGV && map_page_of_a_tensor(address)) {
        uint64_t slot = (address - FIRST_SLOT) / SLOT_BYTES, bit = uint64_t{1} << slot % 64;
        if (!(std::exchange(slots_told, slots_told | bit) & bit)) write_stack("touched", slot);
        return;
    }
    write_stack(number == SIGPROF ? "endless" : "crash", number);
    _exit(1);
}

void catch_signals(long quiet_ms) {
    static char room[1 << 17];
    void *first;
    backtrace(&first, 1);  // it loads a library the first time, which a handler must not
    stack_t stack = {room, 0, sizeof room};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal, action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGPROF}) sigaction(number, &action, nullptr);
    timeval period = {quiet_ms / 1000, quiet_ms % 1000 * 1000};
    itimerval timer = {period, period};
    setitimer(ITIMER_PROF, &timer, nullptr);
}

int64_t form_of(const char *op, Where where, const Words &words) {
    static std::unordered_map<std::string_view, int64_t> known;
    int64_t key[3 + sizeof words.word / 8] = {reinterpret_cast<int64_t>(op), reinterpret_cast<int64_t>(where.file), where.line};
    std::copy_n(words.word, words.count, key + 3);
    std::string_view bytes(reinterpret_cast<char *>(key), 8 * (3 + words.count));
    if (auto found = known.find(bytes); found != known.end()) return found->second;
    std::string line;
    for (int i = 0; i < words.count; i++) line += std::to_string(words.word[i]) + ' ';
    dprintf(facts, "form\t%s\t%s\t%s:%d\n", op, line.c_str(), where.file, where.line);
    return known.emplace(*new std::string(bytes), known.size()).first->second;
}

void run_unit(const Launch &launch, Call on_cube, const std::string &unit) {
    int is_cube;
    sscanf(unit.c_str(), "%d,%ld,%ld,%ld,%ld", &is_cube, &block_idx, &block_num, &subblock, &subblocks);
    asked_subblock = stores_are_atomic = false;
    for (auto &scopes : awaited_scopes) scopes.clear();
    inner_launches = 0, begin_allocations_of_a_unit();
    notes_allocations = true;
    (is_cube ? on_cube : launch.call)(launch.function, launch.arguments);
    notes_allocations = false;
    dprintf(facts, "unit\t%ld\t%d\n", issued, asked_subblock);
}

}  // namespace

void record(const char *op, Where where, const Words &words) {
    if (!is_recording) {
        fprintf(stderr, "stepwatch: %s:%d: %s was called outside a launch: use LAUNCH_KERNEL\n", where.file, where.line, op);
        exit(2);
    }
    OurOwnAllocations ours;
    int64_t row[] = {form_of(op, where, words), static_cast<int64_t>(on_every_unit(in_the_program(words.base)))};
    fwrite_unlocked(row, sizeof row, 1, rows);
    if ((issued = issued + 1) <= most_rows) return;
    dprintf(facts, "too long\t%s:%d\n", where.file, where.line);
    _exit(1);
}

void signal_others(int pipe, int scope, int id, Where where) {
    OurOwnAllocations ours;
    if (scope < OTHER_KIND) awaited_scopes[id].push_back(scope);
    issue("set_cross", where, pipe, scope, id);
}

// A wait names no scope. It is for this unit's own set, if there is one.
void await_others(int id, Where where) {
    auto &scopes = awaited_scopes[id & 0xff];
    issue("wait_cross", where, scopes.empty() ? int{OTHER_KIND} : scopes.front(), id);
    if (!scopes.empty()) scopes.erase(scopes.begin());
}

int64_t subblock_id() { return asked_subblock = true, subblock; }
int64_t subblock_count() { return subblocks; }
double unknown_value() { return value_of_unknowns; }

uintptr_t in_place_of_null(const char *name) {
    if (!is_recording) return 0;
    OurOwnAllocations ours;
    if (!std::count(seen_nulls.begin(), seen_nulls.end(), name)) seen_nulls.push_back(name), dprintf(facts, "null\t%s\n", name);
    bool is_named = std::any_of(named_nulls.begin(), named_nulls.end(), [&](auto &each) { return each == name || each == "*"; });
    return is_named ? own_tensor(name) : 0;
}

// The outer launch's grid holds.
void record_inner_launch(const Launch &launch) {
    if (inner_launches++)
        throw std::runtime_error("it makes several launches: call it without LAUNCH_KERNEL, and each gets a report of its own");
    if (!block_idx) dprintf(facts, "inner grid\t%ld\n", launch.blocks);
    launch.call(launch.function, launch.arguments);
}

// The order is: record, a path, what unknown values are, the most rows, the longest silence, nulls to name, and units.
void record_launch(const Launch &launch, const std::vector<std::string> &order) {
    facts = open((order[1] + ".facts").c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    rows = fopen((order[1] + ".rows").c_str(), "wb");
    if (facts < 0 || !rows) _exit(1);
    value_of_unknowns = std::stod(order[2]), most_rows = std::stoll(order[3]), named_nulls = split(order[5], ';');
    rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    try {
        Call on_cube = cube_build_of(launch);
        is_recording = true;
        catch_signals(std::stol(order[4]));
        for (size_t i = 6; i < order.size(); i++) run_unit(launch, on_cube, order[i]);
    } catch (const std::exception &error) {
        dprintf(facts, "error\t%s\n", split(error.what(), '\n').front().c_str());
        _exit(1);
    }
    for (auto &name : tensor_names) dprintf(facts, "tensor\t%s\n", name.c_str());
    if (!fflush(rows) && !ferror(rows)) dprintf(facts, "end\n");
    fflush(stdout);
    _exit(0);
}

}  // namespace stepwatch::detail
