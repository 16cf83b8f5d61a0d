/* When to record. The CUDA sampler links this, and sources written in Python call it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define US INT64_C(1000)
#define MS INT64_C(1000000)

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }

/* Steps or launches so far, and how many of those were of kernels that no window has seen. */
typedef struct {
    int64_t time, done, unseen;
} Progress;

typedef struct {
    double share; /* of the run's time that windows may cost */
    int64_t tolerated_debt, started, last_charge, closed;
    int64_t credit, debt, window_cost, spent, early_from, early_gap, period_ns;
    bool is_open;
    Progress at_open, period;
    double window_rate, usual_rate;
    int changed_periods, change;
} Policy;

EXPORT int policy_size(void);
EXPORT void policy_begin(Policy *policy, int64_t now, double budget, int64_t tolerated_debt);
EXPORT void policy_charge(Policy *policy, int64_t now, int64_t stall_ns, int64_t recording_ns, int64_t marks);
EXPORT bool policy_should_open(Policy *policy, Progress now);
EXPORT void policy_opened(Policy *policy, Progress now, int64_t uncharged_ns);
EXPORT bool policy_should_close(const Policy *policy, bool holds_enough);
EXPORT void policy_closed(Policy *policy, Progress now);
void policy_skipped(Policy *policy, int64_t now);
