/* What the stack sampler and the CUDA sampler ask of each other. Python links the two. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* What a framework calls a step, the most telling first. As in recording/signals.py. */
enum { OPTIMIZER_STEP, TOKEN, REQUEST, BATCH, SIGNALS };

typedef struct {
    uint32_t (*stack_here)(bool with_modules); /* the calling thread's, or 0. It needs no GIL */
    _Atomic int64_t hurry_until;               /* samples come closer together until then */
    _Atomic int64_t compiled_at;               /* when a long compilation was last seen */
    _Atomic int64_t marks[SIGNALS];
    bool (*_Atomic waits)(int thread_id, bool is_asleep); /* whether that thread waits for the GPU */
} Host;
