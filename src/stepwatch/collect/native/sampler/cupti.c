/* Attaches CUPTI for one window, collects its buffers, and detaches it again.
 *
 * Activity kinds are never disabled. On CUDA 13.0, a graph that is replayed after
 * cuptiActivityDisable faults (error 719) on its first replay after cuptiFinalize.
 */
#include "sampler.h"

#include "layouts.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DRIVER_API = 1, API_ENTER = 0, FORCED = 1, ANOTHER_SUBSCRIBER = 39, CUPTI_12_6 = 24, CUPTI_13 = 130000 };
enum { NO_VERSION = 999 }; /* from CUDA 13.3 on, of a CUPTI that could not initialise */
/* Only a buffer whose work is all done is delivered, so small ones keep the view fresh. */
enum { BUFFER_BYTES = 16 << 10, CALL_IDS = 2048, MORE_THAN_A_BUFFER = 2048 };
#define LONGEST_CAPTURE (10000 * MS)
#define QUERY_SPACING (20 * US)

enum { IGNORED, ENQUEUES, BEGINS_CAPTURE, ENDS_CAPTURE, ORDERS, QUERIES };
enum { STAY, REQUESTED, FLUSHING, FINALIZING, FINALIZED };
/* Not peer copies (22): on CUDA 13.0 they make a graph that ends in a copy fault (error 719). */
static const int ACTIVITY_KINDS[] = {CUPTI_KERNEL, CUPTI_COPY, CUPTI_FILL};

/* By the start of its name: a call's role, and which parameters, from 1, are its stream and event. */
typedef struct {
    const char *prefix;
    uint8_t role, stream, event;
} Role;
static const Role ROLES[] = {
    {"cuMemcpy", ENQUEUES, 0, 0},
    {"cuMemset", ENQUEUES, 0, 0},
    {"cuStreamBeginCapture", BEGINS_CAPTURE, 0, 0},
    {"cuStreamBeginRecapture", BEGINS_CAPTURE, 0, 0},
    {"cuStreamEndCapture", ENDS_CAPTURE, 0, 0},
    {"cuStreamSynchronize", ORDERS, 1, 0},
    {"cuStreamWaitEvent", ORDERS, 1, 2},
    {"cuEventRecord", ORDERS, 2, 1},
    {"cuEventSynchronize", ORDERS, 0, 1},
    {"cuEventQuery", QUERIES, 0, 1},
    {"cuStreamQuery", QUERIES, 0, 0},
};

typedef struct {
    int site;
    const char *name;
    const uintptr_t *parameters;
    const int *result;
    const void *symbol, *context;
    uint32_t context_id;
    int64_t *shared; /* between the callbacks at entry and exit */
    uint32_t correlation;
} Call;

typedef struct Buffer {
    struct Buffer *next;
    int64_t first_launch;
    uint8_t bytes[BUFFER_BYTES];
} Buffer;

#define FUNCTIONS(X) \
    X(GetVersion, uint32_t *) \
    X(GetTimestamp, int64_t *) \
    X(Subscribe, void **, void (*)(void *, int, uint32_t, const Call *), void *) \
    X(Unsubscribe, void *) \
    X(GetCallbackName, int, uint32_t, const char **) \
    X(EnableCallback, uint32_t, void *, int, uint32_t) \
    X(EnableDomain, uint32_t, void *, int) \
    X(ActivityRegisterCallbacks, void (*)(uint8_t **, size_t *, size_t *), \
      void (*)(void *, uint32_t, uint8_t *, size_t, size_t)) \
    X(ActivityEnable, int) \
    X(ActivityFlushAll, uint32_t) \
    X(ActivityGetNextRecord, uint8_t *, size_t, uint8_t **) \
    X(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *) \
    X(Finalize, void)
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct {
    FUNCTIONS(DECLARE)
    int (*GetStreamIdEx)(const void *, uintptr_t, uint8_t, uint32_t *); /* these two may be missing */
    int (*ActivitySetAttribute)(int, size_t *, void *);
} cupti;

Window window;
static uint32_t version;
static void *subscriber;
static struct {
    Role role;
    uint8_t kind, per_thread;
    const char *name;
    _Atomic uint32_t text;
} calls[CALL_IDS];
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER, reading = PTHREAD_MUTEX_INITIALIZER;
static Buffer *outstanding;
static atomic_int detaching, finalizers, captures, launches_without_buffer;
static atomic_bool forcing;
static _Atomic int64_t first_unfinished, finalize_ns;
static bool finalized_before;

static void on_buffer_needed(uint8_t **bytes, size_t *size, size_t *most_records) {
    Buffer *buffer = malloc(sizeof *buffer);
    *bytes = buffer ? buffer->bytes : NULL;
    *size = buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
    if (!buffer) return;
    launches_without_buffer = 0;
    buffer->first_launch = min64(now_ns(), oldest_launch_in_progress());
    pthread_mutex_lock(&buffers_lock);
    buffer->next = outstanding;
    outstanding = buffer;
    pthread_mutex_unlock(&buffers_lock);
}

static void on_buffer_done(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t used) {
    (void)size;
    uint8_t *record = NULL;
    size_t dropped = 0;
    pthread_mutex_lock(&reading);
    while (used && !cupti.ActivityGetNextRecord(bytes, used, &record))
        first_unfinished = min64(first_unfinished, activity_read(record, forcing));
    pthread_mutex_unlock(&reading);
    if (!cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) && dropped)
        emit((Record){.type = DROPPED, .value = dropped});
    pthread_mutex_lock(&buffers_lock);
    Buffer **link = &outstanding;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    Buffer *buffer = *link;
    if (buffer) *link = buffer->next;
    pthread_mutex_unlock(&buffers_lock);
    free(buffer);
}

static void cover_until(int64_t time) {
    if (time <= window.covered) return;
    window.covered = time;
    emit((Record){.type = COVERED, .start = window.opened, .time = time});
}

/* Collects finished work without waiting. True when nothing is left on the GPU. */
bool cupti_flush(void) {
    int64_t now = now_ns(), covered = min64(now, oldest_launch_in_progress());
    cupti.ActivityFlushAll(0);
    pthread_mutex_lock(&buffers_lock);
    for (Buffer *buffer = outstanding; buffer; buffer = buffer->next)
        covered = min64(covered, buffer->first_launch);
    pthread_mutex_unlock(&buffers_lock);
    cover_until(covered);
    return covered == now;
}

/* Ends the window at the first launch that is still unfinished. */
void cupti_flush_unfinished(void) {
    first_unfinished = min64(now_ns(), oldest_launch_in_progress());
    forcing = true;
    cupti.ActivityFlushAll(FORCED);
    cover_until(first_unfinished);
}

static void on_enter(int role, CallKind kind, const Call *call) {
    Thread *thread = this_thread();
    if (role == BEGINS_CAPTURE) captures++;
    if (role == ENDS_CAPTURE) launches_without_buffer = 0;
    if (kind != OTHER && !thread->in_hook) {
        window.unhooked++;
        call_begin(thread, kind, is_launch(kind) ? call->parameters[kind == LAUNCH_EX] : 0);
    }
    Origin origin = role == ENQUEUES ? origin_of_launch(thread) : (Origin){0};
    *call->shared = now_ns();
    if (role != ENQUEUES) return;
    if (!is_launch(kind)) thread->site = 0;
    else if (!captures) launches_without_buffer++;
    thread->launching_since = *call->shared;
    activity_launched(call->correlation, thread, *call->shared, kind, origin);
}

/* A call that launches work starts at that work's launch time, which is what joins the two. */
static void record_call(uint32_t id, const Call *call, Thread *thread, int64_t now) {
    Role role = calls[id].role;
    if (role.role == QUERIES) { /* a poll makes millions */
        if (!thread->launches || (*call->result && now - thread->last_query < QUERY_SPACING)) return;
        thread->last_query = now;
    }
    if (!calls[id].text) calls[id].text = intern(calls[id].name);
    Record record = {.type = CALL, .thread = thread->index, .text = calls[id].text, .context = thread->context,
                     .time = *call->shared, .start = *call->shared, .end = now};
    if (host && role.role != ENQUEUES && (calls[id].kind == SYNC || role.role == QUERIES)) record.stack = host->stack_here(false);
    if (role.event) record.value = call->parameters[role.event - 1];
    if (role.stream && !*call->result && cupti.GetStreamIdEx &&
        !cupti.GetStreamIdEx(call->context, call->parameters[role.stream - 1], calls[id].per_thread, &record.lane))
        record.flags = HAS_STREAM;
    emit(record);
}

static void on_exit_from(uint32_t id, const Call *call) {
    Thread *thread = this_thread();
    int role = calls[id].role.role;
    CallKind kind = calls[id].kind;
    if (role == IGNORED && kind == OTHER) return;
    if (role == ENQUEUES && !thread->launching_since) return; /* it began before the window */
    int64_t now = now_ns();
    if (*call->shared >= window.opened && *call->shared <= now && *call->shared) {
        if (kind != OTHER && !thread->in_hook) call_end(thread, kind, *call->shared);
        if (!captures && detaching <= REQUESTED) record_call(id, call, thread, now);
    }
    if (role == ENQUEUES) thread->launching_since = 0;
    if ((role == ENDS_CAPTURE || (role == BEGINS_CAPTURE && *call->result)) && captures) captures--;
}

/* The exit from a call is the one place where NVIDIA allows this while work is running. Every
 * thread that gets there meanwhile joins in, so that none goes on launching. */
static void finalize(void) {
    int64_t began = now_ns();
    int expected = REQUESTED;
    finalizers++;
    bool is_first = !captures && atomic_compare_exchange_strong(&detaching, &expected, FLUSHING);
    if (is_first) {
        cupti_flush_unfinished();
        detaching = FINALIZING;
    }
    while (detaching == FLUSHING) nap(20 * US);
    if (detaching == FINALIZING) cupti.Finalize();
    if (is_first) {
        finalize_ns = now_ns() - began;
        detaching = FINALIZED;
    }
    finalizers--;
}

static void on_call(void *unused, int domain, uint32_t id, const Call *call) {
    (void)unused;
    if (domain != DRIVER_API) return;
    if (id >= CALL_IDS) id = 0;
    if (call->site == API_ENTER) return on_enter(calls[id].role.role, calls[id].kind, call);
    on_exit_from(id, call);
    static __thread bool is_finalizing; /* CUPTI's own calls come here too */
    if (detaching == STAY || detaching == FINALIZED || is_finalizing) return;
    is_finalizing = true;
    finalize();
    is_finalizing = false;
}

static Role role_of(const char *name, CallKind kind) {
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (!strncmp(name, ROLES[i].prefix, strlen(ROLES[i].prefix))) return ROLES[i];
    return (Role){.role = is_launch(kind) ? ENQUEUES : IGNORED};
}

static void enable_callbacks(void) {
    for (uint32_t id = 1; id < CALL_IDS; id++) {
        const char *name = NULL;
        if (cupti.GetCallbackName(DRIVER_API, id, &name) || !name) continue;
        calls[id].name = name;
        calls[id].kind = kind_of_call(name);
        calls[id].role = role_of(name, calls[id].kind);
        calls[id].per_thread = strstr(name, "_pt") != NULL;
        if (calls[id].role.role != IGNORED || calls[id].kind != OTHER) cupti.EnableCallback(1, subscriber, DRIVER_API, id);
    }
}

/* The newest CUDA that the driver serves, such as 12. */
static int driver_major(void) {
    int (*get_version)(int *) = driver_symbol("cuDriverGetVersion"), found = 0;
    return get_version && !get_version(&found) && found ? found / 1000 : INT_MAX;
}

/* Two copies of CUPTI cannot share a process, so one that is already here comes first. */
static bool load(const char *candidates) {
    char path[PATH_MAX];
    void *library = find_loaded_cupti(path) ? dlopen(path, RTLD_LAZY) : NULL;
    int major = driver_major();
    while (!library && *candidates) {
        int length = strcspn(candidates, ":");
        snprintf(path, sizeof path, "%.*s", length, candidates);
        candidates += length + (candidates[length] == ':');
        const char *name = strstr(path, "libcupti.so.");
        int wants = name ? atoi(name + strlen("libcupti.so.")) : 0; /* or a year, as in 2025.3.1 */
        if (length && (wants <= major || wants > 2000)) library = dlopen(path, RTLD_LAZY);
    }
    if (!library)
        return note("CUPTI was not found for this driver: install nvidia-cuda-cupti%s, or set STEPWATCH_CUPTI to libcupti's path",
                    major == 12 ? "-cu12" : major == 11 ? "-cu11" : ""), false;
#define RESOLVE(name, ...) \
    if (!(cupti.name = dlsym(library, "cupti" #name))) return note("%s has no cupti" #name, path), false;
    FUNCTIONS(RESOLVE)
    cupti.GetStreamIdEx = dlsym(library, "cuptiGetStreamIdEx");
    cupti.ActivitySetAttribute = dlsym(library, "cuptiActivitySetAttribute");
    uint32_t found = 0;
    if (cupti.GetVersion(&found) || found == NO_VERSION)
        return note("%s could not initialise, so kernels are not sampled: check that it matches the driver", path), false;
    if (found >= FIRST_UNCHECKED_CUPTI)
        return note("%s is newer than the record layouts that stepwatch knows, so kernels are not sampled: "
                    "update stepwatch, or set STEPWATCH_CUPTI to one of CUDA 13.5 or before", path), false;
    debug("loaded %s, version %u", path, found);
    return (version = found);
}

bool cupti_attach(const char *candidates) {
    if (!version && !load(candidates)) return false;
    if (version < CUPTI_12_6 && finalized_before)
        return note("CUPTI before CUDA 12.6 can crash when attached twice, so only one window was taken"), false;
    detaching = STAY;
    int status = cupti.Subscribe(&subscriber, on_call, NULL);
    if (status == ANOTHER_SUBSCRIBER)
        return note("another tool (torch.profiler, Nsight, Proton) holds CUPTI, so kernels are not sampled"), false;
    if (status) return note("CUPTI did not start (error %d): check that it matches the driver", status), false;
    int64_t timestamp = 0;
    cupti.GetTimestamp(&timestamp);
    activity_reset(now_ns() - timestamp);
    captures = launches_without_buffer = 0;
    forcing = false;
    outstanding = NULL;
    window = (Window){.opened = now_ns()};
    enable_callbacks();
    if (version < CUPTI_13 && cupti.ActivitySetAttribute) /* threads would queue for one buffer */
        cupti.ActivitySetAttribute(PER_THREAD_BUFFERS, &(size_t){1}, &(uint8_t){1});
    status = cupti.ActivityRegisterCallbacks(on_buffer_needed, on_buffer_done);
    for (size_t i = 0; !status && i < COUNT_OF(ACTIVITY_KINDS); i++) status = cupti.ActivityEnable(ACTIVITY_KINDS[i]);
    window.opened = window.covered = now_ns();
    if (!status) return true;
    note("CUPTI gave no activity records (error %d)", status);
    cupti_abandon();
    return false;
}

/* Before CUDA 12.6, a graph that CUPTI has seen crashes once it has gone. */
bool cupti_cannot_leave(void) { return version < CUPTI_12_6 && window.saw_graph; }

bool cupti_can_detach(void) { return !captures && launches_without_buffer < MORE_THAN_A_BUFFER && !cupti_cannot_leave(); }

/* Returns how long a thread of the program was held, or -1 when CUPTI is still attached. */
int64_t cupti_detach(int64_t timeout_ns) {
    int (*harmless_call)(void **) = driver_symbol("cuCtxGetCurrent");
    cupti.EnableDomain(1, subscriber, DRIVER_API);
    detaching = REQUESTED;
    for (int64_t began = now_ns(); detaching == REQUESTED && now_ns() - began < timeout_ns;) nap(100 * US);
    void *context;
    if (detaching == REQUESTED && harmless_call) harmless_call(&context); /* the program is quiet */
    int expected = REQUESTED;
    if (atomic_compare_exchange_strong(&detaching, &expected, STAY)) return -1;
    while (detaching != FINALIZED || finalizers) nap(100 * US);
    finalized_before = true;
    forget_calls_in_progress();
    return finalize_ns;
}

/* A tool that never subscribes can still register its own buffers, and then ours stop coming.
 * They also stop during a capture that began before the window, but that soon ends. */
bool cupti_was_taken_over(int64_t now) {
    static int64_t last_normal;
    if (launches_without_buffer < MORE_THAN_A_BUFFER) last_normal = now;
    return now - max64(last_normal, window.opened) > LONGEST_CAPTURE;
}

/* Leaves without cuptiFinalize, which would end the other tool's trace too. */
void cupti_abandon(void) {
    cupti.Unsubscribe(subscriber);
    forget_calls_in_progress();
}
