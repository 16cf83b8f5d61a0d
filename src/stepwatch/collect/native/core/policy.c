/* A window stays open while the budget pays for it. The next opens when the budget has saved
 * what the last one cost, or sooner if the loop is no longer the one that it saw. */
#include "policy.h"

#define WINDOWS_SHARE 0.3 /* of the budget; the rest is for marking steps and adding records up */
#define HOPELESS_DEBT (2000 * MS)
#define PERIOD (80 * MS)

int policy_size(void) { return sizeof(Policy); }

void policy_begin(Policy *policy, int64_t now, double budget, int64_t tolerated_debt) {
    *policy = (Policy){WINDOWS_SHARE * budget, tolerated_debt, now, now, .closed = now};
}

void policy_charge(Policy *policy, int64_t now, int64_t stall_ns, int64_t recording_ns) {
    int64_t earned = policy->share * (now - policy->last_charge), cost = stall_ns + recording_ns;
    int64_t most = policy->is_open ? max64(policy->credit, 0) : policy->window_cost;
    policy->last_charge = now;
    policy->credit = min64(policy->credit + earned, most) - cost;
    policy->debt = max64(0, policy->debt + recording_ns - earned);
    policy->window_cost += cost;
}

static double rate(Progress from, Progress to) { return (double)(to.done - from.done) / max64(1, to.time - from.time); }

/* Other kernels are a change at once. Another pace must last for two periods. */
static bool loop_has_changed(Policy *policy, Progress now) {
    Progress before = policy->period;
    if (before.time && (now.time - before.time < PERIOD || now.done <= before.done)) return policy->changed_periods >= 2;
    policy->period = now;
    if (!before.time) return false;
    double pace = rate(before, now);
    /* Recording slows a loop, so the usual pace is the one just after, unless that is slower. */
    if (!policy->usual_rate) policy->usual_rate = pace > policy->window_rate ? pace : policy->window_rate;
    bool other_pace = pace > 2 * policy->usual_rate || 2 * pace < policy->usual_rate;
    policy->changed_periods = other_pace ? policy->changed_periods + 1 : 0;
    if (2 * (now.unseen - before.unseen) > now.done - before.done) policy->changed_periods = 2;
    return policy->changed_periods >= 2;
}

bool policy_should_open(Policy *policy, Progress progress) {
    int64_t now = policy->last_charge;
    /* Each attach leaks a little inside CUPTI, so windows grow rarer as the run goes on. */
    if (policy->credit >= policy->window_cost && now - policy->closed >= (now - policy->started) / 30) return true;
    if (!loop_has_changed(policy, progress) || now < policy->early_from) return false;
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
    policy->usual_rate = policy->changed_periods = 0;
}

/* A window could not be opened. The next try waits as long again as the run has lasted. */
void policy_skipped(Policy *policy, int64_t now) {
    policy->closed = now;
    policy->credit = -policy->share * (now - policy->started);
    policy->early_from = now + (now - policy->started);
}
