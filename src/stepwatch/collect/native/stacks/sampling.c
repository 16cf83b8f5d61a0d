/* The stack sampler's entry points, and the thread that takes its samples. */
#include "stacks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PERIOD (2 * MS)
#define HURRIED_PERIOD (MS / 2)
#define LONGEST_WEIGHT (250 * MS) /* beyond that the process was stopped */
#define LONG_COMPILATION (100 * MS)
#define WRITE_EVERY (100 * MS)

enum { REST_PER_WORK = 40, KNOWN_THREADS = 1024 };
/* As in recording/host_log.py. */
enum { HOLDS_GIL = 1, ASLEEP = 2, WAITS = 4, COLLECTS = 8, MAIN = 16, LAUNCHES = 32, MARKS = 64 };

static struct {
    _Atomic int id;
    _Atomic uint8_t roles;
    int64_t cpu_ns, compiling_since;
} known[KNOWN_THREADS];
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER, writing = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_open[SINKS], is_running, is_ready;
static _Atomic int collecting; /* the thread that is */
static char *spool;
static __thread int own_id;
static uint32_t stack_here(bool with_modules);
EXPORT Host sw_host = {.stack_here = stack_here};

static int this_thread_id(void) { return own_id ?: (own_id = syscall(SYS_gettid)); }

static void take_role(uint8_t role) {
    int id = this_thread_id();
    typeof(&known[0]) thread = &known[id % KNOWN_THREADS];
    if (thread->id != id && atomic_exchange(&thread->id, id) != id) thread->roles = 0;
    if (!(thread->roles & role)) thread->roles |= role;
}

static int64_t cpu_time(int id) {
    struct timespec t;
    return clock_gettime((clockid_t)(~(unsigned)id << 3 | 6), &t) ? -1 : t.tv_sec * 1000 * MS + t.tv_nsec;
}

static uint8_t roles_of(int id) {
    typeof(&known[0]) seen = &known[(unsigned)id % KNOWN_THREADS];
    return (seen->id == id ? seen->roles : 0) | (id == getpid() ? MAIN : 0);
}

static uint8_t flags_at_roll_call(const PythonThread *thread) {
    bool (*waits)(int, bool) = sw_host.waits;
    return roles_of(thread->id) | (thread->holds_gil ? HOLDS_GIL : 0) | (waits && waits(thread->id, false) ? WAITS : 0);
}

/* A thread with no part in the loop is sampled only while it runs. */
static void sample(PythonThread *thread, int64_t now, int64_t since_last, int64_t weight) {
    int id = thread->id;
    typeof(&known[0]) seen = &known[(unsigned)id % KNOWN_THREADS];
    uint8_t flags = roles_of(id);
    int64_t cpu_ns = cpu_time(id), ran = cpu_ns - seen->cpu_ns;
    seen->cpu_ns = cpu_ns;
    if (cpu_ns < 0 || (!flags && (!ran || !weight))) return;
    uint32_t stack = stack_of(thread);
    bool is_asleep = !thread->holds_gil && 10 * ran < 9 * since_last && cpu_time(id) == cpu_ns;
    bool (*waits)(int, bool) = sw_host.waits;
    if (!stack || (!flags && is_asleep)) return;
    seen->compiling_since = thread->compiles ? seen->compiling_since ?: now : 0;
    if (thread->compiles && now - seen->compiling_since > LONG_COMPILATION) sw_host.compiled_at = now;
    flags |= (thread->holds_gil ? HOLDS_GIL : 0) | (is_asleep ? ASLEEP : 0) | (collecting == id ? COLLECTS : 0);
    flags |= waits && waits(id, is_asleep) ? WAITS : 0;
    emit((Record){.type = SAMPLE, .flags = flags, .lane = id, .stack = stack, .time = now, .value = weight});
}

static void close_sink(int sink) {
    is_open[sink] = false;
    output_close(sink);
}

static void write_spool(void) {
    pthread_mutex_lock(&writing);
    if (is_open[TO_SPOOL] && !spool_write(spool, "host")) close_sink(TO_SPOOL);
    pthread_mutex_unlock(&writing);
}

static bool is_wanted(void) {
    pthread_mutex_lock(&control);
    bool wanted = is_running = is_ready && (is_open[TO_MEMORY] || is_open[TO_SPOOL]);
    pthread_mutex_unlock(&control);
    return wanted;
}

/* Waits are random, or samples would fall in step with the loop. Hurried ones have no weight. */
static void *run(void *unused) {
    (void)unused;
    pthread_setname_np(pthread_self(), "stepwatch");
    unsigned seed = now_ns();
    int64_t last = now_ns(), weighed = last, due = last, written = last, usual_cost = 0;
    while (is_wanted()) {
        int64_t now = now_ns(), weight = now >= due ? min64(now - weighed, LONGEST_WEIGHT) : 0;
        PythonThread thread = {.next = first_thread()};
        for (int i = 0; i < MOST_THREADS && thread.next && read_thread(thread.next, &thread); i++) {
            PythonThread sampled = thread;
            if (thread.id > 0) sample(&sampled, now, now - last, weight);
        }
        usual_cost += (min64(now_ns() - now, 2 * usual_cost + 20 * US) - usual_cost) / 16;
        double luck = 0.5 + rand_r(&seed) / (double)RAND_MAX;
        if (now >= due) weighed = now, due = now + luck * min64(max64(PERIOD, REST_PER_WORK * usual_cost), 100 * MS);
        roll_call(now, flags_at_roll_call);
        if (now - written > WRITE_EVERY) written = now, write_spool();
        last = now;
        int64_t next = now < sw_host.hurry_until ? min64(due, now + luck * max64(HURRIED_PERIOD, 4 * usual_cost)) : due;
        nap(max64(0, next - now_ns()));
    }
    return NULL;
}

/* Does nothing until a reader has asked. */
EXPORT void sw_start_sampling(void) {
    if (is_running || !(is_open[TO_MEMORY] || is_open[TO_SPOOL])) return;
    pthread_mutex_lock(&control);
    sigset_t all, before; /* the program's signals must go to the program's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (!is_running && is_ready && (is_running = !pthread_create(&thread, NULL, run, NULL))) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_mutex_unlock(&control);
}

static uint32_t stack_here(bool with_modules) {
    if (!is_ready) return 0;
    sw_start_sampling();
    uint32_t stack = own_stack(with_modules);
    if (stack) take_role(LAUNCHES);
    return stack;
}

EXPORT uint32_t sw_stack_here(void) { return stack_here(false); }
EXPORT void sw_take_role(int role) { take_role(role); }

/* A step of that kind has ended. It began at `began`, if that is known. */
EXPORT void sw_mark(int signal, int64_t began, int flags) {
    if (signal == REQUEST && !is_running) return; /* a server with no framework is none of ours */
    sw_start_sampling();
    if (signal != REQUEST) take_role(MARKS);
    sw_host.marks[signal]++;
    emit((Record){.type = MARK, .kind = signal, .flags = flags, .lane = this_thread_id(), .start = began, .time = now_ns()});
}

EXPORT void sw_name_module(Word address, const char *name) { emit((Record){.type = MODULE, .text = intern(name), .value = address}); }

EXPORT void sw_gauge(int gauge, int device, int64_t value) { emit((Record){.type = GAUGE, .kind = gauge, .device = device, .time = now_ns(), .value = value}); }
EXPORT void sw_name_kept(const char *stack) { emit((Record){.type = KEPT, .text = intern(stack)}); }

static void before_fork(void) { pthread_mutex_lock(&control), pthread_mutex_lock(&writing), nodes_lock(), output_hold(); }
static void after_fork(void) { output_release(), nodes_unlock(), pthread_mutex_unlock(&writing), pthread_mutex_unlock(&control); }

/* A child has a stream of its own, and a thread once it launches or marks something. */
static void in_forked_child(void) {
    after_fork();
    is_running = false;
    own_id = collecting = 0;
    sw_postpone(0);
    for (int signal = 0; signal < SIGNALS; signal++) sw_host.marks[signal] = 0;
    close_sink(TO_MEMORY);
    if (is_open[TO_SPOOL]) output_open(TO_SPOOL), report_rank();
}

/* The caller holds the GIL. Returns its own stack, read in the way that another's would be. */
EXPORT uint32_t sw_begin(const Layout *offsets) {
    layout = *offsets;
    if (!frames_begin() || !nodes_begin()) return 0;
    pthread_atfork(before_fork, after_fork, in_forked_child);
    PythonThread thread = {.next = first_thread()};
    for (int i = 0; i < MOST_THREADS && thread.next && read_thread(thread.next, &thread); i++)
        if (thread.id == this_thread_id() && thread.holds_gil) return stack_of(&thread);
    return 0;
}

/* Off before the interpreter is taken apart, and until Python has checked what sw_begin read. */
EXPORT void sw_set_ready(bool ready) { is_ready = ready; }

EXPORT void sw_open(const char *folder) {
    int sink = folder ? TO_SPOOL : TO_MEMORY;
    if (folder) spool = strdup(folder);
    output_open(sink);
    is_open[sink] = true;
    if (folder) report_rank();
}

EXPORT void sw_close(void) { close_sink(TO_MEMORY); }
EXPORT char *sw_take(size_t *size) { return output_take(size); }

/* For a program that is about to end, or to call exec. */
EXPORT void sw_flush(void) {
    if (!is_running) return;
    emit_to(TO_SPOOL, (Record){.type = END, .time = now_ns()});
    write_spool();
}

/* For gc.callbacks. One in Python would be seen, and compiled, by torch.compile. */
static void *on_collection(void *self, void *const *arguments, ssize_t count) {
    static int (*compare)(void *, const char *);
    static void (*add_reference)(void *);
    if (!compare) compare = dlsym(RTLD_DEFAULT, "PyUnicode_CompareWithASCIIString"), add_reference = dlsym(RTLD_DEFAULT, "Py_IncRef");
    collecting = count && !compare(arguments[0], "start") ? this_thread_id() : 0;
    add_reference(self);
    return self;
}

enum { FASTCALL = 0x80 };
EXPORT const struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
} sw_collection_method = {"stepwatch_gc_callback", on_collection, FASTCALL, NULL};
