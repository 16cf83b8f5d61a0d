/* Sees launches and waits while CUPTI is detached, at a fraction of its cost.
 *
 * CUDA libraries look the driver's functions up once and keep the addresses in their own data.
 * Each such address is swapped for that of a hook, which counts the call and passes it on
 * unchanged, and is swapped back when it is not needed. No code is rewritten. Calls that go
 * another way show up as `unhooked` in windows.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct {
    const char *name;
    CallKind kind;
} CALLS[] = {
    {"cuLaunchKernel", LAUNCH},         {"cuLaunchCooperativeKernel", LAUNCH},
    {"cuLaunchKernelEx", LAUNCH_EX},    {"cuGraphLaunch", LAUNCH_GRAPH},
    {"cuCtxSynchronize", SYNC},         {"cuStreamSynchronize", SYNC},
    {"cuEventSynchronize", SYNC},       {"cuMemFree", SYNC},
    {"cuMemcpy", SYNC},                 {"cuMemcpyHtoD", SYNC},
    {"cuMemcpyDtoH", SYNC},             {"cuMemcpy2D", SYNC},
    {"cuMemcpy2DUnaligned", SYNC},      {"cuMemcpy3D", SYNC},
    {"cuMemcpyAsync", ASYNC_COPY},      {"cuMemcpyHtoDAsync", ASYNC_COPY},
    {"cuMemcpyDtoHAsync", ASYNC_COPY},  {"cuMemcpy2DAsync", ASYNC_COPY},
};

/* All of them take at most 11 integers or pointers, so on 64-bit Linux one signature fits. */
typedef uintptr_t Word;
#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k
typedef int (*Function)(PARAMETERS);

typedef struct {
    Function real;
    const char *name;
    CallKind kind;
    bool per_thread; /* the variant in which stream 0 is the thread's own default stream */
} Hook;

enum { HOOKS = 128, STREAM_IN_LAUNCH_CONFIG = 4, PER_THREAD_STREAM = 2, LARGEST_SEGMENT = 128 << 20 };
static Hook hooks[HOOKS];
static size_t hook_count;

static __attribute__((noinline)) int pass_on(const Hook *hook, PARAMETERS) {
    Thread *thread = this_thread();
    if (thread->in_hook) return hook->real(ARGUMENTS);
    thread->in_hook = true;
    bool gated = gate_is_on && is_launch(hook->kind) && a;
    if (gated) {
        Word stream = hook->kind == LAUNCH      ? i
                      : hook->kind == LAUNCH_EX ? ((Word *)a)[STREAM_IN_LAUNCH_CONFIG]
                                               : b;
        gate_hold((void *)(!stream && hook->per_thread ? PER_THREAD_STREAM : stream));
    }
    int64_t began = call_begin(thread, hook->kind, hook->kind == LAUNCH_EX ? b : a);
    int result = hook->real(ARGUMENTS);
    if (gated && began) gate_saw_launch(now_ns() - began);
    call_end(thread, hook->kind, began);
    thread->in_hook = false;
    return result;
}

/* Each hook needs an address of its own. The numbers are octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define DEFINE(n) \
    static int hook_##n(PARAMETERS) { \
        if (launches_are_followed || !is_launch(hooks[n].kind)) return pass_on(&hooks[n], ARGUMENTS); \
        count_launch(hooks[n].kind == LAUNCH_EX ? b : a); \
        return hooks[n].real(ARGUMENTS); \
    }
#define LIST(n) hook_##n,
SIXTY_FOUR(DEFINE, 00) SIXTY_FOUR(DEFINE, 01)
static const Function ENTRIES[HOOKS] = {SIXTY_FOUR(LIST, 00) SIXTY_FOUR(LIST, 01)};

void *driver_symbol(const char *name) {
    static void *driver;
    if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

/* Suffixes such as _v2 and _ptsz do not change a call's kind. */
CallKind kind_of_call(const char *name) {
    size_t length = strcspn(name, "_");
    for (size_t i = 0; i < COUNT_OF(CALLS); i++)
        if (!strncmp(name, CALLS[i].name, length) && !CALLS[i].name[length]) return CALLS[i].kind;
    return OTHER;
}

static void add_hook(void *real, size_t call, bool per_thread) {
    for (size_t i = 0; i < hook_count; i++)
        if (hooks[i].real == (Function)real) return;
    if (real && hook_count < HOOKS) hooks[hook_count++] = (Hook){(Function)real, CALLS[call].name, CALLS[call].kind, per_thread};
}

static void find_driver_functions(void) {
    static const char *SUFFIXES[] = {"", "_v2", "_ptsz", "_ptds", "_v2_ptsz", "_v2_ptds"};
    static const int VERSIONS[] = {11080, 12000, 13000};
    int (*look_up)(const char *, void **, int, uint64_t) = driver_symbol("cuGetProcAddress");
    for (size_t call = 0; call < COUNT_OF(CALLS); call++) {
        for (size_t i = 0; i < COUNT_OF(SUFFIXES); i++) {
            char name[64];
            snprintf(name, sizeof name, "%s%s", CALLS[call].name, SUFFIXES[i]);
            add_hook(driver_symbol(name), call, strstr(name, "_pt"));
        }
        for (size_t i = 0; look_up && i < 2 * COUNT_OF(VERSIONS); i++) {
            void *real = NULL;
            if (!look_up(CALLS[call].name, &real, VERSIONS[i / 2], 1 + i % 2))
                add_hook(real, call, i % 2);
        }
    }
}

/* The places where the program keeps the addresses. */
static struct {
    _Atomic Word *at;
    size_t hook;
    bool logged;
} slots[4096];
static size_t slot_count;
static HookLevel level;
static bool discovering;

static void add_slot(_Atomic Word *at, size_t hook) {
    size_t i = 0;
    while (i < slot_count && slots[i].at != at) i++;
    if (i == COUNT_OF(slots)) return;
    slots[i].at = at, slots[i].hook = hook;
    slot_count += i == slot_count;
}

static void find_slots(Word from, Word to) {
    Word lowest = UINTPTR_MAX, highest = 0;
    for (size_t i = 0; i < hook_count; i++) {
        if ((Word)hooks[i].real < lowest) lowest = (Word)hooks[i].real;
        if ((Word)hooks[i].real > highest) highest = (Word)hooks[i].real;
    }
    for (_Atomic Word *at = (_Atomic Word *)((from + 7) & ~(Word)7); (Word)(at + 1) <= to; at++) {
        Word found = atomic_load_explicit(at, memory_order_relaxed);
        if (found < lowest || found > highest) continue;
        for (size_t i = 0; i < hook_count; i++)
            if (found == (Word)hooks[i].real) add_slot(at, i);
    }
}

static void swap_addresses(Word from, Word to, const char *object) {
    if (from >= to) return;
    if (discovering) find_slots(from, to);
    for (size_t i = 0; i < slot_count; i++) {
        if ((Word)slots[i].at < from || (Word)(slots[i].at + 1) > to) continue;
        Word real = (Word)hooks[slots[i].hook].real, entry = (Word)ENTRIES[slots[i].hook];
        bool wanted = level >= (is_launch(hooks[slots[i].hook].kind) ? HOOK_EVERYTHING : HOOK_WAITS);
        bool swapped = atomic_compare_exchange_strong(slots[i].at, wanted ? &real : &entry, wanted ? entry : real);
        if (swapped && wanted && !slots[i].logged)
            debug("patched %s at %p in %s", hooks[slots[i].hook].name, (void *)slots[i].at, *object ? object : "the executable");
        slots[i].logged |= swapped;
    }
}

/* Only memory that the kernel lists as writable now is touched: a program may protect its data. */
typedef struct {
    size_t count;
    Word ranges[16384][2];
} Writable;

static void list_writable(Writable *writable) {
    writable->count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return;
    char rights[5];
    Word *range = writable->ranges[0];
    while (writable->count < COUNT_OF(writable->ranges) &&
           fscanf(maps, "%lx-%lx %4s%*[^\n]", range, range + 1, rights) == 3)
        if (rights[0] == 'r' && rights[1] == 'w') range = writable->ranges[++writable->count];
    fclose(maps);
}

static int hook_object(struct dl_phdr_info *object, size_t size, void *list) {
    (void)size;
    const Writable *writable = list;
    const char *name = object->dlpi_name;
    if (strstr(name, "/libcuda.so") || strstr(name, "/libcupti") || strstr(name, "/libnvidia-")) return 0;
    Word page = sysconf(_SC_PAGESIZE), sealed_from = 0, sealed_to = 0;
    const ElfW(Phdr) *parts = object->dlpi_phdr, *end = parts + object->dlpi_phnum;
    for (const ElfW(Phdr) *part = parts; part < end; part++) {
        if (part->p_type != PT_GNU_RELRO) continue;
        sealed_from = (object->dlpi_addr + part->p_vaddr) & -page;
        sealed_to = (object->dlpi_addr + part->p_vaddr + part->p_memsz) & -page;
    }
    for (const ElfW(Phdr) *part = parts; part < end; part++) {
        Word from = object->dlpi_addr + part->p_vaddr, to = from + part->p_memsz;
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
        if (from <= (Word)hooks && (Word)hooks < to) return 0; /* this library */
        /* A library that another thread is loading may be sealed at any moment. */
        if (from < sealed_to) from = sealed_to;
        to = min64(to, from + LARGEST_SEGMENT);
        for (size_t i = 0; i < writable->count; i++)
            swap_addresses(max64(from, writable->ranges[i][0]), min64(to, writable->ranges[i][1]), name);
    }
    /* The executable itself was sealed long ago. It keeps its direct imports there. */
    void *sealed = (void *)sealed_from;
    size_t length = sealed_to - sealed_from;
    if (!name[0] && length && !mprotect(sealed, length, PROT_READ | PROT_WRITE)) {
        swap_addresses(sealed_from, sealed_to, name);
        mprotect(sealed, length, PROT_READ);
    }
    return 0;
}

/* A child forked while the loader's list is being walked would inherit its lock, held for good. */
static pthread_mutex_t walking = PTHREAD_MUTEX_INITIALIZER;
static void begin_walk(void) { pthread_mutex_lock(&walking); }
static void end_walk(void) { pthread_mutex_unlock(&walking); }
__attribute__((constructor)) static void guard_forks(void) { pthread_atfork(begin_walk, end_walk, end_walk); }

/* No library can be unloaded during a walk. */
static int walk(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    begin_walk();
    int result = dl_iterate_phdr(visit, data);
    end_walk();
    return result;
}

static void visit_objects(bool discover) {
    static Writable writable;
    discovering = discover;
    list_writable(&writable);
    walk(hook_object, &writable);
}

static int read_loads(struct dl_phdr_info *object, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

/* Since the last time that this was asked. */
bool libraries_were_loaded(void) {
    static unsigned long long loads;
    unsigned long long before = loads;
    walk(read_loads, &loads);
    return loads != before;
}

static int find_cupti(struct dl_phdr_info *object, size_t size, void *path) {
    (void)size;
    return strstr(object->dlpi_name, "/libcupti") && snprintf(path, PATH_MAX, "%s", object->dlpi_name);
}

bool find_loaded_cupti(char *path) { return walk(find_cupti, path); }

/* True when it found a way of launching that had no hook. */
bool hooks_discover(void) {
    size_t known = slot_count;
    if (!hook_count) find_driver_functions();
    visit_objects(true);
    while (known < slot_count && !is_launch(hooks[slots[known].hook].kind)) known++;
    return known < slot_count;
}

void hooks_set(HookLevel wanted) {
    if (wanted == level) return;
    level = wanted;
    visit_objects(false);
}
