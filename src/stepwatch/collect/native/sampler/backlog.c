/* Attaching blocks every launch until the queue is empty, so it waits for a moment when it is.
 *
 * While the gate is on, each launch looks whether its stream has run dry. If none does for a while,
 * launches are held for a few milliseconds each: the queue shrinks, and the GPU never rests.
 */
#include "sampler.h"

enum { NOT_READY = 600, CAPTURE_MODE_RELAXED = 2, STREAMS = 16, ENOUGH_LAUNCHES = 32 };
enum { MOST_HOLDS = 2048 }; /* each shortens the queue, which has 1,024 places */
#define GLANCE (30 * US)
#define ENOUGH_TIME (20 * MS)
#define HOLD_AFTER (200 * MS)
#define SHORTEST_HOLD (5 * MS)
#define BLOCKED_LAUNCH (100 * US)
#define LONGEST_ATTACH (100 * MS)

atomic_bool gate_is_on;
_Atomic int64_t gate_held_ns;
static struct {
    _Atomic int64_t launches, first_launch, slowest_launch, holds;
    _Atomic int64_t busy_at[STREAMS]; /* when each stream was last found with work, or 0 */
    atomic_bool saw_backlog, is_shallow;
} gate;
static int (*query)(void *), (*is_capturing)(void *, int *), (*exchange_capture_mode)(int *);

void gate_start(void) {
    query = driver_symbol("cuStreamQuery");
    is_capturing = driver_symbol("cuStreamIsCapturing");
    exchange_capture_mode = driver_symbol("cuThreadExchangeStreamCaptureMode");
    gate = (typeof(gate)){0};
    gate_is_on = query && is_capturing && exchange_capture_mode;
}

static bool runs_dry(void *stream, int64_t now) {
    int capturing = 0, mode = CAPTURE_MODE_RELAXED, status;
    /* Querying a stream that is being captured would invalidate the capture. */
    if (is_capturing(stream, &capturing) || capturing) return false;
    /* Only a hold longer than one kernel shortens the queue, and a blocked launch lasts one. */
    bool holding = now - gate.first_launch > HOLD_AFTER;
    int64_t limit = holding ? SHORTEST_HOLD + 2 * gate.slowest_launch : GLANCE, held = 0;
    exchange_capture_mode(&mode);
    while ((status = query(stream)) == NOT_READY && (held = now_ns() - now) < limit)
        if (held > 200 * US) nap(50 * US);
    exchange_capture_mode(&mode);
    gate.holds += holding && status == NOT_READY;
    if (gate.slowest_launch > BLOCKED_LAUNCH)
        this_thread()->waited += held; /* the launch would have waited as long for a place */
    else
        gate_held_ns += held;
    return status != NOT_READY;
}

void gate_hold(void *stream) {
    int64_t now = now_ns();
    if (!gate.launches++) gate.first_launch = now;
    bool shallow = runs_dry(stream, now);
    gate.busy_at[((uintptr_t)stream * GOLDEN >> 32) % STREAMS] = shallow ? 0 : now;
    if (!shallow) gate.saw_backlog = true;
    /* Each stream in use must have had its turn. One that has gone quiet is taken to be done. */
    shallow &= gate.launches >= ENOUGH_LAUNCHES || now - gate.first_launch > ENOUGH_TIME;
    for (int i = 0; shallow && i < STREAMS; i++) shallow = !gate.busy_at[i] || now - gate.busy_at[i] > 1000 * MS;
    if (!shallow || atomic_exchange(&gate.is_shallow, true)) return;
    /* This launch may be the one that fills the queue again. */
    for (now = now_ns(); gate.saw_backlog && gate_is_on && now_ns() - now < LONGEST_ATTACH;) nap(100 * US);
}

void gate_saw_launch(int64_t took_ns) {
    if (took_ns > gate.slowest_launch) gate.slowest_launch = took_ns;
}

GateState gate_state(void) {
    if (gate.is_shallow) return GATE_SHALLOW;
    return gate.holds > MOST_HOLDS ? GATE_HOPELESS : gate.launches ? GATE_WAITING : GATE_UNUSED;
}
