// What the Ascend compiler gives every kernel without an include.
#pragma once
#include <cstring>

#include "issue.hpp"

// rewriting.py reads __gm__, __global__ and __aicore__, and then removes them.
#define AICORE __aicore__
#define PTO_INLINE inline
#define PTO_INTERNAL __aicore__ inline
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __tf__
#define __out__
#define __in__
#define GM_ADDR __gm__ uint8_t*

namespace stepwatch::detail {

// Sixteen bits of a float. Only its size matters to a simulation, so it truncates.
template <int ExponentBits> struct ShortFloat {
    static constexpr int SHIFT = 8 + ExponentBits, REBIAS = (128 - (1 << (ExponentBits - 1))) << 23;
    uint16_t bits;
    ShortFloat() = default;
    constexpr ShortFloat(double value) : bits(packed(__builtin_bit_cast(uint32_t, static_cast<float>(value)))) {}
    static constexpr uint16_t packed(uint32_t whole) {
        int64_t size = (static_cast<int64_t>(whole & 0x7fffffff) - REBIAS) >> SHIFT;
        return (whole >> 16 & 0x8000) | (size < 0 ? 0 : size > 0x7fff ? 0x7fff : size);
    }
    constexpr operator float() const {
        uint32_t size = bits & 0x7fff;
        return __builtin_bit_cast(float, (size ? (size << SHIFT) + REBIAS : 0) | (bits & 0x8000u) << 16);
    }
    ShortFloat &operator+=(float other) { return *this = *this + other; }
    ShortFloat &operator-=(float other) { return *this = *this - other; }
    ShortFloat &operator*=(float other) { return *this = *this * other; }
    ShortFloat &operator/=(float other) { return *this = *this / other; }
};

}  // namespace stepwatch::detail

#ifdef __FLT16_MAX__
using half = _Float16;
#else
using half = stepwatch::detail::ShortFloat<5>;
#endif
using bfloat16_t = stepwatch::detail::ShortFloat<8>;
using float16_t = half;
using float32_t = float;

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX };
enum event_t : int { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

inline void set_flag(pipe_t from, pipe_t to, int64_t id, STEPWATCH_HERE) { stepwatch::detail::issue("set_flag", where, from, to, id); }
inline void wait_flag(pipe_t from, pipe_t to, int64_t id, STEPWATCH_HERE) { stepwatch::detail::issue("wait_flag", where, from, to, id); }
inline void pipe_barrier(pipe_t pipe, STEPWATCH_HERE) { stepwatch::detail::issue("barrier", where, pipe); }
inline void wait_flag_dev(int64_t id, STEPWATCH_HERE) { stepwatch::detail::await_others(id, where); }
inline void ffts_cross_core_sync(pipe_t pipe, uint64_t message, STEPWATCH_HERE) {
    stepwatch::detail::signal_others(pipe, message >> 4 & 3, message >> 8 & 0xff, where);
}

inline int64_t get_block_idx() { return block_idx; }
inline int64_t get_block_num() { return block_num; }
inline int64_t get_subblockid() { return stepwatch::detail::subblock_id(); }
inline int64_t get_subblockdim() { return stepwatch::detail::subblock_count(); }

inline void set_atomic_add() { stepwatch::detail::stores_are_atomic = true; }
inline void set_atomic_max() { set_atomic_add(); }
inline void set_atomic_min() { set_atomic_add(); }
inline void set_atomic_none() { stepwatch::detail::stores_are_atomic = false; }

// These set state that changes no instruction's time.
inline void set_atomic_f16() {}
inline void set_atomic_f32() {}
inline void set_mask_norm() {}
inline void set_mask_count() {}
inline void set_vector_mask(uint64_t, uint64_t) {}
inline void set_ffts_base_addr(uint64_t) {}
inline void set_padding(uint64_t) {}
inline void set_nd_para(uint64_t) {}

// Declared for the next chip's branches, which are compiled but never instantiated.
void set_intra_block(pipe_t, uint64_t);
void wait_intra_block(pipe_t, uint64_t);

template <class A, class B> constexpr std::common_type_t<A, B> min(const A &a, const B &b) { return b < a ? b : a; }
template <class A, class B> constexpr std::common_type_t<A, B> max(const A &a, const B &b) { return a < b ? b : a; }
