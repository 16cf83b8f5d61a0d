/* Attaches and detaches CUPTI as core/policy.c asks, without draining a deep queue.
 * The caller holds `control`. */
#include "sampler.h"

#include <stdio.h>
#include <stdlib.h>

#define TICK_NS (10 * MS)
#define LONGEST_TICK (90 * MS)
#define SHALLOW_NS (25 * MS)  /* the longest queue that a detach may wait for */
#define TOLERATED_DEBT (2 * MS)
#define TYPICAL_ATTACH (20 * MS)

enum { FEWEST_MARKS = 5, AMPLE_MARKS = 16, AMPLE_ACTIVITIES = 3000, MARKS_OF_LONG_STEPS = 3, LONG_STEPS = 9000 };
enum { LONGEST_STEP = 30000, MOST_EARLY_WINDOWS = 6 };

Marks sw_marks;
EXPORT const _Atomic int64_t *sw_fast_marks; /* the native step mark's count of the others */
EXPORT atomic_int sw_state;
EXPORT atomic_bool sw_wants_empty_queue;

static Policy policy;
static int64_t forced_gap; /* for soak tests: cycle this often, whatever it costs */
static int64_t next_write, next_scan, scan_gap, scanned_unhooked;
static int64_t windows, stall_ns, gate_began, marks_at_open, marks_passed;
static int64_t launches_at_open, launches_at_mark, activities_at_open;
static bool is_stuck;
static LabelState labels;

static int64_t marks(void) { return sw_marks.count + (sw_fast_marks ? *sw_fast_marks : 0); }

/* What tells the steps of this program, the most telling first. */
typedef enum { BY_NAMED_RANGE, BY_WATCH, BY_FRAMEWORK, BY_USUAL_RANGE = BY_FRAMEWORK + SIGNALS, BY_NOTHING } Marker;
static Marker marker = BY_NOTHING;

static int64_t marks_by(Marker by) {
    if (by == BY_WATCH) return marks();
    if (by == BY_NAMED_RANGE || by == BY_USUAL_RANGE) return range_steps;
    return by != BY_NOTHING && host ? host->marks[by - BY_FRAMEWORK] : 0;
}

static Marker best_marker(void) {
    if (step_range_was_seen) return BY_NAMED_RANGE;
    if (marked && modes[TO_MEMORY] > OFF && !seeking) return BY_WATCH;
    Marker by = BY_FRAMEWORK;
    while (by < BY_NOTHING && !marks_by(by)) by++;
    return by;
}

/* Marks that nobody asked for may stop, as an optimizer's do once it is in a graph. */
static void follow_marks(void) {
    static int64_t marks_seen;
    if (marker != best_marker()) {
        window_wanted |= best_marker() < marker && best_marker() > BY_WATCH && sw_state == DETACHED && counts_launches();
        count_marks_afresh();
    }
    if (marks_seen != marks_by(marker)) marks_seen = marks_by(marker), launches_at_mark = window.activities;
}

/* What an autotuner launches is no step, and what runs after a compilation has not been seen. */
static void follow_compilations(int64_t now) {
    static int64_t handled;
    int64_t compiled_at = host ? host->compiled_at : 0;
    if (compiled_at == handled || windows >= MOST_EARLY_WINDOWS || !counts_launches()) return;
    if (sw_state == DETACHED && now - compiled_at < 2 * TICK_NS) return;
    handled = compiled_at;
    window_wanted |= sw_state == DETACHED;
    count_marks_afresh();
}

static bool has_marks(void) {
    return marker <= BY_WATCH || (marker != BY_NOTHING && window.activities - launches_at_mark < LONGEST_STEP);
}

static Progress progress(void) {
    if (counts_launches()) return launch_progress();
    int64_t since_row = sw_fast_marks ? *sw_fast_marks - sw_marks.fast : 0;
    return (Progress){since_row > 0 ? now_ns() : sw_marks.time, sw_marks.steps + max64(0, since_row), 0};
}

/* With marks to count the steps, launches are left alone between windows. */
void update_hooks(void) {
    launches_are_followed = gate_is_on || sw_state == ATTACHED;
    hooks_set(launches_are_followed || modes[TO_SPOOL] > OFF || (seeking && mode() > OFF) ? HOOK_EVERYTHING
              : modes[TO_MEMORY] != CLOSED                   ? HOOK_WAITS
                                                             : HOOK_NOTHING);
}

void report_cost(void) {
    emit((Record){.type = COST, .time = now_ns(), .start = stall_ns + gate_held_ns, .end = recording_cost_ns,
                  .value = is_stuck});
}

static void report_uuid(int device) {
    int (*get_uuid)(uint8_t *, int) = driver_symbol("cuDeviceGetUuid");
    uint8_t bytes[16];
    char text[48] = "GPU", *end = text + 3;
    if (!get_uuid || get_uuid(bytes, device)) return;
    for (int i = 0; i < 16; i++) end += sprintf(end, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", bytes[i]);
    emit((Record){.type = DEVICE_UUID, .device = device, .text = intern(text)});
}

bool name_devices(void) {
    int (*get_count)(int *) = driver_symbol("cuDeviceGetCount"), count = 0;
    int (*get_name)(char *, int, int) = driver_symbol("cuDeviceGetName");
    char name[128];
    if (!get_count || !get_name || get_count(&count)) return false;
    for (int device = 0; device < count; device++) {
        if (!get_name(name, sizeof name, device)) emit((Record){.type = DEVICE, .device = device, .text = intern(name)});
        report_uuid(device);
    }
    return true;
}

/* An attach before the loop has begun is not charged to the loop. */
void attach(bool charge) {
    int64_t began = now_ns();
    launches_are_followed = true;
    sw_state = cupti_attach(candidates) ? ATTACHED : UNAVAILABLE;
    gate_is_on = window_wanted = false;
    if (charge) stall_ns += now_ns() - began;
    windows++;
    policy_opened(&policy, charge ? progress() : (Progress){.time = now_ns()}, charge ? 0 : TYPICAL_ATTACH);
    scanned_unhooked = launches_at_mark = 0;
    launches_at_open = launch_progress().done;
    count_marks_afresh();
    if (sw_state == ATTACHED) debug("attached CUPTI");
    /* Exit handlers run newest first, and ours must come before any that CUPTI has just added. */
    atexit(at_exit);
}

void detach(int64_t timeout_ns) {
    if (cupti_cannot_leave() && !is_stuck) {
        is_stuck = true;
        note("CUPTI before CUDA 12.6 cannot be detached once it has seen a graph, so it stayed attached and "
             "slows every launch: set STEPWATCH_CUPTI to a newer one");
        report_cost();
    }
    if (counts_launches() && (!has_marks() || marker == BY_USUAL_RANGE))
        choose_timed_sites(now_ns() - policy.at_open.time, launch_progress().done - launches_at_open);
    int64_t took = cupti_can_detach() ? cupti_detach(timeout_ns) : -1;
    if (took < 0) return;
    sw_state = DETACHED;
    queue_is_deep = false;
    stall_ns += took;
    policy_closed(&policy, progress());
    debug("detached CUPTI");
    report_cost();
}

static bool window_holds_whole_steps(int64_t now) {
    if (labels != NOT_LABELLING) return false;
    int64_t activities = window.activities - activities_at_open;
    if (has_marks()) {
        int needed = activities < AMPLE_ACTIVITIES ? AMPLE_MARKS : activities < LONG_STEPS ? FEWEST_MARKS : MARKS_OF_LONG_STEPS;
        if (!marks_passed && marks_by(marker) >= marks_at_open + needed) marks_passed = now;
        return marks_passed && window.covered >= marks_passed;
    }
    if (modes[TO_SPOOL] <= OFF && !seeking) return true;
    /* With no marks, the step has to be seen repeating. The first window also holds the set-up. */
    int64_t needed = max64(windows == 1 ? 4000 : 2000, max64(4 * longest_recurrence, 2 * window.last_novelty));
    return window.activities >= needed && activities >= max64(1000, 5 * longest_recurrence);
}

/* A scan can take 200 ms, and a paced loop may need `control` at any moment. */
static bool may_scan(void) { return !paced || modes[TO_SPOOL] != CLOSED; }

static bool needs_hooks(void) { return modes[TO_MEMORY] != CLOSED || modes[TO_SPOOL] > OFF; }

static bool scan(void) {
    bool found_launches = hooks_discover();
    scanned_unhooked = window.unhooked;
    scan_gap = min64(2 * scan_gap + 20 * MS, 2000 * MS);
    next_scan = now_ns() + scan_gap;
    return found_launches;
}

/* Libraries look their functions up at any time after they are loaded. Inside a window, unhooked
 * calls show when. Outside one, each load is followed by a few scans. */
static void scan_blind(int64_t now) {
    static int scans_owed;
    if (libraries_were_loaded()) scans_owed = 3;
    if (!scans_owed || now < next_scan) return;
    scans_owed--;
    if (scan()) emit_to(TO_SPOOL, (Record){.type = UNCOUNTED, .time = now_ns()});
}

static void while_attached(int64_t now) {
    bool idle = cupti_flush();
    if (cupti_was_taken_over(now)) {
        note("another tool took CUPTI's records over, so kernels are no longer sampled");
        cupti_abandon();
        sw_state = UNAVAILABLE;
        queue_is_deep = false;
        return;
    }
    bool shallow = idle || now - window.covered < SHALLOW_NS;
    queue_is_deep = !idle && (!shallow || window.lag > 2 * MS);
    bool enough = window_holds_whole_steps(now);
    /* A window with no record yet may lie inside a capture that began before it. */
    bool done = mode() <= OFF || (forced_gap ? now - window.opened > TICK_NS && window.activities
                                             : mode() == SAMPLED && policy_should_close(&policy, enough));
    if (!may_scan()) scanned_unhooked = window.unhooked;
    /* After a scan the window stays for a moment, to learn which calls the new hooks see. */
    bool last_chance = done && shallow && windows < 4 && scan_gap < 1000 * MS;
    if (window.unhooked != scanned_unhooked && (now >= next_scan || last_chance))
        scan();
    else if (done && shallow && paced)
        sw_wants_empty_queue = true;
    else if (done && shallow)
        detach(20 * MS);
}

static void at_the_gate(int64_t now) {
    GateState state = gate_state();
    /* Launches that pass no hook never meet the gate. With no sign of any, the program is idle. */
    bool may_be_launching = window.unhooked || sw_marks.time > gate_began;
    if (state == GATE_SHALLOW || (state == GATE_UNUSED && now - gate_began > (may_be_launching ? 100 : 1000) * MS)) {
        attach(true);
    } else if (state == GATE_HOPELESS) {
        note("the queue never ran dry, so a window was skipped");
        gate_is_on = window_wanted = false;
        policy_skipped(&policy, now);
    }
}

static void while_detached(int64_t now) {
    if (mode() <= OFF || (paced && mode() != EXACT)) {
        gate_is_on = false;
        return;
    }
    if (gate_is_on) return at_the_gate(now);
    bool due = forced_gap ? now - policy.closed >= forced_gap : policy_should_open(&policy, progress());
    if (due || window_wanted || mode() == EXACT) gate_began = now, gate_start();
}

static void feed_spool(int64_t now) {
    if (counts_launches()) emit_tick();
    if (modes[TO_SPOOL] == CLOSED || now < next_write) return;
    next_write = now + 100 * MS;
    if (spool_write(spool, "cuda")) return;
    modes[TO_SPOOL] = CLOSED; /* `stepwatch run` has gone, or the disk is full */
    output_close(TO_SPOOL);
}

void take_turn(void) {
    static int64_t stalled, recorded, marks_charged; /* what has been charged */
    int64_t now = now_ns(), stall = stall_ns + gate_held_ns - stalled, recording = recording_cost_ns - recorded;
    stalled += stall, recorded += recording;
    int64_t new_marks = marks() + range_steps - marks_charged;
    marks_charged += new_marks;
    policy_charge(&policy, now, stall, recording, new_marks);
    if (stall || recording) report_cost();
    /* A window that costs something is short, so the host is seen in it closely. */
    if (host && sw_state == ATTACHED && recording > TICK_NS / 100) host->hurry_until = now + 5 * TICK_NS;
    follow_marks();
    follow_compilations(now);
    bool python_sees_marks = marker != BY_NAMED_RANGE && marker != BY_USUAL_RANGE && marker != BY_FRAMEWORK + REQUEST;
    if ((labels = labels_turn(now, has_marks() && python_sees_marks)) == JUST_LABELLED) count_marks_afresh();
    if (sw_state == ATTACHED)
        while_attached(now);
    else if (sw_state == DETACHED)
        while_detached(now);
    if (sw_state != ATTACHED && may_scan() && needs_hooks()) scan_blind(now);
    feed_spool(now);
    update_hooks();
}

/* Even a thread that only wakes up slows a loop that shares its core, so turns are rare. */
int64_t time_to_next_turn(void) {
    if (gate_is_on && gate_state() != GATE_UNUSED) return MS / 2;
    if (gate_is_on || sw_state == ATTACHED || forced_gap) return TICK_NS;
    if (!counts_launches()) return LONGEST_TICK;
    return min64(max64(TICK_NS, (now_ns() - policy.closed) / 100), LONGEST_TICK);
}

void begin_turns(void) {
    const char *percent = getenv("STEPWATCH_BUDGET"), *gap = getenv("STEPWATCH_SOAK_MS");
    policy_begin(&policy, now_ns(), percent && atof(percent) > 0 ? atof(percent) / 100 : 0.01, TOLERATED_DEBT);
    forced_gap = gap ? atoi(gap) * MS : 0;
    windows = next_scan = scan_gap = 0;
    if (needs_hooks() && (libraries_were_loaded() || mode() <= OFF)) hooks_discover(); /* else a window shows the need */
}

/* A loop has begun, so the window's whole steps count from here. */
void count_marks_afresh(void) {
    marks_at_open = marks_by(marker = best_marker());
    activities_at_open = window.activities;
    marks_passed = 0;
}

bool queue_is_shallow(void) {
    cupti_flush();
    return now_ns() - window.covered < SHALLOW_NS;
}
