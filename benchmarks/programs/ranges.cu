// A solver with NVTX ranges, which prints its own clock's times. Takes a number of steps.
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

using Clock = std::chrono::steady_clock;

__global__ void relax(float *field, int sweeps) {
    float *cell = field + blockIdx.x * blockDim.x + threadIdx.x;
    for (int i = 0; i < sweeps; i++) *cell = 0.5f * *cell + __sinf(*cell);
}

static double us_since(Clock::time_point began) {
    return std::chrono::duration<double, std::micro>(Clock::now() - began).count();
}

static double host_work(const char *name, double us) {
    auto began = Clock::now();
    nvtxRangePushA(name);
    while (us_since(began) < us) {}
    nvtxRangePop();
    return us_since(began);
}

int main(int count, char **words) {
    int steps = count > 1 ? atoi(words[1]) : 3000, blocks = 4096;
    float *field, residual;
    nvtxRangePushA("set-up");
    cudaMalloc(&field, blocks * 256 * sizeof *field);
    cudaMemset(field, 1, blocks * 256 * sizeof *field);
    relax<<<blocks, 256>>>(field, 1);
    cudaDeviceSynchronize();
    nvtxRangePop();
    double assemble = 0, output = 0;
    auto began = Clock::now();
    for (int step = 0; step < steps; step++) {
        nvtxRangePushA("timestep");
        assemble += host_work("assemble", 400);
        nvtxRangePushA("solve");
        for (int i = 0; i < 3 + step * 7 % 5; i++) relax<<<blocks, 256>>>(field, 200);
        cudaMemcpy(&residual, field, sizeof residual, cudaMemcpyDeviceToHost);
        nvtxRangePop();
        output += host_work("output", 150);
        nvtxRangePop();
    }
    printf("{\"steps\": %d, \"total\": %f, \"assemble\": %f, \"output\": %f}\n", steps, us_since(began) / steps,
           assemble / steps, output / steps);
}
