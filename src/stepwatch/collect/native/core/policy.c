/* A window stays open while the budget pays for it. The next opens when the budget has saved
 * what the last one cost, or sooner if the loop is no longer the one that it saw. */
#include "policy.h"

#define WINDOWS_SHARE 0.3 /* of the budget; the rest is for marking steps and adding records up */
#define LEAST_SHARE 0.33  /* of that, which they keep however much the marks cost */
#define MARK_COST 120
#define HOPELESS_DEBT (2000 * MS)
#define SHORTEST_PERIOD (80 * MS)
#define LONGEST_PERIOD (500 * MS)
#define EARLY_ALLOWANCE (30 * MS)

enum { UNCHANGED, OTHER_PACE, OTHER_KERNELS, PERIODS_OF_A_CHANGE = 3 };

int policy_size(void) { return sizeof(Policy); }

void policy_begin(Policy *policy, int64_t now, double budget, int64_t tolerated_debt) {
    *policy = (Policy){WINDOWS_SHARE * budget, tolerated_debt, now, now, .closed = now};
}

void policy_charge(Policy *policy, int64_t now, int64_t stall_ns, int64_t recording_ns, int64_t marks) {
    int64_t full = policy->share * (now - policy->last_charge), cost = stall_ns + recording_ns;
    int64_t earned = min64(full, max64(LEAST_SHARE * full, 2 * full - MARK_COST * marks));
    int64_t most = policy->is_open ? max64(policy->credit, 0) : policy->window_cost;
    policy->last_charge = now;
    policy->credit = min64(policy->credit + earned, most) - cost;
    policy->debt = max64(0, policy->debt + recording_ns - earned);
    policy->window_cost += cost;
    policy->spent += cost;
}

static double rate(Progress from, Progress to) { return (double)(to.done - from.done) / max64(1, to.time - from.time); }

/* Other kernels are a change at once. Another pace must outlast a stall, whose two ends are slow. */
static void look_for_change(Policy *policy, Progress now) {
    Progress before = policy->period;
    if (before.time && (now.time - before.time < policy->period_ns || now.done <= before.done)) return;
    policy->period = now;
    if (!before.time) return;
    double pace = rate(before, now);
    /* Recording slows a loop, so the usual pace is the one just after, unless that is slower. */
    if (!policy->usual_rate) policy->usual_rate = pace > policy->window_rate ? pace : policy->window_rate;
    bool other_pace = pace > 2 * policy->usual_rate || 2 * pace < policy->usual_rate;
    policy->changed_periods = other_pace ? policy->changed_periods + 1 : 0;
    policy->change = 2 * (now.unseen - before.unseen) > now.done - before.done ? OTHER_KERNELS
                     : policy->changed_periods >= PERIODS_OF_A_CHANGE          ? OTHER_PACE
                                                                               : UNCHANGED;
}

bool policy_should_open(Policy *policy, Progress progress) {
    int64_t now = policy->last_charge;
    /* Each attach leaks a little inside CUPTI, so windows grow rarer as the run goes on. */
    if (policy->credit >= policy->window_cost && now - policy->closed >= (now - policy->started) / 30) return true;
    look_for_change(policy, progress);
    /* What a window at another pace would add is worth no more than the budget. */
    bool is_affordable = policy->spent < 2 * policy->share * (now - policy->started) + EARLY_ALLOWANCE;
    bool is_wanted = policy->change == OTHER_KERNELS || (policy->change == OTHER_PACE && is_affordable);
    if (!is_wanted || now < policy->early_from) return false;
    policy->early_gap = 2 * policy->early_gap + 100 * MS;
    policy->early_from = now + policy->early_gap;
    return true;
}

/* `uncharged_ns` is what the next window will cost beyond what this one is charged. */
void policy_opened(Policy *policy, Progress now, int64_t uncharged_ns) {
    policy->is_open = true;
    policy->at_open = now;
    policy->debt = 0;
    policy->window_cost = uncharged_ns;
}

bool policy_should_close(const Policy *policy, bool holds_enough) {
    return policy->debt > (holds_enough ? policy->tolerated_debt : HOPELESS_DEBT);
}

void policy_closed(Policy *policy, Progress now) {
    policy->is_open = false;
    policy->closed = policy->last_charge;
    policy->window_rate = rate(policy->at_open, now);
    policy->period = (Progress){0};
    policy->period_ns = min64(max64(SHORTEST_PERIOD, (now.time - policy->at_open.time) / 4), LONGEST_PERIOD);
    policy->usual_rate = policy->changed_periods = policy->change = 0;
}

/* A window could not be opened. The next try waits as long again as the run has lasted. */
void policy_skipped(Policy *policy, int64_t now) {
    policy->closed = now;
    policy->credit = -policy->share * (now - policy->started);
    policy->early_from = now + (now - policy->started);
}
