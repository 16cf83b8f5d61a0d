/* Labels launches with PyTorch's operators, which it reports as NVTX ranges during a pass.
 *
 * A pass costs about 25 µs a launch, so there is one, of one step, and another only when most of
 * the GPU's time goes to kernels that none has seen. collect/host/torch_labels.py turns it on and
 * off: at the ends of steps where it is told of them, and otherwise when it is asked from here.
 */
#include "sampler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEPTH = 128, SEQUENCES = 1 << 16, LONGEST_LABEL = 400, KERNELS = 1 << 14 };
enum { MOST_PASSES = 6, FEWEST_LAUNCHES = 24, MOST_LAUNCHES = 40000 };
#define LONGEST_IDLE_PASS (1000 * MS)
#define BETWEEN_PASSES (300 * MS)

typedef struct Operators {
    struct {
        char label[LONGEST_LABEL];
        uint32_t text;
        bool is_own; /* the program's range, and no operator */
    } open[DEPTH];
    int depth, backward_depth;
    uint32_t forward_stack; /* of the operator whose gradient is being worked out */
} Operators;

EXPORT Labels sw_labels = {.is_wanted = true};
static _Atomic uint32_t forward_stacks[SEQUENCES];
static _Atomic int64_t launches, activities, enough_launches, labelled_ns, unlabelled_ns;
static bool was_labelled[KERNELS];
static _Atomic int64_t switched;
static atomic_bool has_just_ended;

static void ask_python(void) {
    int (*add_pending_call)(int (*)(void *), void *) = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    int (*switch_over)(void *) = sw_labels.switch_over;
    if (add_pending_call && switch_over && !atomic_exchange(&sw_labels.is_asked, true))
        sw_labels.is_asked = !add_pending_call(switch_over, sw_labels.is_on || sw_labels.is_muted ? NULL : &sw_labels);
}

static uint32_t python_stack(bool with_modules) { return host ? host->stack_here(with_modules) : 0; }

/* From "aten::mm, seq = 7, op_id = 5, sizes = [[2, 3], [3, 4]], input_op_ids = [...]". */
static void keep_name_and_sizes(const char *range, char *label) {
    const char *sequence = strstr(range, ", seq = "), *id = strstr(range, ", op_id = "), *sizes = strstr(id, "sizes = ");
    const char *after = sizes ? strstr(sizes, ", input_op_ids") : NULL;
    int length = !sizes ? 0 : (after ? after - sizes : (int)strlen(sizes)) - (int)strlen("sizes = ");
    snprintf(label, LONGEST_LABEL, "%.*s\t%.*s", (int)min64((sequence ?: id) - range, LONGEST_LABEL / 2), range,
             length < LONGEST_LABEL / 2 - 1 ? length : 0, sizes ? sizes + strlen("sizes = ") : "");
}

/* False for a range of the program's own. A gradient's range has its forward operator's number. */
bool operator_pushed(Thread *thread, const char *range) {
    bool is_operator = range && sw_labels.passes && strstr(range, ", op_id = ");
    if (is_operator && !thread->operators) thread->operators = calloc(1, sizeof(Operators));
    Operators *own = thread->operators;
    if (!own || (!is_operator && !own->depth)) return false;
    if (own->depth++ >= DEPTH) return true;
    typeof(&own->open[0]) top = &own->open[own->depth - 1];
    if ((top->is_own = !is_operator)) return false;
    top->text = 0;
    keep_name_and_sizes(range, top->label);
    const char *sequence = strstr(range, ", seq = ");
    _Atomic uint32_t *stack = sequence ? &forward_stacks[strtoull(sequence + strlen(", seq = "), NULL, 10) % SEQUENCES] : NULL;
    if (!own->backward_depth && !strncmp(range, "autograd::engine::evaluate_function", 35))
        own->backward_depth = own->depth;
    else if (stack && own->backward_depth == own->depth - 1 && own->backward_depth && strncmp(range, "aten::", 6))
        own->forward_stack = *stack ?: own->forward_stack;
    else if (stack && !own->backward_depth)
        *stack = python_stack(true);
    return true;
}

bool operator_popped(Thread *thread) {
    Operators *own = thread->operators;
    if (!own || !own->depth) return false;
    if (own->depth == own->backward_depth) own->backward_depth = 0;
    return --own->depth >= DEPTH || !own->open[own->depth].is_own;
}

EXPORT bool sw_in_an_operator(void) {
    const Operators *own = this_thread()->operators;
    return own && own->depth;
}

void forget_operators(Thread *thread) {
    free(thread->operators);
    thread->operators = NULL;
}

Origin origin_of_launch(Thread *thread) {
    Operators *own = thread->operators;
    if (!sw_labels.is_on) return (Origin){.stack = python_stack(false)};
    if (++launches == enough_launches) ask_python();
    int at = own ? min64(own->depth, DEPTH) - 1 : -1;
    while (at >= 0 && own->open[at].is_own) at--;
    if (at < 0) return (Origin){python_stack(true), intern("\t"), 0};
    uint8_t flags = (own->backward_depth ? BACKWARD : 0) | (own->open[at].text ? 0 : BEGINS_OPERATOR);
    if (!own->open[at].text) own->open[at].text = intern(own->open[at].label);
    return (Origin){own->backward_depth ? own->forward_stack : python_stack(true), own->open[at].text, flags};
}

void operators_saw(const Record *span, bool is_kernel, bool is_chosen_by_shape) {
    bool *seen = &was_labelled[span->text % KERNELS];
    activities++;
    *seen |= span->operator != 0;
    if (!is_kernel) return; /* set-up copies a model long before the loop */
    *(*seen || (is_chosen_by_shape && sw_labels.passes) ? &labelled_ns : &unlabelled_ns) += span->end - span->start;
}

/* Python calls this on the loop's thread, as a pass begins and as it ends. */
EXPORT void sw_switch_labels(bool on, bool at_a_step) {
    enough_launches = at_a_step ? MOST_LAUNCHES : min64(MOST_LAUNCHES, max64(FEWEST_LAUNCHES, 3 * longest_recurrence + 1));
    launches = activities = labelled_ns = unlabelled_ns = 0;
    switched = now_ns();
    sw_labels.passes += on;
    has_just_ended = !on;
    sw_labels.is_on = on;
    sw_labels.is_wanted = false;
}

LabelState labels_turn(int64_t now, bool has_steps) {
    bool is_over = launches >= enough_launches || activities >= MOST_LAUNCHES || sw_state != ATTACHED ||
                   (enough_launches < MOST_LAUNCHES && now - switched > LONGEST_IDLE_PASS);
    if ((sw_labels.is_on && is_over) || sw_labels.is_muted) ask_python();
    if (sw_state != ATTACHED) return NOT_LABELLING;
    if (sw_labels.is_on) return LABELLING;
    if (atomic_exchange(&has_just_ended, false)) return JUST_LABELLED;
    if (!sw_labels.switch_over || paced || sw_labels.passes >= MOST_PASSES) return NOT_LABELLING;
    bool repeats = window.activities >= max64(FEWEST_LAUNCHES, max64(4 * longest_recurrence, 2 * window.last_novelty));
    if (repeats && unlabelled_ns > labelled_ns && now - switched > BETWEEN_PASSES) {
        sw_labels.is_wanted = true;
        if (!has_steps) ask_python();
    }
    if (labelled_ns + unlabelled_ns > BETWEEN_PASSES) { /* the recent work decides */
        labelled_ns /= 2;
        unlabelled_ns /= 2;
    }
    return NOT_LABELLING;
}
