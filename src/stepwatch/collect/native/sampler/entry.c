/* The library's entry points, and its background thread. */
#include "sampler.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define YIELDED "another profiler started and CUPTI was handed over to it, so kernels are no longer sampled"

int modes[SINKS] = {CLOSED, CLOSED}, marked, paced;
char *spool, *candidates;
bool window_wanted, forked, seeking;
Host *_Atomic host;
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static bool running, driver_is_up, yielded, exiting;

int mode(void) { return yielded ? OFF : max64(modes[TO_MEMORY], modes[TO_SPOOL]); }

bool counts_launches(void) { return seeking || modes[TO_SPOOL] != CLOSED; }

static void *run(void *unused) {
    (void)unused;
    pthread_setname_np(pthread_self(), "stepwatch");
    /* Inside cuInit the driver answers no question yet, so this waits for the first turn. */
    bool named = false;
    for (;;) {
        nap(time_to_next_turn());
        pthread_mutex_lock(&control);
        running = !exiting && (max64(modes[TO_MEMORY], modes[TO_SPOOL]) > CLOSED || sw_state == ATTACHED);
        if (running && !named) named = name_devices();
        if (running) take_turn();
        bool ended = !running;
        pthread_mutex_unlock(&control);
        if (ended) return NULL;
    }
}

static void in_forked_child(void) {
    forked |= driver_is_up; /* CUDA does not survive a fork, and neither do our locks and thread */
    gate_is_on = false;
    if (!forked) modes[TO_MEMORY] = CLOSED, output_close(TO_MEMORY);
}

__attribute__((constructor)) static void on_load(void) { pthread_atfork(NULL, NULL, in_forked_child); }

/* Starts serving a reader once the driver is up. The caller holds `control`. */
static void serve(bool needs_window) {
    if (!driver_is_up || max64(modes[TO_MEMORY], modes[TO_SPOOL]) == CLOSED) return;
    if (!running) {
        begin_turns();
        atexit(at_exit);
    }
    if (sw_state == DETACHED && mode() > OFF && (needs_window || !running)) attach(false);
    update_hooks();
    if (running) return;
    sigset_t all, before; /* the program's signals must go to the program's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    running = !pthread_create(&thread, NULL, run, NULL);
    if (running) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool drain(int64_t timeout_ns) {
    for (int64_t began = now_ns(); sw_state == ATTACHED && !cupti_flush(); nap(200 * US))
        if (now_ns() - began >= timeout_ns) return false;
    return true;
}

static bool enter(void) { return !forked && !pthread_mutex_lock(&control); }
static void leave(void) { pthread_mutex_unlock(&control); }

void at_exit(void) {
    if (!enter()) return;
    if (!exiting && modes[TO_SPOOL] != CLOSED) {
        emit_tick();
        if (!drain(5000 * MS)) {
            note("the program ended with work still queued, which is left out");
            cupti_flush_unfinished();
        }
        name_devices();
        report_cost();
        emit_tick();
        emit_to(TO_SPOOL, (Record){.type = END, .time = now_ns()});
        spool_write(spool, "cuda");
    }
    exiting = true;
    gate_is_on = false;
    leave();
}

/* For a program that is about to leave through _exit. */
EXPORT void sw_exit(void) { at_exit(); }

/* For a program that is about to call exec, which may fail and return. */
EXPORT void sw_flush(void) {
    if (!enter()) return;
    if (modes[TO_SPOOL] != CLOSED) {
        drain(5000 * MS);
        emit_tick();
        emit_to(TO_SPOOL, (Record){.type = END, .time = now_ns()});
        spool_write(spool, "cuda");
    }
    leave();
}

/* The driver calls this from cuInit when CUDA_INJECTION64_PATH names this library. */
EXPORT int InitializeInjection(void) {
    if (driver_is_up || !enter()) return 1;
    const char *folder = getenv("STEPWATCH_SPOOL"), *kernels = getenv("STEPWATCH_KERNELS");
    const char *paths = getenv("STEPWATCH_CUPTI");
    if (!candidates) candidates = strdup(paths ? paths : "");
    if (folder && !spool && (spool = strdup(folder))) {
        modes[TO_SPOOL] = !kernels ? SAMPLED : !strcmp(kernels, "exact") ? EXACT : !strcmp(kernels, "off") ? OFF : SAMPLED;
        output_open(TO_SPOOL);
        if (yielded) note(YIELDED);
        report_rank();
    }
    driver_is_up = true;
    serve(true);
    window.opened = 0; /* nothing can have been launched yet, so the window misses nothing */
    leave();
    return 1;
}

/* Opens the stream to Python, or changes its mode. Until the driver is up, nothing else happens. */
EXPORT void sw_start(int new_mode, int markers, bool up, const char *cupti_paths) {
    if (!enter()) return;
    if (!candidates || !*candidates) candidates = strdup(cupti_paths);
    bool needs_window = new_mode > modes[TO_MEMORY];
    if (modes[TO_MEMORY] == CLOSED) {
        output_open(TO_MEMORY);
        if (sw_state == UNAVAILABLE) sw_state = DETACHED;
        if (yielded && modes[TO_SPOOL] != CLOSED) note(YIELDED), sw_state = UNAVAILABLE;
        else yielded = false;
    }
    modes[TO_MEMORY] = new_mode;
    window_wanted |= markers > marked && sw_state == DETACHED; /* a loop inside another */
    marked = markers;
    count_marks_afresh();
    driver_is_up |= up;
    serve(needs_window);
    if (up) name_devices();
    report_cost();
    leave();
}

EXPORT void sw_link(Host *stacks) {
    stacks->waits = thread_waits;
    host = stacks;
}

EXPORT void sw_seek_steps(bool on) {
    if (!enter()) return;
    seeking = on;
    if (on && driver_is_up) report_counts_afresh(), emit_tick();
    count_marks_afresh();
    if (running) update_hooks();
    leave();
}

EXPORT char *sw_take(size_t *size) { return forked ? NULL : output_take(size); }

/* Collects finished work. True when there is no other. */
EXPORT bool sw_drain(void) {
    if (!enter()) return true;
    bool drained = drain(0);
    if (seeking && driver_is_up) emit_tick();
    report_cost();
    leave();
    return drained;
}

EXPORT void sw_pace(int change) {
    if (!enter()) return;
    paced = max64(0, paced + change);
    sw_wants_empty_queue = false;
    if (change > 0 && paced == 1) serve(true); /* its one window */
    leave();
}

/* A detach holds every launch until the queue is empty, and then for some milliseconds more. */
EXPORT void sw_use_empty_queue(void) {
    if (!enter()) return;
    if (sw_wants_empty_queue && sw_state == ATTACHED && mode() != EXACT && !exiting) {
        if (queue_is_shallow()) detach(0);
        update_hooks();
    }
    sw_wants_empty_queue = false;
    leave();
}

/* Behind a deep queue the detach is left to our thread, for when the queue has run down. */
EXPORT void sw_stop(void) {
    if (!enter()) return;
    modes[TO_MEMORY] = CLOSED;
    marked = seeking = 0;
    if (mode() <= OFF) gate_is_on = false;
    if (sw_state == ATTACHED && mode() <= OFF && !exiting && cupti_flush()) detach(0);
    output_close(TO_MEMORY);
    update_hooks();
    leave();
}

/* Another profiler is about to start: hand CUPTI over, and stay away. */
EXPORT void sw_yield(void) {
    if (!enter()) return;
    if (mode() > OFF && sw_state != UNAVAILABLE) note(YIELDED);
    yielded = true;
    gate_is_on = false;
    drain(5000 * MS);
    if (sw_state == ATTACHED) detach(0);
    if (sw_state == ATTACHED) cupti_abandon();
    sw_state = UNAVAILABLE;
    leave();
}
