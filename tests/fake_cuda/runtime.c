/* Plays the CUDA runtime: it looks the driver's functions up once and keeps them in its own data.
 * As a program, it runs `runtime STEPS KERNEL_NS SYNC_EVERY`. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { const char *name; int64_t ns; } Kernel;
static int (*volatile launch_kernel)(const Kernel *, unsigned), (*volatile launch_graph)(const Kernel *);
static int (*volatile synchronize)(void *);

void start(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    launch_kernel = dlsym(driver, "cuLaunchKernel");
    launch_graph = dlsym(driver, "cuGraphLaunch");
    synchronize = dlsym(driver, "cuStreamSynchronize");
    ((int (*)(unsigned))dlsym(driver, "cuInit"))(0);
}
void launch(const Kernel *kernel) { launch_kernel(kernel, 8); }
void replay(const Kernel *graph) { launch_graph(graph); }
void finish(void) { synchronize(0); }
_Bool is_hooked(void) { return (void *)launch_kernel != dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"); }

/* As NVTX's headers do, it lets the injected library fill in a table of functions. */
static void *functions[16], **table[16];
static int functions_of(int module, void ****found, unsigned *size) {
    for (int id = 1; id < 16; id++) table[id] = &functions[id];
    return *found = table, *size = 16, module == 1;
}
static const void *get_table(uint32_t id) {
    static const struct { size_t size; void *functions_of; } callbacks = {16, functions_of};
    return id == 1 ? &callbacks : 0;
}
void push(const char *name) {
    const char *path = getenv("NVTX_INJECTION64_PATH");
    if (path && !functions[9]) ((int (*)(void *))dlsym(dlopen(path, RTLD_NOW), "InitializeInjectionNvtx2"))(get_table);
    if (functions[9]) ((int (*)(const char *))functions[9])(name);
}
void pop(void) { if (functions[11]) ((int (*)(void))functions[11])(); }
int start_range(const char *name) { return ((uint64_t(*)(const char *))functions[5])(name); }
void end_range(int id) { ((void (*)(uint64_t))functions[7])(id); }

int main(int count, char **words) {
    Kernel fill = {"_Z4fillPf", 3000}, advect = {"_Z6advectPfi", atoi(words[2])}, clamp = {"_Z5clampPf", 500};
    int steps = atoi(words[1]), sync_every = atoi(words[3]);
    start();
    launch(&fill), launch(&clamp);
    for (int step = 1; step <= steps; step++) {
        launch(&advect), launch(&clamp);
        if (sync_every && step % sync_every == 0) finish();
    }
    launch(&fill), finish();
    return puts("done") < 0;
}
