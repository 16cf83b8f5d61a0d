// libamdhip64 and libhiprtc for the real hip-python to call. A stream is a thread that runs its
// work in order, and hiprtc compiles the kernel's own source for the processor.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

enum { OK, INVALID = 1, INVALID_DEVICE = 101, BAD_HANDLE = 400, NOT_READY = 600, FAULT = 719,
       CAPTURE_BROKEN = 901, DEVICES = 2 };
using Clock = std::chrono::steady_clock;

static thread_local int current_device;
static std::atomic<int> sticky_error, captures, capture_was_broken;

struct Stream {
    int device = current_device;
    bool capturing = false;
    std::mutex lock;
    std::condition_variable changed;
    std::deque<std::function<void()>> work;

    Stream() { std::thread([this] { run(); }).detach(); }
    void run() {
        for (std::unique_lock held(lock);; work.pop_front(), changed.notify_all()) {
            changed.wait(held, [this] { return !work.empty(); });
            auto next = work.front();
            held.unlock();
            if (!sticky_error) next();
            held.lock();
        }
    }
    int add(std::function<void()> task) {
        std::lock_guard held(lock);
        if (!capturing) work.push_back(task);
        changed.notify_all();
        return sticky_error;
    }
    int finish() {
        std::unique_lock held(lock);
        changed.wait(held, [this] { return work.empty(); });
        return sticky_error;
    }
};

struct Timestamp { std::atomic<bool> reached{false}; Clock::time_point time; };
struct Event { int device = current_device; std::shared_ptr<Timestamp> timestamp; };
struct Program { std::string source, path; };

static std::vector<Stream *> &streams = *new std::vector<Stream *>;
static Stream *new_stream() { return streams.emplace_back(new Stream); }
static Stream *or_null(Stream *stream) {
    if (stream) return stream;
    static Stream *null_stream = new_stream();
    return null_stream;
}

static const char *PRELUDE = R"(
#include <math.h>
#include <unistd.h>
#define __global__
struct Index { unsigned x; };
thread_local Index blockIdx, blockDim, threadIdx;
extern "C" void launch(void (*kernel)(void *, void *), unsigned grid, unsigned block, void **args) {
    blockDim.x = block;
    for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block; threadIdx.x++) kernel(args[0], args[1]);
}
)";
struct Function { void *kernel; void (*launch)(void *, unsigned, unsigned, void **); };

extern "C" {
void stand_in_fault() { sticky_error = FAULT; }

int hipGetDeviceCount(int *count) { return *count = DEVICES, OK; }
int hipGetDevice(int *device) { return *device = current_device, OK; }
int hipSetDevice(int device) {
    return device < 0 || device >= DEVICES ? INVALID_DEVICE : (current_device = device, OK);
}
int hipDeviceGetName(char *name, int length, int device) {
    return snprintf(name, length, "stand-in AMD GPU %d", device), OK;
}
int hipDeviceSynchronize() {
    for (Stream *stream : streams) stream->finish();
    return sticky_error;
}
int hipStreamCreateWithFlags(Stream **stream, unsigned) { return *stream = new_stream(), OK; }
int hipStreamDestroy(Stream *stream) { return stream->finish(), stream->device = -1, OK; }
int hipGetStreamDeviceId(Stream *stream) { return stream ? stream->device : current_device; }
int hipStreamSynchronize(Stream *stream) { return or_null(stream)->finish(); }
int hipStreamIsCapturing(Stream *stream, int *status) {
    return *status = or_null(stream)->capturing, OK;
}
int hipStreamBeginCapture(Stream *stream, int) { return stream->capturing = true, captures++, OK; }
int hipStreamEndCapture(Stream *stream, void **graph) {
    stream->capturing = false, captures--, *graph = nullptr;
    return capture_was_broken.exchange(0) ? CAPTURE_BROKEN : OK;
}

int hipEventCreateWithFlags(Event **event, unsigned flags) {
    return flags & ~0x20000000u ? INVALID : (*event = new Event, OK);
}
int hipEventDestroy(Event *event) { return delete event, OK; }
int hipEventRecord(Event *event, Stream *stream) {
    if (event->device != hipGetStreamDeviceId(stream)) return BAD_HANDLE;
    if (or_null(stream)->capturing) capture_was_broken = 1;
    auto timestamp = event->timestamp = std::make_shared<Timestamp>();
    return or_null(stream)->add([timestamp] { timestamp->time = Clock::now(), timestamp->reached = true; });
}
static thread_local int capture_mode;
int hipThreadExchangeStreamCaptureMode(int *mode) { return std::swap(*mode, capture_mode), OK; }
int hipEventQuery(Event *event) {
    if (captures && capture_mode != 2) capture_was_broken = 1;
    return !event->timestamp || event->timestamp->reached ? OK : sticky_error ? FAULT : NOT_READY;
}
int hipEventElapsedTime(float *ms, Event *start, Event *stop) {
    if (!start->timestamp || !stop->timestamp || start->device != stop->device) return BAD_HANDLE;
    if (!start->timestamp->reached || !stop->timestamp->reached) return NOT_READY;
    *ms = std::chrono::duration<float, std::milli>(stop->timestamp->time - start->timestamp->time).count();
    return OK;
}

int hipMalloc(void **memory, size_t bytes) { return *memory = calloc(1, bytes), OK; }
int hipMemcpy(void *to, const void *from, size_t bytes, int) { return memcpy(to, from, bytes), OK; }
int hipMemsetAsync(void *to, int value, size_t bytes, Stream *stream) {
    return or_null(stream)->add([=] { memset(to, value, bytes); });
}
int hipModuleLoadData(void **module, const char *path) {
    *module = dlopen(path, RTLD_NOW);
    return unlink(path), *module ? OK : INVALID;
}
int hipModuleGetFunction(Function **function, void *module, const char *name) {
    *function = new Function{dlsym(module, name), (decltype(Function::launch))dlsym(module, "launch")};
    return (*function)->kernel ? OK : INVALID;
}
int hipModuleLaunchKernel(Function *function, unsigned grid, unsigned, unsigned, unsigned block,
                          unsigned, unsigned, unsigned, Stream *stream, void **, void **extra) {
    if (extra[0] != (void *)1 || *(size_t *)extra[3] != 2 * sizeof(void *)) return INVALID;
    std::vector<void *> args((void **)extra[1], (void **)extra[1] + 2);
    return or_null(stream)->add(
        [=]() mutable { function->launch(function->kernel, grid, block, args.data()); });
}

int hiprtcCreateProgram(Program **program, const char *source, const char *, int, void *, void *) {
    return *program = new Program{source, ""}, OK;
}
int hiprtcCompileProgram(Program *program, int, const char **) {
    char path[] = "/tmp/stand-in-XXXXXX";
    close(mkstemp(path));
    FILE *compiler = popen(("g++ -O2 -shared -fPIC -x c++ - -o " + (program->path = path)).c_str(), "w");
    fputs((PRELUDE + program->source).c_str(), compiler);
    return pclose(compiler) ? 6 : OK;
}
int hiprtcGetCodeSize(Program *program, size_t *size) { return *size = program->path.size() + 1, OK; }
int hiprtcGetCode(Program *program, char *code) { return strcpy(code, program->path.c_str()), OK; }
}
