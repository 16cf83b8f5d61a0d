/* Notices, between windows, that the loop is no longer the one that the last window saw. */
#include "sampler.h"

#define PERIOD (80 * MS)

static struct {
    Progress last;
    double window_rate, usual_rate;
    int changed_periods;
} seen;

void watch_for_change(Progress opened, Progress closed) {
    seen = (typeof(seen)){.window_rate = (double)(closed.done - opened.done) / max64(1, closed.time - opened.time)};
}

/* Other kernels are a change at once. Another pace must last for two periods. */
bool loop_has_changed(Progress now) {
    if (now.time - seen.last.time < PERIOD) return seen.changed_periods >= 2;
    int64_t done = now.done - seen.last.done;
    if (seen.last.time && done > 0) {
        double rate = (double)done / (now.time - seen.last.time);
        /* Recording slows a loop, so the usual pace is the one just after, unless that is slower. */
        if (!seen.usual_rate) seen.usual_rate = rate > seen.window_rate ? rate : seen.window_rate;
        bool other_pace = rate > 2 * seen.usual_rate || 2 * rate < seen.usual_rate;
        seen.changed_periods = other_pace ? seen.changed_periods + 1 : 0;
        if (2 * (now.unseen - seen.last.unseen) > done) seen.changed_periods = 2;
    }
    seen.last = now;
    return seen.changed_periods >= 2;
}
