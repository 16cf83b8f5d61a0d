/* NVTX calls this when NVTX_INJECTION64_PATH names the sampler. Each range is a phase, and the one
 * that STEPWATCH_STEP names is the step. A phase's time leaves out waits and the ranges inside it.
 */
#include "sampler.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { PHASES = 128, SLOTS = 4 * PHASES, DEPTH = 64, LONGEST_NAME = 120, MOST_VARIANTS = 8, STARTED = 1024 };
#define OWN_PHASE UINT64_MAX
enum { CALLBACKS = 1, CORE = 1, DOMAINS = 5, ASCII = 1, WIDE = 2, REGISTERED = 3 };

typedef struct {
    uint8_t other_fields[32];
    int32_t message_type;
    const void *message;
} Attributes;

typedef struct {
    uint64_t id; /* 0 if it was pushed */
    int64_t began;
    uint32_t text;
    uint8_t phase; /* 0 for none */
    bool is_step;
} Range;

typedef struct Ranges {
    Range open[DEPTH];
    int depth, too_deep;
    bool in_step;
    _Atomic uint8_t phase;
    _Atomic int64_t switched, ns[PHASES];
    int64_t seen_ended, in_phases, reported[PHASES];
} Ranges;

static struct {
    const char *name;
    uint32_t text;
    int variants;
} phases[PHASES];
/* A range that was started, and not pushed, may be ended by any thread. */
static struct {
    _Atomic uint64_t id;
    _Atomic int64_t step_began;
    atomic_bool has_ended;
} started[STARTED];
static _Atomic int64_t ended_elsewhere;
static _Atomic uint8_t slots[SLOTS];
static atomic_int phase_count = 1;
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;
static const char *_Atomic step_name;
static _Atomic uint32_t step_text;
static bool is_guessed;
static char own_domain, library_domain;
static atomic_bool was_too_deep;
_Atomic int64_t range_steps;
atomic_bool step_range_was_seen;

static _Atomic uint8_t *slot_of(const char *name) {
    uint32_t hash = 2166136261u;
    for (const char *c = name; *c; c++) hash = (hash ^ (uint8_t)*c) * 16777619u;
    while (slots[hash %= SLOTS] && strcmp(phases[slots[hash]].name, name)) hash++;
    return &slots[hash];
}

static uint8_t add_phase(const char *name) {
    _Atomic uint8_t *slot = slot_of(name);
    if (*slot || phase_count == PHASES || !(phases[phase_count].name = strdup(name))) return *slot;
    phases[phase_count].text = intern(name);
    if (phase_count == PHASES - 1) note("there are over %d names of NVTX ranges, and later ones are no phases", PHASES - 2);
    return *slot = phase_count++;
}

/* Past a few variants, "iteration 12" is "iteration #", or a loop would make a phase each step. */
static uint8_t phase_of(const char *name) {
    uint8_t phase = *slot_of(name);
    if (phase) return phase;
    char stem[LONGEST_NAME + 1], *end = stem;
    for (const char *c = name; *c && end < stem + LONGEST_NAME; c++)
        if (!isdigit((uint8_t)*c)) *end++ = *c;
        else if (!isdigit((uint8_t)c[1])) *end++ = '#';
    *end = 0;
    if ((phase = *slot_of(stem)) && phases[phase].variants >= MOST_VARIANTS) return phase;
    if (phase_count == PHASES) return phase;
    pthread_mutex_lock(&naming);
    phase = add_phase(stem);
    if (phase && strcmp(stem, name) && strlen(name) <= LONGEST_NAME) phases[phase].variants++, phase = add_phase(name);
    pthread_mutex_unlock(&naming);
    return phase;
}

/* The name itself, or with a number after it. */
static bool is_called(const char *name, const char *step) {
    size_t length = step ? strlen(step) : 0;
    if (!length || strncmp(name, step, length)) return false;
    const char *rest = name + length;
    if (isdigit((uint8_t)name[length - 1]) && isdigit((uint8_t)*rest)) return false;
    return !*rest || (strpbrk(rest, "0123456789") && !rest[strspn(rest, "0123456789 _-#:=/[](),.")]);
}

/* With no name given, the first that is a usual one for a step. It stays a phase as well. */
static bool is_step(const char *name) {
    static const char *USUAL[] = {"step", "Step", "iteration", "Iteration", "iter", "train_step", "training_step", "timestep", "time_step", "frame", "Frame"};
    for (size_t i = 0; !step_name && i < COUNT_OF(USUAL); i++)
        if ((is_guessed = is_called(name, USUAL[i]))) step_name = USUAL[i];
    return is_called(name, step_name);
}

static Ranges *ranges_of(Thread *thread) {
    if (!thread->ranges) thread->ranges = calloc(1, sizeof(Ranges));
    return thread->ranges;
}

static void switch_phase(Thread *thread, int64_t now) {
    Ranges *ranges = thread->ranges;
    int64_t active = now - thread->waited, spent = active - ranges->switched;
    uint8_t phase = ranges->phase;
    const Range *inner = ranges->depth ? &ranges->open[ranges->depth - 1] : &(Range){0};
    atomic_store_explicit(&ranges->switched, active, memory_order_release);
    atomic_store_explicit(&ranges->ns[phase], ranges->ns[phase] + spent, memory_order_release);
    atomic_store_explicit(&ranges->phase, inner->phase, memory_order_release);
    ranges->in_phases += phase ? spent : 0;
    thread->context = inner->text;
}

void forget_open_ranges(Thread *thread) {
    Ranges *ranges = thread->ranges;
    if (ranges) ranges->depth = ranges->too_deep = ranges->in_step = ranges->phase = thread->context = 0;
}

static Range take_out(Ranges *ranges, int at) {
    Range range = ranges->open[at];
    memmove(ranges->open + at, ranges->open + at + 1, (--ranges->depth - at) * sizeof range);
    ranges->in_step &= !range.is_step;
    return range;
}

/* Those that another thread has ended and, if there is no room, the oldest that one might. */
static void drop_ended(Ranges *ranges) {
    bool is_full = ranges->depth == DEPTH;
    if (ranges->seen_ended == ended_elsewhere && !is_full) return;
    ranges->seen_ended = ended_elsewhere;
    for (int at = 0; at < ranges->depth; at++) {
        uint64_t id = ranges->open[at].id;
        if (!id || id == OWN_PHASE) continue;
        if (is_full || (started[id % STARTED].id == id && started[id % STARTED].has_ended)) take_out(ranges, at--), is_full = false;
    }
}

static void end_step(const Thread *thread, int64_t began, int64_t now) {
    range_steps++;
    emit_to(TO_SPOOL, (Record){.type = STEP, .text = step_text, .thread = thread->index, .start = began, .time = now});
}

static int end_elsewhere(const Thread *thread, uint64_t id) {
    if (!id || started[id % STARTED].id != id) return -1;
    started[id % STARTED].has_ended = true;
    ended_elsewhere++;
    if (started[id % STARTED].step_began) end_step(thread, started[id % STARTED].step_began, now_ns());
    return 0;
}

static int open_range(const char *name, uint64_t id) {
    Thread *thread = this_thread();
    if (!id && !forked && operator_pushed(thread, name)) return 0;
    Ranges *ranges = forked ? NULL : ranges_of(thread);
    if (!ranges) return 0;
    drop_ended(ranges);
    if (ranges->depth == DEPTH && !atomic_exchange(&was_too_deep, true))
        note("NVTX ranges nest over %d deep, and the inner ones are left out", DEPTH);
    if (ranges->depth == DEPTH) return DEPTH + (ranges->too_deep += !id);
    Range range = {.id = id};
    /* Inside a step, "step2" is a phase. */
    if (name && *name && is_step(name) && !(ranges->in_step && strcmp(name, step_name) && !id)) {
        range.phase = is_guessed ? phase_of(name) : 0;
        range.text = step_text ? step_text : (step_text = intern(step_name));
        range.is_step = !ranges->in_step || id; /* started ones may overlap */
        ranges->in_step = true;
        step_range_was_seen = !is_guessed;
    } else if (name && *name) {
        range.text = phases[range.phase = phase_of(name)].text;
    }
    range.began = now_ns();
    if (id && id != OWN_PHASE) {
        started[id % STARTED].has_ended = false;
        started[id % STARTED].step_began = range.is_step ? range.began : 0;
        started[id % STARTED].id = id;
    }
    ranges->open[ranges->depth++] = range;
    switch_phase(thread, range.began);
    return ranges->depth - 1;
}

static int close_range(uint64_t id) {
    Thread *thread = this_thread();
    if (!id && !forked && operator_popped(thread)) return 0;
    Ranges *ranges = forked ? NULL : ranges_of(thread);
    if (!ranges) return -1;
    if (ranges->seen_ended != ended_elsewhere) drop_ended(ranges);
    if (!id && ranges->too_deep) return DEPTH + ranges->too_deep--;
    int at = ranges->depth - 1;
    while (at >= 0 && ranges->open[at].id != id) at--;
    if (at < 0) return end_elsewhere(thread, id);
    Range range = take_out(ranges, at);
    int64_t now = now_ns();
    switch_phase(thread, now);
    if (range.is_step) {
        end_step(thread, range.began, now);
    } else if (range.phase && sw_state == ATTACHED && range.began >= window.opened) {
        emit((Record){.type = CALL, .kind = RANGE, .thread = thread->index, .text = range.text,
                      .context = thread->context, .time = range.began, .start = range.began, .end = now});
    }
    return at;
}

/* With the part of an open range that has passed. Any thread may ask. */
static int64_t phase_ns(const Thread *thread, int phase, int64_t now) {
    const Ranges *ranges = thread->ranges;
    int64_t total = ranges->ns[phase], since = thread->waiting_since;
    return total + (phase == ranges->phase ? max64(0, (since ? since : now) - thread->waited - ranges->switched) : 0);
}

void emit_phases(Thread *thread, int64_t now) {
    for (int phase = 1; thread->ranges && phase < phase_count; phase++) {
        int64_t total = phase_ns(thread, phase, now), *reported = &thread->ranges->reported[phase];
        if (total <= *reported) continue;
        *reported = total;
        emit_to(TO_SPOOL, (Record){.type = PHASE, .thread = thread->index, .text = phases[phase].text,
                                   .flags = thread->launches ? COUNTED : 0, .value = total});
    }
}

/* For a `watch` in the program. Its own phases are nameless ranges, so that the two kinds nest. */
EXPORT int64_t sw_nest(Thread *thread, int change) {
    if (change > 0) open_range(NULL, OWN_PHASE);
    if (change < 0) close_range(OWN_PHASE);
    return thread->ranges ? thread->ranges->in_phases : 0;
}

EXPORT const char *sw_phase_name(int phase) { return phase < phase_count ? phases[phase].name : NULL; }

EXPORT int sw_phase_times(const Thread *thread, int64_t *times) {
    int count = thread->ranges ? phase_count : 0;
    int64_t now = now_ns();
    for (int phase = 1; phase < count; phase++) times[phase] = phase_ns(thread, phase, now);
    return count;
}

static int open_wide(const wchar_t *wide, uint64_t id) {
    char name[LONGEST_NAME + 1] = "";
    for (int i = 0; wide && wide[i] && i < LONGEST_NAME; i++) name[i] = wide[i] < 128 ? wide[i] : '?';
    return open_range(name, id);
}

static int open_described(const Attributes *attributes, uint64_t id) {
    int type = attributes ? attributes->message_type : 0;
    if (type == WIDE) return open_wide(attributes->message, id);
    return open_range(type == ASCII || type == REGISTERED ? attributes->message : NULL, id);
}

static uint64_t new_id(void) {
    static _Atomic uint64_t ids;
    return ++ids;
}

static int push(const char *name) { return open_range(name, 0); }
static int push_wide(const wchar_t *name) { return open_wide(name, 0); }
static int push_described(const Attributes *attributes) { return open_described(attributes, 0); }
static int pop(void) { return close_range(0); }
static uint64_t start(const char *name) { uint64_t id = new_id(); return open_range(name, id), id; }
static uint64_t start_wide(const wchar_t *name) { uint64_t id = new_id(); return open_wide(name, id), id; }
static uint64_t start_described(const Attributes *attributes) { uint64_t id = new_id(); return open_described(attributes, id), id; }
static void end(uint64_t id) { if (id) close_range(id); }
static int push_in(const void *domain, const Attributes *attributes) { return domain == &library_domain ? 0 : push_described(attributes); }
static int pop_in(const void *domain) { return domain == &library_domain ? 0 : pop(); }
static uint64_t start_in(const void *domain, const Attributes *attributes) { return domain == &library_domain ? 0 : start_described(attributes); }
static void end_in(const void *domain, uint64_t id) { (void)domain, end(id); }
static const char *register_string(const void *domain, const char *text) { return domain == &library_domain || !text ? "" : strdup(text); }

/* A library's ranges are its own calls, and no phases of the program. */
static const void *create_domain(const char *name) {
    static const char *LIBRARIES[] = {"NCCL", "CCCL", "NVSHMEM", "TSL", "cuBLAS", "cuDNN", "cuFFT", "cuSPARSE", "cuSOLVER", "cuFile", "librmm"};
    for (size_t i = 0; name && i < COUNT_OF(LIBRARIES); i++)
        if (!strncasecmp(name, LIBRARIES[i], strlen(LIBRARIES[i]))) return &library_domain;
    return &own_domain;
}

EXPORT int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t)) {
    static const struct {
        int module;
        unsigned id;
        void *function;
    } HANDLERS[] = {
        {CORE, 4, start_described}, {CORE, 5, start},    {CORE, 6, start_wide},  {CORE, 7, end},
        {CORE, 8, push_described},  {CORE, 9, push},     {CORE, 10, push_wide},  {CORE, 11, pop},
        {DOMAINS, 2, start_in},     {DOMAINS, 3, end_in}, {DOMAINS, 4, push_in}, {DOMAINS, 5, pop_in},
        {DOMAINS, 10, register_string}, {DOMAINS, 12, create_domain},
    };
    const struct {
        size_t size;
        int (*functions_of)(int module, void ****table, unsigned *size);
    } *callbacks = get_table(CALLBACKS);
    if (!callbacks) return 0;
    const char *named = getenv("STEPWATCH_STEP");
    if (named && !step_name) step_name = strdup(named);
    for (size_t i = 0; i < COUNT_OF(HANDLERS); i++) {
        void ***table;
        unsigned size;
        if (callbacks->functions_of(HANDLERS[i].module, &table, &size) && HANDLERS[i].id < size && table[HANDLERS[i].id])
            *table[HANDLERS[i].id] = HANDLERS[i].function;
    }
    return 1;
}
