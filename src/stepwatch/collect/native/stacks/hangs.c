/* Takes every thread's stack twice a second, and prints them if Python is in no state to. */
#include "stacks.h"

#include <stdio.h>
#include <unistd.h>

#define ROLL_CALL_EVERY (500 * MS)
#define WAS_STOPPED (2000 * MS)

static _Atomic int64_t progressed, deadline;

/* A watched loop has ended a step. If this is not called again in `patience` ns, that is a hang. */
EXPORT void sw_progress(int64_t patience) {
    progressed = now_ns();
    deadline = patience ? progressed + patience : 0;
    emit((Record){.type = PROGRESS, .time = progressed, .value = 1});
}

/* Python is awake, and so can report a hang itself. With 0, it has. */
EXPORT void sw_postpone(int64_t ns) { deadline = ns && deadline ? max64(deadline, now_ns() + ns) : 0; }

EXPORT void sw_loop_ended(void) {
    deadline = 0;
    emit((Record){.type = PROGRESS, .time = now_ns()});
}

static void print_stack(const PythonThread *thread, uint32_t node) {
    dprintf(STDERR_FILENO, "  thread %d%s:\n", thread->id, thread->holds_gil ? ", which holds the GIL" : "");
    for (unsigned file, function, line; node && sscanf(text_of(node), "%u %u %u %u", &node, &line, &file, &function) == 4;)
        dprintf(STDERR_FILENO, "    %s:%u %s\n", text_of(file), line, text_of(function));
}

void roll_call(int64_t now, uint8_t (*flags_of)(const PythonThread *)) {
    static int64_t last;
    if (now - last < ROLL_CALL_EVERY) return;
    int64_t due = deadline;
    if (due && now - last > WAS_STOPPED) atomic_compare_exchange_strong(&deadline, &due, due + now - last), due = 0;
    bool prints = due && now > due && atomic_compare_exchange_strong(&deadline, &due, 0);
    if (prints) dprintf(STDERR_FILENO, "stepwatch: no step has ended for %.1f s, and the program goes on. Innermost first:\n", (now - progressed) / 1e9);
    last = now;
    PythonThread thread = {.next = first_thread()};
    for (int i = 0; i < MOST_THREADS && thread.next && read_thread(thread.next, &thread); i++) {
        PythonThread called = thread;
        uint32_t stack = thread.id > 0 ? stack_of(&called) : 0;
        if (stack) emit((Record){.type = ROLL_CALL, .flags = flags_of(&called), .lane = thread.id, .stack = stack, .time = now});
        if (stack && prints) print_stack(&called, stack);
    }
}
