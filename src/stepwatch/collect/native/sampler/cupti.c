/* Attaches CUPTI for one window, collects its buffers, and detaches it again.
 *
 * Activity kinds are never disabled. On CUDA 13.0, a graph that is replayed after
 * cuptiActivityDisable faults (error 719) on its first replay after cuptiFinalize.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DRIVER_API = 1, API_ENTER = 0, FORCED = 1, ANOTHER_SUBSCRIBER = 39, CUPTI_12_6 = 24 };
/* Only a buffer whose work is all done is delivered, so small ones keep the view fresh. */
enum { BUFFER_BYTES = 16 << 10, CALL_IDS = 2048, MORE_THAN_A_BUFFER = 2048 };
#define LONGEST_CAPTURE (10000 * MS)
enum { IGNORED, ENQUEUES, BEGINS_CAPTURE, ENDS_CAPTURE };
enum { STAY, REQUESTED, FINALIZING, FINALIZED };
/* Not peer copies (22): on CUDA 13.0 they make a graph that ends in a copy fault (error 719). */
static const int ACTIVITY_KINDS[] = {10, 1, 2}; /* concurrent kernel, copy, fill */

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
static struct { FUNCTIONS(DECLARE) } cupti;

Window window;
static uint32_t version;
static void *subscriber;
static struct { uint8_t role, kind; } calls[CALL_IDS];
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER, reading = PTHREAD_MUTEX_INITIALIZER;
static Buffer *outstanding;
static atomic_int detaching, captures, launches_without_buffer;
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
    *call->shared = 0;
    if (role == BEGINS_CAPTURE) captures++;
    if (role == ENDS_CAPTURE) launches_without_buffer = 0;
    if (kind != OTHER && !thread->in_hook) {
        window.unhooked++;
        uintptr_t handle = is_launch(kind) ? call->parameters[kind == LAUNCH_EX] : 0;
        *call->shared = call_begin(thread, kind, handle);
    }
    if (role != ENQUEUES) return;
    if (!is_launch(kind)) thread->site = 0;
    else if (!captures) launches_without_buffer++;
    int64_t now = thread->launching_since = now_ns();
    activity_launched(call->correlation, thread, now, thread->in_hook && thread->site);
}

static void on_exit_from(int role, CallKind kind, const Call *call) {
    Thread *thread = this_thread();
    if (role == ENQUEUES && !thread->launching_since) return; /* it began before the window */
    if (role == ENQUEUES) thread->launching_since = 0;
    if (kind != OTHER && !thread->in_hook && *call->shared >= window.opened && *call->shared <= now_ns())
        call_end(thread, kind, *call->shared);
    if ((role == ENDS_CAPTURE || (role == BEGINS_CAPTURE && *call->result)) && captures) captures--;
}

static void on_call(void *unused, int domain, uint32_t id, const Call *call) {
    (void)unused;
    if (domain != DRIVER_API) return;
    int role = id < CALL_IDS ? calls[id].role : IGNORED, expected = REQUESTED;
    CallKind kind = id < CALL_IDS ? calls[id].kind : OTHER;
    if (call->site == API_ENTER) return on_enter(role, kind, call);
    on_exit_from(role, kind, call);
    /* The exit from a call is the one place where NVIDIA allows this while work is running. */
    if (detaching == REQUESTED && !captures && atomic_compare_exchange_strong(&detaching, &expected, FINALIZING)) {
        int64_t began = now_ns();
        cupti_flush_unfinished();
        cupti.Finalize();
        finalize_ns = now_ns() - began;
        detaching = FINALIZED;
    }
}

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static void enable_callbacks(void) {
    for (uint32_t id = 1; id < CALL_IDS; id++) {
        const char *name = NULL;
        if (cupti.GetCallbackName(DRIVER_API, id, &name) || !name) continue;
        CallKind kind = calls[id].kind = kind_of_call(name);
        bool enqueues = is_launch(kind) || starts_with(name, "cuMemcpy") || starts_with(name, "cuMemset");
        calls[id].role = enqueues                                    ? ENQUEUES
                         : starts_with(name, "cuStreamBeginCapture") ? BEGINS_CAPTURE
                         : starts_with(name, "cuStreamEndCapture")   ? ENDS_CAPTURE
                                                                     : IGNORED;
        if (calls[id].role != IGNORED || kind != OTHER) cupti.EnableCallback(1, subscriber, DRIVER_API, id);
    }
}

/* Two copies of CUPTI cannot share a process, so one that is already here comes first. */
static bool load(const char *candidates) {
    char path[PATH_MAX];
    void *library = find_loaded_cupti(path) ? dlopen(path, RTLD_LAZY) : NULL;
    while (!library && *candidates) {
        int length = strcspn(candidates, ":");
        snprintf(path, sizeof path, "%.*s", length, candidates);
        candidates += length + (candidates[length] == ':');
        if (length) library = dlopen(path, RTLD_LAZY);
    }
    if (!library) return note("CUPTI was not found: install nvidia-cuda-cupti, or set STEPWATCH_CUPTI to libcupti's path"), false;
#define RESOLVE(name, ...) \
    if (!(cupti.name = dlsym(library, "cupti" #name))) return note("%s has no cupti" #name, path), false;
    FUNCTIONS(RESOLVE)
    return !cupti.GetVersion(&version);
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
    status = cupti.ActivityRegisterCallbacks(on_buffer_needed, on_buffer_done);
    for (size_t i = 0; !status && i < COUNT_OF(ACTIVITY_KINDS); i++) status = cupti.ActivityEnable(ACTIVITY_KINDS[i]);
    window.opened = window.covered = now_ns();
    if (!status) return true;
    note("CUPTI gave no activity records (error %d)", status);
    cupti_abandon();
    return false;
}

bool cupti_can_detach(void) { return !captures && launches_without_buffer < MORE_THAN_A_BUFFER && (version >= CUPTI_12_6 || !window.saw_graph); }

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
    while (detaching != FINALIZED) nap(100 * US);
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
