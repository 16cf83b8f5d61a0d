/* Notices, between windows, that the loop is no longer the one that the last window saw. */
#include "sampler.h"

#define PERIOD (80 * MS)

static struct {
    Progress last;
    double usual_rate;
    int changed_periods;
} seen;

void watch_for_change(void) { seen = (typeof(seen)){0}; }

/* Other kernels are a change at once. Another pace must last for two periods. */
bool loop_has_changed(Progress now) {
    if (now.time - seen.last.time < PERIOD) return seen.changed_periods >= 2;
    int64_t done = now.done - seen.last.done;
    if (seen.last.time && done > 0) {
        double rate = (double)done / (now.time - seen.last.time);
        if (!seen.usual_rate) seen.usual_rate = rate;
        bool other_pace = rate > 2 * seen.usual_rate || 2 * rate < seen.usual_rate;
        seen.changed_periods = other_pace ? seen.changed_periods + 1 : 0;
        if (2 * (now.unseen - seen.last.unseen) > done) seen.changed_periods = 2;
    }
    seen.last = now;
    return seen.changed_periods >= 2;
}
