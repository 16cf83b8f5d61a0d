/* Attaching blocks every launch until the queue is empty, so the queue is thinned first.
 *
 * While the gate is on, each launch waits a few milliseconds at most for its stream to finish.
 * A shallow queue passes at once. A deep one shrinks launch by launch, and the GPU never rests.
 */
#include "sampler.h"

enum { NOT_READY = 600, CAPTURE_MODE_RELAXED = 2, PASSES_NEEDED = 32 };
#define SHORTEST_HOLD (5 * MS)

atomic_bool gate_is_on;
_Atomic int64_t gate_held_ns;
static _Atomic int64_t slowest_launch, passes, first_pass;
static atomic_bool used;
static int (*query)(void *), (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);

void gate_start(void) {
    query = driver_symbol("cuStreamQuery");
    is_capturing = driver_symbol("cuStreamIsCapturing");
    exchange_capture_mode = driver_symbol("cuThreadExchangeStreamCaptureMode");
    slowest_launch = passes = 0;
    used = false;
    gate_is_on = query && is_capturing && exchange_capture_mode;
}

void gate_hold(void *stream) {
    used = true;
    int capturing = 0, mode = CAPTURE_MODE_RELAXED, status;
    /* Querying a stream that is being captured would invalidate the capture. */
    if (is_capturing(stream, &capturing) || capturing) return;
    /* Only a hold longer than one kernel shortens the queue, and a blocked launch lasts one. */
    int64_t began = now_ns(), limit = SHORTEST_HOLD + 2 * slowest_launch, held = 0;
    exchange_capture_mode(&mode);
    while ((status = query(stream)) == NOT_READY && (held = now_ns() - began) < limit)
        if (held > 200 * US) nap(50 * US);
    exchange_capture_mode(&mode);
    if (status == NOT_READY) {
        passes = 0;
        this_thread()->waited += held;
    } else {
        if (!passes++) first_pass = now_ns();
        gate_held_ns += min64(held, 20 * US); /* the GPU was at work for the rest of the hold */
    }
}

void gate_saw_launch(int64_t took_ns) {
    if (took_ns > slowest_launch) slowest_launch = took_ns;
}

/* Several launches in a row must pass, so that each stream in use has had its turn. */
bool gate_found_shallow(void) {
    return passes >= PASSES_NEEDED || (passes && now_ns() - first_pass > SHORTEST_HOLD + 15 * MS);
}

bool gate_was_used(void) { return used; }
