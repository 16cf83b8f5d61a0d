// Launches. A file is built twice: the program has the vector units' code, and a library the cube units'.
#pragma once
#include <string>
#include <tuple>
#include <typeinfo>
#include <vector>

#include "builtins.hpp"

#pragma GCC visibility push(default)
namespace stepwatch {

struct Problem {
    std::string kind, message;
};

struct Result {
    int64_t total_cycles = -1;  // and so after a deadlock
    double time_us = -1;
    int64_t instructions = 0, sync_events = 0;
    std::vector<Problem> problems;
};

const Result &last_launch();

namespace detail {

using Call = void (*)(const void *function, void *arguments);
struct Launch {
    const char *name, *type;  // `line` and `type` find the same launch in the other build
    int line;
    Call call;
    const void *function;
    void *arguments;
    int64_t blocks;
    bool has_l2;
};

bool enrol_for_cube(int line, const char *type, Call call);
const Result &launch(const Launch &launch);  // throws a std::runtime_error for a malformed kernel
void read_argument(const char *name, const char *words, void *to, int type_code);
uintptr_t pointer_argument(const char *name, const char *words, int type_code);
int run_entry(void (*entry)(char **), char **words);

}  // namespace detail
}  // namespace stepwatch
#pragma GCC visibility pop

namespace stepwatch::detail {

template <int Line, class Function, class... Arguments> struct Site {
    static void call(const void *function, void *arguments) {
        std::apply(*static_cast<const Function *>(function), *static_cast<std::tuple<Arguments &...> *>(arguments));
    }
#ifdef __DAV_CUBE__
    static inline bool is_enrolled = enrol_for_cube(Line, typeid(Site).name(), call);
#else
    static inline bool is_enrolled = false;
#endif
};

struct Grid {
    int64_t blocks;
    bool has_l2;
    template <class L2 = std::nullptr_t, class Stream = std::nullptr_t>
    Grid(int64_t blocks, L2 l2 = {}, Stream = {}) : blocks(blocks), has_l2(static_cast<bool>(l2)) {}
};

template <int Line, class Function> auto launcher(const char *name, Function function, Grid grid) {
    return [=](auto &&...given) -> const Result & {
        using Own = Site<Line, Function, std::remove_reference_t<decltype(given)>...>;
        static_cast<void>(&Own::is_enrolled);
        auto arguments = std::tie(given...);
        return launch({name, typeid(Own).name(), Line, Own::call, &function, &arguments, grid.blocks, grid.has_l2});
    };
}

}  // namespace stepwatch::detail

// (function, template arguments, (blocks, l2, stream), arguments...). A macro would split the template
// arguments at their commas, so rewriting.py takes this apart.
#define LAUNCH_KERNEL(...) __launch__<__LINE__>(__VA_ARGS__)
