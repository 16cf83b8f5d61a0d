/* The CUDA sampler's parts. docs/method.md explains the method. No CUDA header is needed. */
#pragma once
#include "../stream/stream.h"

#include "../stacks/host.h"

/* calls.c: what the program's threads do in the driver. */

typedef enum { OTHER, LAUNCH, LAUNCH_EX, LAUNCH_GRAPH, SYNC, ASYNC_COPY } CallKind;

typedef struct {
    _Atomic int64_t waited;      /* read by Python, as are the next three */
    _Atomic int64_t waited_long; /* what is too long to be the latency of a call */
    int64_t syncs, followed_launches;
    _Atomic int64_t waiting_since, launching_since;
    int64_t copy_ns, copy_ended, reported, ordinal;
    int64_t last_query;
    struct Ranges *_Atomic ranges;
    struct Operators *operators;
    _Atomic int id;
    uint32_t context; /* the text of the innermost NVTX range */
    uint16_t index, site;
    bool launches, only_waits, in_hook;
    atomic_bool taken;
} Thread;

extern atomic_bool queue_is_deep;
extern atomic_bool launches_are_followed; /* by the gate or CUPTI; otherwise they are only counted */
static inline bool is_launch(CallKind kind) { return kind >= LAUNCH && kind <= LAUNCH_GRAPH; }
Thread *this_thread(void);
int64_t call_begin(Thread *thread, CallKind kind, uintptr_t handle);
void call_end(Thread *thread, CallKind kind, int64_t began);
int64_t oldest_launch_in_progress(void);
void forget_calls_in_progress(void);
void emit_tick(void);
void report_counts_afresh(void);
void site_was_recorded(uint16_t site);
void count_launch(uintptr_t handle);
Progress launch_progress(void);
void choose_timed_sites(int64_t window_ns, int64_t window_launches);
bool thread_waits(int id, bool is_asleep);

/* nvtx.c: the program's own ranges, as phases and steps. */
extern _Atomic int64_t range_steps;
extern atomic_bool step_range_was_seen; /* the one that the user named */
void emit_phases(Thread *thread, int64_t now);
void forget_open_ranges(Thread *thread);

/* operators.c: where a launch came from, and PyTorch's operators. */

typedef struct {
    uint32_t stack, operator;
    uint8_t flags;
} Origin;

/* Shared with collect/host/torch_labels.py. */
typedef struct {
    int (*_Atomic switch_over)(void *on); /* for Py_AddPendingCall, once PyTorch is there */
    _Atomic int passes;
    atomic_bool is_wanted, is_on, is_asked, is_muted;
} Labels;
typedef enum { NOT_LABELLING, LABELLING, JUST_LABELLED } LabelState;

bool operator_pushed(Thread *thread, const char *range);
bool operator_popped(Thread *thread);
void forget_operators(Thread *thread);
Origin origin_of_launch(Thread *thread);
void operators_saw(const Record *span, bool is_kernel, bool is_chosen_by_shape);
LabelState labels_turn(int64_t now, bool has_steps);

/* hooks.c: counting and timing calls while CUPTI is detached. */

typedef enum { HOOK_NOTHING, HOOK_WAITS, HOOK_EVERYTHING } HookLevel;

void *driver_symbol(const char *name);
CallKind kind_of_call(const char *name);
bool hooks_discover(void);
bool libraries_were_loaded(void);
bool find_loaded_cupti(char *path);
void hooks_set(HookLevel level);

/* backlog.c: letting the queue run shallow before an attach. */

typedef enum { GATE_UNUSED, GATE_WAITING, GATE_SHALLOW, GATE_HOPELESS } GateState;

extern atomic_bool gate_is_on;
extern _Atomic int64_t gate_held_ns;
void gate_start(void);
void gate_hold(void *stream);
void gate_saw_launch(int64_t took_ns);
GateState gate_state(void);

/* cupti.c: one window of activity records. */

typedef struct {
    int64_t opened, covered; /* every launch between these two times has been delivered */
    _Atomic int64_t activities, last_novelty, lag, unhooked;
    atomic_bool saw_graph;
} Window;

extern Window window;
extern _Atomic int64_t recording_cost_ns, longest_recurrence;
bool cupti_attach(const char *candidates);
bool cupti_flush(void);
void cupti_flush_unfinished(void);
int64_t cupti_detach(int64_t timeout_ns);
bool cupti_was_taken_over(int64_t now);
bool cupti_can_detach(void);
bool cupti_cannot_leave(void);
void cupti_abandon(void);

/* activity.c: reading CUPTI's records. */

void activity_reset(int64_t clock_offset);
void activity_launched(uint32_t correlation, const Thread *thread, int64_t time, CallKind kind, Origin origin);
int64_t activity_read(const uint8_t *record, bool forced);

/* entry.c: what readers have asked for. */

enum { CLOSED = -1, OFF, SAMPLED, EXACT };
extern int modes[SINKS];
extern int marked; /* how many loops are marking steps */
extern int paced;  /* how many must not be held up: for them, no later window opens */
extern char *spool, *candidates;
extern bool window_wanted, forked;
extern bool seeking; /* a `watch` has no marks, and looks for its steps as `run` does */
extern Host *_Atomic host;
bool counts_launches(void);
int mode(void);
void at_exit(void);

/* windows.c: when CUPTI is attached. */

enum { DETACHED, ATTACHED, UNAVAILABLE };
EXPORT extern atomic_int sw_state;
EXPORT extern atomic_bool sw_wants_empty_queue;
/* `watch` writes these at each row. */
typedef struct {
    _Atomic int64_t count, time, steps, fast;
} Marks;
EXPORT extern Marks sw_marks;

void begin_turns(void);
void take_turn(void);
int64_t time_to_next_turn(void);
void attach(bool charge);
void detach(int64_t timeout_ns);
void count_marks_afresh(void);
bool queue_is_shallow(void);
void update_hooks(void);
void report_cost(void);
bool name_devices(void);
