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

static inline __attribute__((always_inline)) void *mark(void *slow_path, void *const *arguments, ssize_t count, void *keywords) {
    int64_t now = ticks();
    if (count || keywords || slow_path != state.owner || state.count >= state.limit ||
        now >= state.due)
        return call(slow_path, arguments, count, keywords);
    state.ticks[state.count++ & (RING - 1)] = now;
    if (__builtin_expect(state.add_reference != NULL, 0)) state.add_reference(state.none);
    return state.none;
}

__attribute__((aligned(128))) static void *step(void *slow_path, void *const *arguments, ssize_t count, void *keywords) {
    return mark(slow_path, arguments, count, keywords);
}

typedef struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
} Method;

/* An iterator that marks a step between items. Unlike a call or a generator, it costs no bytecode.
 *
 * Its script is a generator: it first gives the items and the slow path, is resumed when they run
 * out, and is closed if this is dropped before then.
 */
typedef struct {
    void *object_header[4];
    void *(*next)(void *), *items, *slow_path, *opening, *script;
} Iterator;

enum { DEALLOC = 52, ITER = 62, NEXT = 63, METHODS = 64, TRAVERSE = 71 };
enum { NO_CONSTRUCTOR = 1 << 7, COLLECTED = 1 << 14, NO_ARGUMENTS = 4 };

#define PYTHON(X) \
    X(void *, PyIter_Next, void *) \
    X(void *, PyTuple_GetItem, void *, ssize_t) \
    X(void *, PyObject_Type, void *) \
    X(void *, PyType_GetSlot, void *, int) \
    X(void *, PyType_FromSpec, void *) \
    X(void *, PyType_GenericAlloc, void *, ssize_t) \
    X(void *, PyObject_SelfIter, void *) \
    X(void *, PyErr_Occurred, void) \
    X(void *, PyObject_CallMethod, void *, const char *, const char *, ...) \
    X(void, PyObject_GC_UnTrack, void *) \
    X(void, PyObject_GC_Del, void *) \
    X(void, Py_IncRef, void *) \
    X(void, Py_DecRef, void *)
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct { PYTHON(DECLARE) } python;
static void *iterator_type;

static bool begin(Iterator *self) {
    if (self->opening || !(self->opening = python.PyIter_Next(self->script))) return false;
    void *type = python.PyObject_Type(self->items = python.PyTuple_GetItem(self->opening, 0));
    self->slow_path = python.PyTuple_GetItem(self->opening, 1);
    self->next = python.PyType_GetSlot(type, NEXT);
    python.Py_DecRef(type);
    return true;
}

static void *next(Iterator *self) {
    if (__builtin_expect(!self->next, 0)) {
        if (!begin(self)) return NULL;
    } else {
        void *none = mark(self->slow_path, NULL, 0, NULL);
        if (!none) return NULL;
        if (state.add_reference) python.Py_DecRef(none); /* otherwise it is immortal */
    }
    void *item = self->next ? self->next(self->items) : NULL; /* another thread may have ended it */
    if (item || python.PyErr_Occurred()) return item;
    self->next = NULL;
    return python.PyIter_Next(self->script);
}

static void *close_early(Iterator *self, void *unused) {
    (void)unused;
    self->next = NULL;
    return python.PyObject_CallMethod(self->script, "close", NULL);
}

static int traverse(Iterator *self, int (*visit)(void *, void *), void *data) {
    int result = self->script ? visit(self->script, data) : 0;
    return result || !self->opening ? result : visit(self->opening, data);
}

static void drop(Iterator *self) {
    python.PyObject_GC_UnTrack(self);
    python.Py_DecRef(self->script);
    python.Py_DecRef(self->opening);
    python.PyObject_GC_Del(self);
    python.Py_DecRef(iterator_type);
}

/* sw_mark_definition comes first. */
EXPORT void *sw_iterator(void *script) {
    if (!iterator_type) {
        static Method methods[] = {{"close", close_early, NO_ARGUMENTS, NULL}, {0}};
        struct { int slot; void *function; } slots[] = {
            {DEALLOC, drop}, {ITER, python.PyObject_SelfIter}, {NEXT, next}, {METHODS, methods}, {TRAVERSE, traverse}, {0, NULL}};
        struct { const char *name; int size, item_size; unsigned flags; void *slots; } spec =
            {"stepwatch.steps", sizeof(Iterator), 0, NO_CONSTRUCTOR | COLLECTED, slots};
        if (!(iterator_type = python.PyType_FromSpec(&spec))) return NULL;
    }
    Iterator *self = python.PyType_GenericAlloc(iterator_type, 0);
    if (self) python.Py_IncRef(self->script = script);
    return self;
}

/* A PyMethodDef, or NULL in an interpreter that lacks what it needs. */
EXPORT const void *sw_mark_definition(bool none_is_immortal) {
    static const Method DEFINITION = {"step", step, FASTCALL_WITH_KEYWORDS,
                    "step($self, /, steps=1)\n--\n\nMarks the end of a step, or of a batch of `steps`."};
    /* A first touch of a page takes microseconds, and should not fall in a step. */
    memset(state.ticks, 0, sizeof state.ticks);
    memset(&sw_sums, 0, sizeof sw_sums);
#define RESOLVE(result, name, ...) if (!(python.name = dlsym(RTLD_DEFAULT, #name))) return NULL;
    PYTHON(RESOLVE)
    state.none = dlsym(RTLD_DEFAULT, "_Py_NoneStruct");
    call = dlsym(RTLD_DEFAULT, "PyObject_Vectorcall");
    state.add_reference = none_is_immortal ? NULL : dlsym(RTLD_DEFAULT, "Py_IncRef");
    return state.none && call && (none_is_immortal || state.add_reference) ? &DEFINITION : NULL;
}
