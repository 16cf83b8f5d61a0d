/* A step mark for CPython. Between PyTorch's calls, even the shortest Python function costs 1% of
 * a launch-bound step. This one is built on the stable ABI, so it needs no Python headers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <stddef.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include "policy.h"

enum { FASTCALL_WITH_KEYWORDS = 0x80 | 0x02, RING = 1 << 14 };
enum { BUCKETS_PER_E = 200, BUCKETS = 44 * BUCKETS_PER_E, SLOWEST = 8 }; /* as in recording/histogram.py */

/* Python reads and sets the first four, under the GIL. Between a framework's calls every cache is
 * cold, so all that a mark reads lies in one line, and is reached without the linker's table. */
static _Alignas(64) struct {
    int64_t count, limit; /* marks so far, and the count up to which the ring has room */
    int64_t due;          /* the tick from which marks take the slow path */
    void *owner;          /* the slow path of the one loop that is using this */
    void *none, (*add_reference)(void *);
    int64_t ticks[RING];
} state;

EXPORT void *sw_mark_state(void) { return &state; }

/* The processor's counter costs a third of what the clock does. */
static inline int64_t ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000 * MS + t.tv_nsec;
#endif
}

EXPORT int64_t sw_ticks(void) { return ticks(); }

/* A float's leading bits are a logarithm that costs nothing, finer than the buckets are. */
enum { DROPPED_BITS = 14, BITS_OF_ONE = 127 << 23, BINS = 64 << (23 - DROPPED_BITS) };

static inline int bin_of(float ns) {
    int32_t bits;
    memcpy(&bits, &ns, sizeof bits);
    return (bits - BITS_OF_ONE) >> DROPPED_BITS;
}

static inline float middle_of(int bin) {
    int32_t bits = BITS_OF_ONE + (bin << DROPPED_BITS) + (1 << (DROPPED_BITS - 1));
    float ns;
    memcpy(&ns, &bits, sizeof ns);
    return ns;
}

/* What sw_sum_marks makes of the ring. Through NumPy this cost 100 ns a step. */
EXPORT struct {
    int64_t times[RING], steps[RING];
    int64_t buckets[BUCKETS][2];  /* each that is used, and its steps */
    int64_t slowest[SLOWEST][2];  /* a time and its step's number, slowest first, or zeros */
} sw_sums;

/* Takes the marks from number `first` on, given two readings of both clocks that enclose them, and
 * the time and number of the mark before. Returns how many buckets it used. */
EXPORT int sw_sum_marks(int64_t first, int64_t count, int64_t from_ticks, int64_t from_ns, int64_t to_ticks,
                        int64_t to_ns, int64_t time, int64_t number) {
    static int32_t histogram[BINS];
    double ns_per_tick = (double)(to_ns - from_ns) / max64(1, to_ticks - from_ticks);
    int lowest = BINS, highest = -1, used = 0;
    for (int i = 0; i < SLOWEST; i++) sw_sums.slowest[i][0] = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t since = (state.ticks[(first + i) & (RING - 1)] - from_ticks) * ns_per_tick;
        int64_t ended = max64(time, min64(from_ns + since, to_ns)), took = max64(1, ended - time);
        sw_sums.times[i] = time = ended;
        sw_sums.steps[i] = ++number;
        int bin = bin_of(took), place = SLOWEST;
        histogram[bin]++;
        lowest = min64(lowest, bin), highest = max64(highest, bin);
        for (; place && took > sw_sums.slowest[place - 1][0]; place--)
            for (int j = 0; j < 2 && place < SLOWEST; j++) sw_sums.slowest[place][j] = sw_sums.slowest[place - 1][j];
        if (place < SLOWEST) sw_sums.slowest[place][0] = took, sw_sums.slowest[place][1] = number;
    }
    for (int bin = lowest; bin <= highest; bin++) {
        if (!histogram[bin]) continue;
        int bucket = BUCKETS_PER_E * logf(middle_of(bin)) + 0.5f;
        if (!used || sw_sums.buckets[used - 1][0] != bucket) sw_sums.buckets[used][0] = bucket, sw_sums.buckets[used++][1] = 0;
        sw_sums.buckets[used - 1][1] += histogram[bin];
        histogram[bin] = 0;
    }
    return used;
}

static void *(*call)(void *, void *const *, size_t, void *);

__attribute__((aligned(128))) static void *step(void *slow_path, void *const *arguments, ssize_t count, void *keywords) {
    int64_t now = ticks();
    if (count || keywords || slow_path != state.owner || state.count >= state.limit ||
        now >= state.due)
        return call(slow_path, arguments, count, keywords);
    state.ticks[state.count++ & (RING - 1)] = now;
    if (__builtin_expect(state.add_reference != NULL, 0)) state.add_reference(state.none);
    return state.none;
}

/* A PyMethodDef, or NULL in an interpreter that lacks what it needs. */
EXPORT const void *sw_mark_definition(bool none_is_immortal) {
    static const struct {
        const char *name;
        void *function;
        int flags;
        const char *doc;
    } DEFINITION = {"step", step, FASTCALL_WITH_KEYWORDS,
                    "step($self, /, steps=1)\n--\n\nMarks the end of a step, or of a batch of `steps`."};
    /* A first touch of a page takes microseconds, and should not fall in a step. */
    memset(state.ticks, 0, sizeof state.ticks);
    memset(&sw_sums, 0, sizeof sw_sums);
    state.none = dlsym(RTLD_DEFAULT, "_Py_NoneStruct");
    call = dlsym(RTLD_DEFAULT, "PyObject_Vectorcall");
    state.add_reference = none_is_immortal ? NULL : dlsym(RTLD_DEFAULT, "Py_IncRef");
    return state.none && call && (none_is_immortal || state.add_reference) ? &DEFINITION : NULL;
}
