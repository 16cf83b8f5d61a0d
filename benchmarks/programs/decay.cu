// Two kernels a step: decay STEPS CELLS READ_BACK (1 copies a value to the host after each step)
#include <cstdio>
#include <cstdlib>

__global__ void feed(float *cells, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] += 1;
}

__global__ void decay(float *cells, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) cells[i] *= 0.5f;
}

int main(int, char **words) {
    int steps = atoi(words[1]), count = atoi(words[2]), read_back = atoi(words[3]);
    float *cells, first = 0;
    cudaMalloc(&cells, count * sizeof(float));
    cudaMemset(cells, 0, count * sizeof(float));
    for (int step = 1; step <= steps; step++) {
        feed<<<(count + 255) / 256, 256>>>(cells, count);
        decay<<<(count + 255) / 256, 256>>>(cells, count);
        if (read_back || step == steps) cudaMemcpy(&first, cells, sizeof first, cudaMemcpyDeviceToHost);
    }
    printf("%g\n", first);
    return cudaGetLastError() || cudaDeviceReset();
}
