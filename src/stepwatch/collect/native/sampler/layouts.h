/* What is read of CUPTI's records and settings. These hold from CUDA 11.8 to 13.5, and
 * tests/test_cuda_sampler.py checks them against NVIDIA's headers. */
#pragma once

enum { FIRST_UNCHECKED_CUPTI = 130600 };
enum { CUPTI_COPY = 1, CUPTI_FILL = 2, CUPTI_KERNEL = 10, CUPTI_PAGEABLE = 1, PER_THREAD_BUFFERS = 9 };
enum { ACTIVITY_START = 16, ACTIVITY_END = 24 };
enum { KERNEL_DEVICE = 40, KERNEL_STREAM = 48, KERNEL_GRID = 52, KERNEL_CORRELATION = 92 };
enum { KERNEL_NAME = 104, KERNEL_GRAPH = 156 };
enum { COPY_DIRECTION = 4, COPY_FROM = 5, COPY_TO = 6, COPY_BYTES = 8 };
enum { COPY_DEVICE = 32, COPY_STREAM = 40, COPY_CORRELATION = 44 }; /* of fills too */
