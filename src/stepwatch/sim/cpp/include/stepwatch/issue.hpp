// How the headers hand instructions to the runtime. forms.py reads the words.
#pragma once
#include <cstddef>
#include <cstdint>
#include <type_traits>

#pragma GCC visibility push(default)  // the cube units' library finds these in the program
extern int64_t block_idx, block_num;

namespace stepwatch::detail {

struct Where {
    const char *file;
    int line;
    static constexpr Where here(const char *file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

enum Tag { A_NUMBER, A_TILE, A_TENSOR };
enum Scope { ALL_CORES, SAME_CORE, OTHER_KIND };  // the modes of ffts_cross_core_sync

struct Words {
    int64_t word[96];
    int count = 0;
    uintptr_t base = 0;  // of its tensor
    template <class... T> void add(T... values) { ((word[count++] = static_cast<int64_t>(values)), ...); }
};

void record(const char *op, Where where, const Words &words);
void signal_others(int pipe, int scope, int id, Where where);
void await_others(int id, Where where);
int64_t subblock_id();
int64_t subblock_count();
double unknown_value();
uintptr_t own_tensor(const char *name);
uintptr_t in_place_of_null(const char *name);
extern bool stores_are_atomic;

}  // namespace stepwatch::detail
#pragma GCC visibility pop

namespace stepwatch::detail {

template <class T> void describe(Words &words, const T &operand) {
    if constexpr (std::is_class_v<T>)
        operand.describe(words);
    else
        words.add(A_NUMBER, operand);
}

template <class... T> void issue(const char *op, Where where, const T &...operands) {
    Words words;
    (describe(words, operands), ...);
    record(op, where, words);
}

// rewriting.py puts a call at the start of each function, for each of its __gm__ parameters.
template <class T> void name_if_null(T &pointer, const char *name) {
    if constexpr (std::is_pointer_v<T> && !std::is_const_v<T>)
        if (!pointer) pointer = reinterpret_cast<T>(in_place_of_null(name));
}

}  // namespace stepwatch::detail

#define STEPWATCH_HERE ::stepwatch::detail::Where where = ::stepwatch::detail::Where::here()
