/* Counts launches by kernel, and adds up the time that each thread is blocked on the GPU. */
#include "sampler.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { THREADS = 256, SITES = 4096, SITE_PROBES = 16 };
enum { TIMED_SITES = 3, MOST_TIMED_A_SECOND = 5000, LAUNCH_TIMES = 1 << 12 };
#define LONGEST_FREE_LAUNCH (10 * US)
#define LONGEST_FREE_CALL (20 * US)

/* A site is one kernel or one executable graph. Site 0 means none. */
typedef struct {
    _Atomic uintptr_t handle;
    _Atomic int64_t launches;
    int64_t reported, last_index, gap; /* among the launches that were followed */
    bool recorded;
    atomic_bool is_timed;
} Site;

atomic_bool queue_is_deep, launches_are_followed;
static Site sites[SITES];
static _Atomic int64_t followed, times_noted;
static struct {
    _Atomic int64_t time;
    int64_t ordinal;
    uint16_t site;
} launch_times[LAUNCH_TIMES];
static Thread threads[THREADS];
static __thread Thread *current;
static pthread_key_t at_thread_exit;

static void release_thread(void *thread) {
    current = NULL;
    forget_open_ranges(thread);
    forget_operators(thread);
    ((Thread *)thread)->taken = false;
}

__attribute__((constructor)) static void create_key(void) {
    pthread_key_create(&at_thread_exit, release_thread);
}

Thread *this_thread(void) {
    static __thread Thread overflow;
    if (current) return current;
    for (int i = 1; i < THREADS; i++) {
        if (atomic_exchange(&threads[i].taken, true)) continue;
        threads[i].index = i;
        threads[i].id = syscall(SYS_gettid);
        threads[i].launches = threads[i].only_waits = false;
        pthread_setspecific(at_thread_exit, &threads[i]);
        return current = &threads[i];
    }
    return current = &overflow;
}

EXPORT Thread *sw_thread(void) { return this_thread(); }

static uint16_t site_of(uintptr_t handle) {
    uint32_t first = handle * GOLDEN >> 40;
    for (uint32_t probe = 0; probe < SITE_PROBES; probe++) {
        uint16_t site = 1 + (first + probe) % (SITES - 1);
        uintptr_t found = sites[site].handle;
        if (!found && atomic_compare_exchange_strong(&sites[site].handle, &found, handle)) return site;
        if (found == handle) return site;
    }
    return 0;
}

static int64_t count_at(uint16_t site) {
    int64_t ordinal = ++sites[site].launches;
    if (__builtin_expect(sites[site].is_timed, 0)) {
        typeof(&launch_times[0]) noted = &launch_times[times_noted++ % LAUNCH_TIMES];
        noted->site = site, noted->ordinal = ordinal, noted->time = now_ns();
    }
    return ordinal;
}

void count_launch(uintptr_t handle) { count_at(site_of(handle)); }

static bool recurs(const Site *site) { return site->gap && followed - site->last_index <= 2 * site->gap; }

/* Steps are found afterwards, and their times come from a few kernels whose every launch is timed.
 * Kernels that run once a step are all as far from their last launch, so the usual gaps win. */
void choose_timed_sites(int64_t window_ns, int64_t window_launches) {
    int64_t gaps[TIMED_SITES] = {0}, least = MOST_TIMED_A_SECOND * (double)window_ns / (1000 * MS);
    least = window_launches / max64(1, least);
    Site *recurring[SITES], *chosen[TIMED_SITES] = {0};
    int count = 0;
    for (Site *site = sites + 1; site < sites + SITES; site++)
        if (recurs(site) && site->gap > least) recurring[count++] = site;
    for (int place = 0; place < TIMED_SITES; place++) {
        for (int i = 0, most = 0; i < count; i++) {
            int votes = 0, is_new = 1;
            for (int j = 0; j < count; j++) votes += recurring[j]->gap == recurring[i]->gap;
            for (int j = 0; j < place; j++) is_new &= gaps[j] != recurring[i]->gap;
            if (is_new && (votes > most || (votes == most && recurring[i]->is_timed)))
                most = votes, gaps[place] = (chosen[place] = recurring[i])->gap;
        }
    }
    for (Site *site = sites + 1; site < sites + SITES; site++) {
        bool is_chosen = false;
        for (int place = 0; place < TIMED_SITES; place++) is_chosen |= site == chosen[place];
        if (site->is_timed != is_chosen) site->is_timed = is_chosen;
    }
}

/* A thread that is asleep while another waits, as autograd's does for it, waits too. */
bool thread_waits(int id, bool is_asleep) {
    int64_t now = now_ns();
    for (const Thread *thread = threads + 1; thread < threads + THREADS; thread++) {
        if (!thread->taken || !(thread->id == id || (is_asleep && thread->launches))) continue;
        int64_t launching = thread->launching_since;
        if (thread->waiting_since || (launching && queue_is_deep && now - launching > LONGEST_FREE_CALL)) return true;
    }
    return false;
}

/* Returns the time, or 0 for a launch that cannot block and so is not worth two clock reads. */
int64_t call_begin(Thread *thread, CallKind kind, uintptr_t handle) {
    if (is_launch(kind)) {
        thread->launches = true;
        thread->followed_launches++;
        thread->only_waits = false;
        thread->site = site_of(handle);
        thread->ordinal = count_at(thread->site);
        Site *site = &sites[thread->site];
        int64_t index = ++followed;
        site->gap = site->last_index ? index - site->last_index : 0;
        site->last_index = index;
        return queue_is_deep || gate_is_on ? now_ns() : 0;
    }
    if (launches_are_followed && !thread->launches) thread->only_waits = true;
    thread->syncs += kind == SYNC;
    int64_t now = now_ns();
    if (now - thread->copy_ended > LONGEST_FREE_CALL / 4) thread->copy_ns = 0;
    if (kind == SYNC) atomic_store_explicit(&thread->waiting_since, now, memory_order_relaxed);
    return now;
}

void call_end(Thread *thread, CallKind kind, int64_t began) {
    if (!began) return;
    int64_t took = now_ns() - began, blocked = took;
    if (is_launch(kind)) {
        blocked = queue_is_deep ? max64(0, took - LONGEST_FREE_LAUNCH) : 0;
    } else if (kind == ASYNC_COPY && took < LONGEST_FREE_CALL) {
        /* A short copy is a launch, unless a sync follows at once: then the pair is one blocking read. */
        thread->copy_ns = took;
        thread->copy_ended = began + took;
        return;
    } else {
        blocked += thread->copy_ns;
        thread->copy_ns = 0;
        thread->waited_long += max64(0, took - LONGEST_FREE_CALL);
    }
    atomic_store_explicit(&thread->waiting_since, 0, memory_order_relaxed);
    thread->waited += blocked;
}

int64_t oldest_launch_in_progress(void) {
    int64_t oldest = INT64_MAX;
    for (int i = 1; i < THREADS; i++) {
        int64_t since = threads[i].launching_since;
        if (since) oldest = min64(oldest, since);
    }
    return oldest;
}

/* A call that was under way at a detach never reports its end, unless through a hook. */
void forget_calls_in_progress(void) {
    for (Thread *thread = threads + 1; thread < threads + THREADS; thread++) {
        thread->launching_since = 0;
        if (!thread->in_hook) thread->waiting_since = 0;
    }
}

void site_was_recorded(uint16_t site) { sites[site].recorded = true; }

Progress launch_progress(void) {
    Progress progress = {.time = now_ns()};
    for (const Site *site = sites; site < sites + SITES; site++) {
        progress.done += site->launches;
        if (!site->recorded) progress.unseen += site->launches;
    }
    return progress;
}

/* A new reader needs every count, and not only those that change. */
void report_counts_afresh(void) {
    for (Site *site = sites; site < sites + SITES; site++) site->reported = 0;
}

static void emit_to_seekers(Record record) { seeking ? emit(record) : emit_to(TO_SPOOL, record); }

/* The launch counts, and the wait of whichever launching thread waited most since the last tick. */
void emit_tick(void) {
    static int64_t waited;
    int64_t now = now_ns(), most = 0;
    for (uint16_t site = 1; site < SITES; site++) {
        int64_t launches = sites[site].launches;
        if (launches == sites[site].reported) continue;
        sites[site].reported = launches;
        emit_to_seekers((Record){.type = COUNT, .site = site, .value = launches});
    }
    static int64_t times_sent;
    for (times_sent = max64(times_sent, times_noted - LAUNCH_TIMES / 2); times_sent < times_noted; times_sent++) {
        typeof(&launch_times[0]) noted = &launch_times[times_sent % LAUNCH_TIMES];
        int64_t time = atomic_exchange(&noted->time, 0);
        if (!time) break;
        emit_to_seekers((Record){.type = LAUNCH_TIME, .site = noted->site, .time = time, .value = noted->ordinal});
    }
    for (Thread *thread = threads + 1; thread < threads + THREADS; thread++) {
        int64_t total = thread->waited, since = thread->waiting_since;
        if (since) total += now - since;
        if (!thread->only_waits) most = max64(most, total - thread->reported);
        thread->reported = max64(total, thread->reported);
        emit_phases(thread, now);
    }
    emit_to_seekers((Record){.type = TICK, .time = now, .value = waited += most});
}
