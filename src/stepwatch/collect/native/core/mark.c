/* A step mark for CPython. Between PyTorch's calls, even the shortest Python function costs 1% of
 * a launch-bound step. This one is built on the stable ABI, so it needs no Python headers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <sys/types.h>
#include <time.h>

#include "policy.h"

enum { FASTCALL_WITH_KEYWORDS = 0x80 | 0x02, RING = 1 << 15 };

/* Python reads and sets these, under the GIL. */
EXPORT struct {
    int64_t count, limit; /* marks so far, and the count up to which the ring has room */
    int64_t due;          /* the tick from which marks take the slow path */
    void *owner;          /* the slow path of the one loop that is using this */
    int64_t ticks[RING];
} sw_mark_state;

/* The processor's counter costs a third of what the clock does. Python converts it. */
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

static void *none, *(*call)(void *, void *const *, size_t, void *);
static void (*add_reference)(void *);

static void *step(void *slow_path, void *const *arguments, ssize_t count, void *keywords) {
    int64_t now = ticks();
    if (count || keywords || slow_path != sw_mark_state.owner || sw_mark_state.count >= sw_mark_state.limit ||
        now >= sw_mark_state.due)
        return call(slow_path, arguments, count, keywords);
    sw_mark_state.ticks[sw_mark_state.count++ & (RING - 1)] = now;
    if (add_reference) add_reference(none);
    return none;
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
    none = dlsym(RTLD_DEFAULT, "_Py_NoneStruct");
    call = dlsym(RTLD_DEFAULT, "PyObject_Vectorcall");
    add_reference = none_is_immortal ? NULL : dlsym(RTLD_DEFAULT, "Py_IncRef");
    return none && call && (none_is_immortal || add_reference) ? &DEFINITION : NULL;
}
