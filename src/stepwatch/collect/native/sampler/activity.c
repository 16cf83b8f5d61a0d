/* Turns CUPTI's activity records into spans, and keeps count of what recording costs.
 *
 * Record layouts are versioned, and layouts.h has the offsets that are read.
 */
#include "sampler.h"

#include "layouts.h"

#include <string.h>

enum { LAUNCHES = 1 << 17, SHAPES = 1 << 12, LONGEST_STEP = 30000, SHORT_STEP = 500, WITNESSES = 4 };

/* The host time that a record adds, and the gap between two queued kernels, on an H100. */
#define LAUNCH_COST 4500
#define LABEL_COST 25000
#define GRAPH_NODE_COST 1300
#define NATURAL_GAP 1000

typedef struct {
    uint32_t correlation, context;
    uint16_t thread, site;
    int64_t time, ordinal;
    bool counted, is_graph;
    Origin origin;
} Launch;

_Atomic int64_t recording_cost_ns, longest_recurrence;
static Launch launches[LAUNCHES];
static int64_t last_seen[SHAPES], offset, last_end, owed, long_gap, witnesses;

#define FIELD(type, at) ({ type value; memcpy(&value, record + (at), sizeof value); value; })

void activity_reset(int64_t clock_offset) {
    offset = clock_offset;
    last_end = owed = 0;
    memset(last_seen, 0, sizeof last_seen);
    long_gap = witnesses = 0;
}

void activity_launched(uint32_t correlation, const Thread *thread, int64_t time, CallKind kind, Origin origin) {
    site_was_recorded(thread->site);
    launches[correlation % LAUNCHES] =
        (Launch){correlation, thread->context, thread->index, thread->site, time, thread->ordinal,
                 thread->in_hook && thread->site, kind == LAUNCH_GRAPH, origin};
}

static const char *copy_name(uint8_t direction) {
    switch (direction) {
    case 1: case 3: return "[copy host to device]";
    case 2: case 4: return "[copy device to host]";
    case 9: return "[copy host to host]";
    case 10: return "[copy between devices]";
    default: return "[copy on device]";
    }
}

/* Host time lost to recording slows the loop only as far as the GPU then has to wait for it. */
static void charge(const Record *span, bool in_graph) {
    owed = min64(owed + (in_graph ? GRAPH_NODE_COST : span->operator ? LABEL_COST : LAUNCH_COST), 10 * MS);
    int64_t paid = min64(owed, max64(0, span->start - last_end - NATURAL_GAP));
    owed -= paid;
    recording_cost_ns += paid;
    last_end = max64(last_end, span->end);
}

/* Libraries pick these by shape, so with varying shapes new ones never stop coming. */
static bool is_chosen_by_shape(const char *name) {
    static const char *FAMILIES[] = {"gemm", "gemv", "nvjet", "cutlass", "xmma", "splitK"};
    for (size_t i = 0; name && i < COUNT_OF(FAMILIES); i++)
        if (strstr(name, FAMILIES[i])) return true;
    return false;
}

/* How far apart one kernel's launches lie says how long a window must be to hold whole steps.
 * A long gap is believed when several kernels agree on it: one may be from set-up or logging. */
static void track_recurrence(uint32_t text, const char *name) {
    int64_t index = ++window.activities, *seen = &last_seen[text % SHAPES], gap = index - *seen;
    bool is_new = !*seen;
    *seen = index;
    if ((!is_new && gap <= longest_recurrence) || is_chosen_by_shape(name)) return;
    if (is_new) {
        window.last_novelty = index;
        return;
    }
    witnesses = 4 * gap > 3 * long_gap && 3 * gap < 4 * long_gap ? witnesses + 1 : 1;
    long_gap = gap;
    if (gap < SHORT_STEP || witnesses >= WITNESSES) longest_recurrence = min64(gap, LONGEST_STEP);
}

/* Returns the launch time of work that a forced flush found unfinished, else INT64_MAX. */
int64_t activity_read(const uint8_t *record, bool forced) {
    uint32_t kind = FIELD(uint32_t, 0), correlation;
    Record span = {.type = SPAN};
    bool in_graph = false;
    if (kind == CUPTI_KERNEL) {
        span.kind = KERNEL;
        span.device = FIELD(uint32_t, KERNEL_DEVICE);
        span.lane = FIELD(uint32_t, KERNEL_STREAM);
        memcpy(span.grid, record + KERNEL_GRID, sizeof span.grid);
        correlation = FIELD(uint32_t, KERNEL_CORRELATION);
        span.text = intern(FIELD(const char *, KERNEL_NAME));
        if ((in_graph = FIELD(uint32_t, KERNEL_GRAPH))) window.saw_graph = true;
    } else if (kind == CUPTI_COPY || kind == CUPTI_FILL) {
        span.kind = kind == CUPTI_FILL ? FILL : COPY;
        span.device = FIELD(uint32_t, COPY_DEVICE);
        span.lane = FIELD(uint32_t, COPY_STREAM);
        correlation = FIELD(uint32_t, COPY_CORRELATION);
        span.size = FIELD(int64_t, COPY_BYTES);
        span.text = intern(kind == CUPTI_FILL ? "[fill]" : copy_name(record[COPY_DIRECTION]));
        if (kind == CUPTI_COPY && (record[COPY_FROM] == CUPTI_PAGEABLE || record[COPY_TO] == CUPTI_PAGEABLE))
            span.flags = PAGEABLE;
    } else {
        return INT64_MAX;
    }
    int64_t start = FIELD(int64_t, ACTIVITY_START), end = FIELD(int64_t, ACTIVITY_END);
    bool timestamped = start > 0 && end >= start;
    if (timestamped) span.start = start + offset, span.end = end + offset;
    const Launch *launch = &launches[correlation % LAUNCHES];
    /* Before CUDA 13.1 Update 1, a graph's nodes can carry another call's id after a reattach. */
    if (launch->correlation == correlation && launch->time >= window.opened && (launch->is_graph || !in_graph)) {
        span.time = launch->time;
        span.thread = launch->thread;
        span.site = launch->site;
        span.value = launch->ordinal;
        span.context = launch->context;
        span.stack = launch->origin.stack;
        span.operator = launch->origin.operator;
        span.flags |= launch->origin.flags | (launch->counted ? COUNTED : 0);
    } else {
        span.time = timestamped ? span.start : now_ns();
    }
    if (forced && !timestamped) return span.time;
    if (timestamped) {
        window.lag = span.start - span.time;
        charge(&span, in_graph);
    }
    const char *name = kind == CUPTI_KERNEL ? FIELD(const char *, KERNEL_NAME) : NULL;
    track_recurrence(span.text, name);
    operators_saw(&span, kind == CUPTI_KERNEL, is_chosen_by_shape(name));
    emit(span);
    return INT64_MAX;
}
