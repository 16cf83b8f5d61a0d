/* A stand-in for libcuda and libcupti, with the habits measured on an H200: a queue of 1,024
 * launches, an attach and a detach that wait for it, and buffers that come back only when done.
 * A kernel handle points at a Kernel. A graph handle points at an array that ends with no name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct { const char *name; int64_t ns; } Kernel;
typedef struct { uint8_t *bytes; size_t size, used; int64_t done_at; } Buffer;
typedef struct {
    int site; const char *name; const void *parameters; const int *result;
    const void *symbol, *context; uint32_t context_id; int64_t *shared; uint32_t correlation;
} Call;
enum { LAUNCH = 1, GRAPH, SYNC, BEGIN, END, CURRENT, RECAPTURE, IDS, QUEUE = 1024, RECORD = 216 };
static const char *NAMES[] = {0, "cuLaunchKernel", "cuGraphLaunch", "cuStreamSynchronize",
                              "cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuCtxGetCurrent",
                              "cuStreamBeginRecaptureToGraph"};

int fake_attaches, fake_attached, fake_other_tool, fake_zero_every, fake_capture_broken;
int fake_cupti_version = 130001, fake_driver_version = 13000;
int fake_per_thread_buffers, fake_graph_correlation, fake_finalize_awaits;
_Atomic int fake_finalizers;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP, flushing = PTHREAD_MUTEX_INITIALIZER;
static int initialised, capturing, recording, enabled[IDS], first, last;
static _Atomic uint32_t correlations;
static int64_t free_at, ends[QUEUE], launches, records;
static Buffer buffers[1 << 16];
static void (*volatile callback)(void *, int, uint32_t, const Call *);
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}
static void until(int64_t time) {
    while (time - now() > 300000) nanosleep(&(struct timespec){0, 100000}, 0);
    while (now() < time) {}
}
static void notify(int id, Call *call, int site) {
    void (*function)(void *, int, uint32_t, const Call *) = callback;
    call->site = site;
    if (function && enabled[id]) function(0, 1, id, call);
}
#define API(id, handle, body) \
    int result = 0; int64_t shared; const void *parameters[] = {handle}; \
    Call call = {0, NAMES[id], parameters, &result, 0, 0, 0, &shared, ++correlations}; \
    notify(id, &call, 0); body; notify(id, &call, 1); return result

#define PUT(type, at, value) (*(type *)(record + (at)) = (value))
static void run(const Kernel *kernel, uint32_t grid, uint32_t correlation, int in_graph) {
    if (capturing) return;
    until(ends[launches % QUEUE]);
    until(now() + (in_graph ? 0 : 3000) + (recording ? 1500 : 0));
    pthread_mutex_lock(&lock);
    int64_t start = now() > free_at ? now() : free_at;
    ends[launches++ % QUEUE] = free_at = start + kernel->ns;
    if (recording) {
        Buffer *buffer = &buffers[(uint16_t)(last - 1)];
        if (first == last || buffer->used + RECORD > buffer->size) {
            size_t most;
            *(buffer = &buffers[(uint16_t)last++]) = (Buffer){0};
            request(&buffer->bytes, &buffer->size, &most);
        }
        uint8_t *record = memset(buffer->bytes + buffer->used, 0, RECORD);
        buffer->used += RECORD;
        buffer->done_at = free_at;
        if (!fake_zero_every || ++records % fake_zero_every) PUT(int64_t, 16, start), PUT(int64_t, 24, free_at);
        PUT(uint32_t, 0, 10), PUT(uint32_t, 52, grid), PUT(uint32_t, 56, 1), PUT(uint32_t, 60, 1);
        if (in_graph && fake_graph_correlation) correlation += fake_graph_correlation;
        PUT(uint32_t, 92, correlation), PUT(const char *, 104, kernel->name), PUT(uint32_t, 156, in_graph);
    }
    pthread_mutex_unlock(&lock);
}

int cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && !initialised ? dlopen(path, RTLD_NOW) : 0;
    if (library) ((int (*)(void))dlsym(library, "InitializeInjection"))();
    initialised = 1;
    return 0;
}
int cuLaunchKernel(const Kernel *kernel, unsigned x) { API(LAUNCH, kernel, run(kernel, x, call.correlation, 0)); }
int cuGraphLaunch(const Kernel *graph) {
    API(GRAPH, graph, for (const Kernel *node = graph; node->name; node++) run(node, 1, call.correlation, 1));
}
int cuStreamSynchronize(void) { API(SYNC, 0, until(free_at)); }
int cuStreamBeginCapture_v2(void) { API(BEGIN, 0, capturing = 1); }
int cuStreamBeginRecaptureToGraph(void) { API(RECAPTURE, 0, capturing = 1); }
int cuStreamEndCapture(void) { API(END, 0, capturing = 0); }
int cuCtxGetCurrent(void **context) { API(CURRENT, 0, *context = &lock); }
int cuStreamIsCapturing(void *stream, int *state) { return *state = capturing, 0; }
int cuStreamQuery(void) { return fake_capture_broken |= capturing, now() < free_at ? 600 : 0; }
int cuDeviceGetCount(int *count) { return *count = 1, initialised ? 0 : 3; }
int cuDeviceGetName(char *name) { return strcpy(name, "Fake GPU"), 0; }
int cuDeviceGetUuid(unsigned char *uuid) { return memset(uuid, 0xab, 16), 0; }
int cuDriverGetVersion(int *version) { return *version = fake_driver_version, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuEventCreate(int64_t **event) { return *event = calloc(1, sizeof **event), 0; }
int cuEventDestroy_v2(int64_t *event) { return free(event), 0; }
int cuEventRecord(int64_t *event, void *stream) {
    fake_capture_broken |= capturing;
    return *event = now() > free_at ? now() : free_at, 0;
}
int cuEventQuery(int64_t *event) { return now() < *event ? 600 : 0; }
int cuEventSynchronize(int64_t *event) { return until(*event), 0; }
int cuEventElapsedTime(float *ms, int64_t *a, int64_t *b) { return *ms = (*b - *a) / 1e6, 0; }
int cuMemHostAlloc(void **host, size_t size) { return *host = calloc(1, size), 0; }
int cuMemHostGetDevicePointer_v2(void **device, void *host) { return *device = host, 0; }
int cuStreamWriteValue32_v2(void *stream, uint32_t *word, uint32_t value) { return *word = value, 0; }
#define NOTHING(name) int name(void) { return 0; }
NOTHING(cuThreadExchangeStreamCaptureMode) NOTHING(cuCtxPushCurrent_v2) NOTHING(cuCtxPopCurrent_v2)
NOTHING(cuptiUnsubscribe)
int cuptiGetStreamIdEx(void *context, void *stream, uint8_t per_thread, uint32_t *id) { return *id = 0; }

int cuptiGetVersion(uint32_t *version) { return *version = fake_cupti_version, 0; }
int cuptiGetTimestamp(int64_t *timestamp) { return *timestamp = now(), 0; }
int cuptiGetCallbackName(int domain, uint32_t id, const char **name) { return id < IDS ? *name = NAMES[id], 0 : 1; }
int cuptiEnableCallback(uint32_t on, void *subscriber, int domain, uint32_t id) { return enabled[id] = on, 0; }
int cuptiEnableDomain(uint32_t on) { for (int id = 0; id < IDS; id++) enabled[id] = on; return 0; }
int cuptiActivityRegisterCallbacks(void *a, void *b) { return request = a, complete = b, 0; }
int cuptiActivitySetAttribute(int attribute, size_t *size, uint8_t *value) {
    if (attribute == 9) fake_per_thread_buffers = *value;
    return 0;
}
int cuptiActivityEnable(int kind) { return recording = 1, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) { return *count = 0; }
int cuptiActivityGetNextRecord(uint8_t *bytes, size_t used, uint8_t **record) {
    *record = *record ? *record + RECORD : bytes;
    return *record >= bytes + used;
}
int cuptiSubscribe(void **subscriber, void *function) {
    if (fake_other_tool || fake_attached) return 39;
    pthread_mutex_lock(&lock);
    until(free_at + 2000000);
    callback = function, fake_attached = 1, fake_attaches++;
    return pthread_mutex_unlock(&lock);
}
int cuptiFinalize(void) {
    fake_finalizers++;
    for (int64_t limit = now() + 5000000000; fake_finalizers < fake_finalize_awaits && now() < limit;) until(now() + 1000000);
    pthread_mutex_lock(&lock);
    fake_capture_broken |= capturing;
    until(free_at);
    callback = 0, fake_attached = recording = 0, first = last;
    memset(enabled, 0, sizeof enabled);
    return pthread_mutex_unlock(&lock);
}
int cuptiActivityFlushAll(uint32_t forced) {
    pthread_mutex_lock(&flushing);
    for (int64_t time = now();;) {
        pthread_mutex_lock(&lock);
        Buffer buffer = buffers[(uint16_t)first];
        int ready = first != last && (forced || buffer.done_at <= time);
        first += ready;
        pthread_mutex_unlock(&lock);
        if (!ready) return pthread_mutex_unlock(&flushing);
        for (uint8_t *record = buffer.bytes; record < buffer.bytes + buffer.used; record += RECORD)
            if (*(int64_t *)(record + 24) > time) memset(record + 16, 0, 16);
        complete(0, 0, buffer.bytes, buffer.size, buffer.used);
    }
}
