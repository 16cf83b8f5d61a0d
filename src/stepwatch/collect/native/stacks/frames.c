/* Walks a thread's frames: the calling thread's directly, and any other's from a copy. */
#include "stacks.h"

#include <dlfcn.h>
#include <string.h>

enum { THREAD_NEXT = 8, THREAD_BYTES = 320, FRAME_BYTES = 88, ACTIVE = 0x10 };
enum { OWNED_BY_GENERATOR = 1, OWNED_BY_C = 3 };
enum { KEPT_FRAMES = 192, DEEPEST = 20000, COPIED_BYTES = 16 << 10, ATTEMPTS = 8, REMEMBERED = 64 };

Layout layout;
static Word (*main_interpreter)(void), (*thread_head)(Word), (*this_thread)(void), (*gil_holder)(void);

/* Innermost first. Of a deep recursion, the two ends. */
typedef struct {
    Frame frames[KEPT_FRAMES];
    int count;
    bool has_yielded; /* so its outermost frame is a generator's that no longer has a caller */
} Stack;

typedef struct {
    Word from, size;
    uint8_t bytes[COPIED_BYTES];
} Copy;

#define FIELD(type, bytes, at) ({ type value; memcpy(&value, (const uint8_t *)(bytes) + (at), sizeof value); value; })

bool frames_begin(void) {
    main_interpreter = dlsym(RTLD_DEFAULT, "PyInterpreterState_Main");
    thread_head = dlsym(RTLD_DEFAULT, "PyInterpreterState_ThreadHead");
    this_thread = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    gil_holder = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet"); /* of any thread, in 3.11 only */
    return main_interpreter && thread_head && this_thread && (layout.thread_status || gil_holder);
}

Word first_thread(void) {
    Word interpreter = main_interpreter();
    return interpreter ? thread_head(interpreter) : 0;
}

bool read_thread(Word address, PythonThread *thread) {
    uint8_t state[THREAD_BYTES];
    if (!copy_from(address, state, layout.thread_chunk + sizeof(Word))) return false;
    *thread = (PythonThread){
        address, FIELD(Word, state, THREAD_NEXT), FIELD(Word, state, layout.thread_cframe ?: layout.thread_frame),
        FIELD(Word, state, layout.thread_chunk), FIELD(Word, state, layout.thread_id),
        layout.thread_status ? FIELD(uint32_t, state, layout.thread_status) & ACTIVE : gil_holder() == address, false};
    return true;
}

/* The address may be any number at all. */
static bool holds_frame(Word from, Word size, Word at) { return size >= FRAME_BYTES && at - from <= size - FRAME_BYTES; }

/* With no copy, the frames are the calling thread's own and cannot change. */
static bool walk(Word at, const Copy *copy, Stack *stack) {
    uint8_t own[FRAME_BYTES], owner = 0;
    int seen = 0;
    for (int depth = 0; at; depth++) {
        const uint8_t *frame = !copy ? (const uint8_t *)at : holds_frame(copy->from, copy->size, at) ? copy->bytes + (at - copy->from) : own;
        if (depth == DEEPEST || (frame == own && !copy_from(at, own, layout.frame_locals))) return false;
        at = FIELD(Word, frame, layout.frame_previous);
        if ((owner = frame[layout.frame_owner]) >= OWNED_BY_C) continue;
        if (seen == KEPT_FRAMES) {
            Frame *outer = stack->frames + KEPT_FRAMES / 2;
            memmove(outer, outer + KEPT_FRAMES / 4, KEPT_FRAMES / 4 * sizeof *outer);
            seen -= KEPT_FRAMES / 4;
        }
        /* From 3.14 on, the lowest bits of a reference are a tag. */
        stack->frames[seen++] = (Frame){FIELD(Word, frame, layout.frame_code) & ~(Word)3, FIELD(Word, frame, layout.frame_instruction),
                                        copy ? 0 : (Word)frame + layout.frame_locals};
    }
    stack->count = seen;
    stack->has_yielded = copy && owner == OWNED_BY_GENERATOR;
    return true;
}

/* Frames that had returned by the time that they were copied are left out. */
static bool resolve(const Stack *stack, bool is_own, bool with_modules, Node *found) {
    Node node = {0};
    bool is_sound = true, in_module = false;
    *found = node;
    nodes_lock();
    for (int i = stack->count - 1; i >= 0 && !(node.traits & OPAQUE); i--) {
        if (!(is_sound = node_of(node.id, stack->frames[i], &node))) break;
        Word module = with_modules && node.traits & CALLS_MODULE ? *(Word *)stack->frames[i].first_local & ~(Word)3 : 0;
        if (module) node.id = module_node(node.id, module, !in_module), in_module = true;
        if (is_own || !(node.traits & RETURNED)) *found = node;
    }
    nodes_unlock();
    return is_sound;
}

/* The newest frames lie side by side, so one copy has them all as they were at one moment. */
static bool copy_frames(const PythonThread *thread, Word *frame, Copy *copy) {
    *frame = thread->frame;
    if (layout.thread_cframe && !copy_from(thread->frame + layout.thread_frame, frame, sizeof *frame)) return false;
    copy->from = thread->chunk;
    copy->size = holds_frame(copy->from, COPIED_BYTES, *frame) ? *frame - copy->from + FRAME_BYTES : COPIED_BYTES;
    if (!*frame || !copy_from(copy->from, copy->bytes, copy->size)) copy->size = 0;
    return true;
}

/* Trying a quick generator again would give its time to what follows it. Its last stack stands in. */
uint32_t stack_of(PythonThread *thread) {
    static struct {
        Word code, thread;
        uint32_t freed;
        Node node;
    } latest[REMEMBERED];
    static Copy copy;
    static Stack stack;
    for (int attempt = 0, id = thread->id; attempt < ATTEMPTS; attempt++) {
        uint32_t freed = codes_freed;
        Node node;
        Word frame;
        if (!read_thread(thread->address, thread) || thread->id != id) break;
        if (!copy_frames(thread, &frame, &copy) || !walk(frame, &copy, &stack)) continue;
        Word code = stack.count ? stack.frames[0].code : 0;
        typeof(&latest[0]) last = &latest[((code + id) * GOLDEN >> 40) % REMEMBERED];
        if (!stack.has_yielded && resolve(&stack, false, false, &node) && freed == codes_freed)
            *last = (typeof(latest[0])){code, id, freed, node};
        else if (!stack.has_yielded || last->code != code || last->thread != (Word)id || last->freed != freed)
            continue;
        return thread->compiles = last->node.traits & COMPILES, last->node.id;
    }
    return 0;
}

uint32_t own_stack(bool with_modules) {
    Word thread = this_thread();
    if (!thread) return 0;
    Stack stack;
    Node node;
    Word frame = FIELD(Word, layout.thread_cframe ? FIELD(Word, thread, layout.thread_cframe) : thread, layout.thread_frame);
    return walk(frame, NULL, &stack) && resolve(&stack, true, with_modules, &node) ? node.id : 0;
}
