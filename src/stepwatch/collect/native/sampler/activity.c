/* Turns CUPTI's activity records into spans, and keeps count of what recording costs.
 *
 * Record layouts are versioned. The fields read here have the same offsets from CUDA 11.8 to 13.5.
 */
#include "sampler.h"

#include <string.h>

enum { CUPTI_COPY = 1, CUPTI_FILL = 2, CUPTI_KERNEL = 10 };
enum { LAUNCHES = 1 << 17, SHAPES = 1 << 12, LONGEST_STEP = 30000 };

/* The host time that a record adds, and the gap between two queued kernels, on an H200. */
#define LAUNCH_COST 2500
#define GRAPH_NODE_COST 1300
#define NATURAL_GAP 1000

typedef struct {
    uint32_t correlation;
    uint16_t thread, site;
    int64_t time, ordinal;
    bool counted;
} Launch;

_Atomic int64_t recording_cost_ns, longest_recurrence;
static Launch launches[LAUNCHES];
static int64_t last_seen[SHAPES], offset, last_end, owed;

#define FIELD(type, at) ({ type value; memcpy(&value, record + (at), sizeof value); value; })

void activity_reset(int64_t clock_offset) {
    offset = clock_offset;
    last_end = owed = 0;
    memset(last_seen, 0, sizeof last_seen);
}

void activity_launched(uint32_t correlation, const Thread *thread, int64_t time, bool counted) {
    site_was_recorded(thread->site);
    launches[correlation % LAUNCHES] =
        (Launch){correlation, thread->index, thread->site, time, thread->ordinal, counted};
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
    owed = min64(owed + (in_graph ? GRAPH_NODE_COST : LAUNCH_COST), 10 * MS);
    int64_t paid = min64(owed, max64(0, span->start - last_end - NATURAL_GAP));
    owed -= paid;
    recording_cost_ns += paid;
    last_end = max64(last_end, span->end);
}

/* How far apart one kernel's launches lie says how long a window must be to hold whole steps. */
static void track_recurrence(const Record *span) {
    int64_t index = ++window.activities, *seen = &last_seen[span->text % SHAPES];
    if (!*seen)
        window.last_novelty = index;
    else if (index - *seen > longest_recurrence)
        longest_recurrence = min64(index - *seen, LONGEST_STEP);
    *seen = index;
}

/* Returns the launch time of work that a forced flush found unfinished, else INT64_MAX. */
int64_t activity_read(const uint8_t *record, bool forced) {
    uint32_t kind = FIELD(uint32_t, 0), correlation;
    Record span = {.type = SPAN};
    bool in_graph = false;
    if (kind == CUPTI_KERNEL) {
        span.kind = KERNEL;
        span.device = FIELD(uint32_t, 40);
        span.lane = FIELD(uint32_t, 48);
        memcpy(span.grid, record + 52, sizeof span.grid);
        correlation = FIELD(uint32_t, 92);
        span.text = intern(FIELD(const char *, 104));
        if ((in_graph = FIELD(uint32_t, 156))) window.saw_graph = true;
    } else if (kind == CUPTI_COPY || kind == CUPTI_FILL) {
        span.kind = kind == CUPTI_FILL ? FILL : COPY;
        span.device = FIELD(uint32_t, 32);
        span.lane = FIELD(uint32_t, 40);
        correlation = FIELD(uint32_t, 44);
        span.text = intern(kind == CUPTI_FILL ? "[fill]" : copy_name(record[4]));
    } else {
        return INT64_MAX;
    }
    int64_t start = FIELD(int64_t, 16), end = FIELD(int64_t, 24);
    bool timestamped = start > 0 && end >= start;
    if (timestamped) span.start = start + offset, span.end = end + offset;
    const Launch *launch = &launches[correlation % LAUNCHES];
    if (launch->correlation == correlation && launch->time >= window.opened) {
        span.time = launch->time;
        span.thread = launch->thread;
        span.site = launch->site;
        span.value = launch->ordinal;
        span.flags = launch->counted ? COUNTED : 0;
    } else {
        span.time = timestamped ? span.start : now_ns();
    }
    if (forced && !timestamped) return span.time;
    if (timestamped) {
        window.lag = span.start - span.time;
        charge(&span, in_graph);
    }
    track_recurrence(&span);
    emit(span);
    return INT64_MAX;
}
