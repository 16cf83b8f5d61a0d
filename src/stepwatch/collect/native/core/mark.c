/* A step mark for CPython. Between PyTorch's calls, even the shortest Python function costs 1% of
 * a launch-bound step. This one is built on the stable ABI, so it needs no Python headers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPORT __attribute__((visibility("default")))

enum { FASTCALL_WITH_KEYWORDS = 0x80 | 0x02 };

/* Python fills this in, under the GIL. */
EXPORT struct {
    int64_t free; /* marks that need only be counted */
    void *owner;  /* the slow path of the one loop that is using this */
} sw_mark_state;

static void *none, *(*call)(void *, void *const *, size_t, void *);
static void (*add_reference)(void *);

static void *step(void *slow_path, void *const *arguments, ssize_t count, void *keywords) {
    if (count || keywords || slow_path != sw_mark_state.owner || sw_mark_state.free <= 0)
        return call(slow_path, arguments, count, keywords);
    sw_mark_state.free--;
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
