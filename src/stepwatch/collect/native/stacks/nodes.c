/* Turns frames into nodes: a file, a line and a function, under the node that called them. */
#include "stacks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { OBJECT_TYPE = 8, OBJECT_SIZE = 16, TYPE_NAME = 24, TYPE_DEALLOC = 48, BYTES_TEXT = 32, TEXT_STATE = 32 };
enum { CODE_FLAGS = 48, CODE_FILE = 112, CODE_NAME = 120, CODE_LINES = 136, GENERATOR_FLAGS = 0x20 | 0x200 };
enum { COMPACT = 0x20, ASCII = 0x40, LONGEST_TEXT = 1024 };
enum { CACHED = 1 << 15, GENERATIONS = 1 << 14, ROOTS = 64 };
enum { IS_GENERATOR = 1, IS_MODULE = 2 }; /* as in recording/stacks.py */

/* What a compiler does inside is of no interest, and would fill the table. */
static const char *COMPILERS[] = {
    "/torch/_dynamo/convert_frame.py", "/torch/_inductor/runtime/benchmarking.py", "/triton/compiler/compiler.py",
    "/triton/testing.py",              "/jax/_src/interpreters/partial_eval.py",   "/jax/_src/interpreters/mlir.py",
    "/jax/_src/compiler.py",           "/numba/core/compiler.py",
};

static struct {
    Word code, instruction;
    uint32_t parent, generation;
    Node node;
} cache[CACHED];
static _Atomic uint32_t generations[GENERATIONS];
_Atomic uint32_t codes_freed;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Word code_type, text_type, bytes_type;
static void (*free_code)(void *);
EXPORT Word sw_root_modules[ROOTS][2]; /* the address of each, and of its class */

#define FIELD(type, bytes, at) ({ type value; memcpy(&value, (bytes) + (at), sizeof value); value; })

/* The kernel checks the address, so memory that has been freed gives an error and no fault. */
bool copy_from(Word address, void *to, size_t size) {
    return process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

void nodes_lock(void) { pthread_mutex_lock(&lock); }
void nodes_unlock(void) { pthread_mutex_unlock(&lock); }

static _Atomic uint32_t *generation_of(Word code) { return &generations[(code * GOLDEN >> 40) % GENERATIONS]; }

/* The next code object is likely to get this one's address, and must not get its name. */
static void on_code_freed(void *code) {
    ++*generation_of((Word)code);
    codes_freed++;
    free_code(code);
}

bool nodes_begin(void) {
    code_type = (Word)dlsym(RTLD_DEFAULT, "PyCode_Type");
    text_type = (Word)dlsym(RTLD_DEFAULT, "PyUnicode_Type");
    bytes_type = (Word)dlsym(RTLD_DEFAULT, "PyBytes_Type");
    if (!code_type || !text_type || !bytes_type) return false;
    void (**slot)(void *) = (void *)(code_type + TYPE_DEALLOC);
    if (!free_code) free_code = *slot, *slot = on_code_freed;
    return true;
}

static char *put_utf8(char *out, uint32_t c) {
    int more = (c > 0x7f) + (c > 0x7ff) + (c > 0xffff);
    *out++ = more ? (0xff80 >> more) | c >> 6 * more : c < ' ' ? '?' : c;
    while (more--) *out++ = 0x80 | (c >> 6 * more & 0x3f);
    return out;
}

static bool read_text(Word object, char text[static 4 * LONGEST_TEXT + 1]) {
    uint8_t head[TEXT_STATE + 4], units[4 * LONGEST_TEXT];
    if (!copy_from(object, head, sizeof head)) return false;
    uint32_t state = FIELD(uint32_t, head, TEXT_STATE), width = state >> 2 & 7;
    if (FIELD(Word, head, OBJECT_TYPE) != text_type) return strcpy(text, "?"); /* a subclass of str */
    size_t length = min64(FIELD(int64_t, head, OBJECT_SIZE), LONGEST_TEXT);
    if (!(state & COMPACT) || width > 4 || length > LONGEST_TEXT ||
        !copy_from(object + (state & ASCII ? layout.ascii_text : layout.compact_text), units, length * width))
        return false;
    for (size_t i = 0; i < length; i++) {
        uint32_t c = 0;
        memcpy(&c, units + i * width, width);
        text = put_utf8(text, c);
    }
    *text = 0;
    return true;
}

/* The table's format is in CPython's InternalDocs/code_objects.md. */
static bool read_line(Word table, int64_t unit, int *line) {
    enum { ONE_LINE = 10, NO_COLUMNS = 13, LONG_FORM = 14, NO_PLACE = 15 };
    static uint8_t bytes[1 << 20];
    if (!copy_from(table, bytes, BYTES_TEXT) || FIELD(Word, bytes, OBJECT_TYPE) != bytes_type) return false;
    size_t size = min64(FIELD(int64_t, bytes, OBJECT_SIZE), sizeof bytes), at = 0;
    if (size > sizeof bytes || !copy_from(table + BYTES_TEXT, bytes, size)) return false;
    while (unit >= 0 && at < size) {
        int form = bytes[at] >> 3 & 15;
        unit -= (bytes[at++] & 7) + 1;
        if (form == NO_COLUMNS || form == LONG_FORM) {
            uint32_t change = 0;
            for (int shift = 0; at < size && shift < 32; shift += 6) {
                change |= (uint32_t)(bytes[at] & 63) << shift;
                if (!(bytes[at++] & 64)) break;
            }
            *line += change & 1 ? -(int)(change >> 1) : (int)(change >> 1);
        } else if (form >= ONE_LINE && form != NO_PLACE) {
            *line += form - ONE_LINE;
        }
        while (at < size && !(bytes[at] & 128)) at++;
    }
    return true;
}

static uint32_t add_node(uint32_t parent, int64_t line, const char *file, const char *function, int flags) {
    static bool was_full;
    char text[80];
    uint32_t file_id = intern(file), function_id = intern(function);
    snprintf(text, sizeof text, "\n%u %lld %u %u %d", parent, (long long)line, file_id, function_id, flags);
    uint32_t id = file_id && function_id ? intern(text) : 0;
    if (!id && !was_full) was_full = true, emit((Record){.type = DROPPED, .value = 1});
    return id;
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

static uint8_t traits_of(const char *file, const char *function) {
    /* From 3.13 on, a frame of no file stands between a class and its __init__. */
    if (!strcmp(file, "__init__") || !strncmp(file, "<frozen importlib.", 18)) return HIDDEN;
    for (size_t i = 0; i < COUNT_OF(COMPILERS); i++)
        if (ends_with(file, COMPILERS[i])) return OPAQUE | COMPILES;
    if (ends_with(file, "/torch/_inductor/compile_fx.py") && strstr(function, "compile")) return OPAQUE | COMPILES;
    return !strcmp(function, "_wrapped_call_impl") && ends_with(file, "/nn/modules/module.py") ? CALLS_MODULE : 0;
}

static bool read_node(uint32_t parent, Frame frame, Node *node) {
    static char file[4 * LONGEST_TEXT + 1], function[4 * LONGEST_TEXT + 1];
    uint8_t code[CODE_LINES + 8], opcode = 0;
    if (!copy_from(frame.code, code, sizeof code) || FIELD(Word, code, OBJECT_TYPE) != code_type || !FIELD(uint32_t, code, 0))
        return false;
    int64_t unit = (int64_t)(frame.instruction - frame.code - layout.code_units) / 2;
    int line = FIELD(int, code, layout.code_first_line);
    if (unit < -1 || unit >= FIELD(int64_t, code, OBJECT_SIZE) || (unit >= 0 && !copy_from(frame.instruction, &opcode, 1)) ||
        !read_text(FIELD(Word, code, CODE_FILE), file) || !read_text(FIELD(Word, code, CODE_NAME), function) ||
        !read_line(FIELD(Word, code, CODE_LINES), unit, &line))
        return false;
    uint8_t traits = traits_of(file, function);
    uint32_t id = traits & HIDDEN ? parent : add_node(parent, line, file, function, FIELD(int, code, CODE_FLAGS) & GENERATOR_FLAGS ? IS_GENERATOR : 0);
    if (opcode == layout.return_opcodes[0] || opcode == layout.return_opcodes[1]) traits |= RETURNED;
    *node = id || traits & HIDDEN ? (Node){id, traits} : (Node){parent, traits | OPAQUE};
    return true;
}

/* False if that is no frame. The caller holds the lock. */
bool node_of(uint32_t parent, Frame frame, Node *node) {
    uint32_t generation = *generation_of(frame.code);
    typeof(&cache[0]) pair = &cache[(((frame.instruction + parent * GOLDEN) * GOLDEN >> 40) % CACHED) & ~1];
    for (int i = 0; i < 2; i++)
        if (pair[i].code == frame.code && pair[i].instruction == frame.instruction && pair[i].parent == parent &&
            pair[i].generation == generation && frame.code)
            return *node = pair[i].node, true;
    if (!read_node(parent, frame, node) || generation != *generation_of(frame.code)) return false;
    pair[1] = pair[0];
    pair[0] = (typeof(cache[0])){frame.code, frame.instruction, parent, generation, *node};
    return true;
}

/* A new reference to what is at this address if it is a live object of that class, and else to None.
 * The caller holds the GIL. Only live objects are in the collector's doubly linked lists. */
EXPORT void *sw_live_object(Word address, Word type) {
    struct {
        Word next, previous, references, type;
    } own, next;
    Word link = address - 2 * sizeof(Word);
    bool is_alive = copy_from(link, &own, sizeof own) && own.type == type && copy_from(own.next & ~(Word)3, &next, 2 * sizeof(Word)) &&
                    (next.previous & ~(Word)3) == link;
    void *object = is_alive ? (void *)address : dlsym(RTLD_DEFAULT, "_Py_NoneStruct");
    ((void (*)(void *))dlsym(RTLD_DEFAULT, "Py_IncRef"))(object);
    return object;
}

/* The calling thread is inside this torch.nn.Module, so it is alive. Its address stands for a line. */
uint32_t module_node(uint32_t parent, Word module, bool is_root) {
    Word type = *(Word *)(module + OBJECT_TYPE);
    for (int i = 0; is_root && i < ROOTS; i++) {
        is_root = sw_root_modules[i][0] && sw_root_modules[i][0] != module;
        if (!is_root) sw_root_modules[i][0] = module, sw_root_modules[i][1] = type;
    }
    return add_node(parent, module, "", *(const char **)(type + TYPE_NAME), IS_MODULE) ?: parent;
}
