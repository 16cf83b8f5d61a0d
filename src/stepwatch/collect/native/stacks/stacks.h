/* Reads CPython's frames without the GIL. docs/method.md explains why that is safe. */
#pragma once
#include "../stream/stream.h"
#include "host.h"

typedef uintptr_t Word;

/* Offsets in one version's structures. collect/host/layouts.py has them, in this order. */
typedef struct {
    int64_t thread_id, thread_status, thread_cframe, thread_frame, thread_chunk;
    int64_t frame_code, frame_previous, frame_instruction, frame_owner, frame_locals;
    int64_t code_first_line, code_units, ascii_text, compact_text;
    int64_t return_opcodes[2];
} Layout;

extern Layout layout;

/* nodes.c: a stack is a node of one tree, and a node is a text of the stream. */

typedef struct {
    Word code, instruction, first_local;
} Frame;

enum { RETURNED = 1, HIDDEN = 2, OPAQUE = 4, CALLS_MODULE = 8, COMPILES = 16 };
typedef struct {
    uint32_t id;
    uint8_t traits;
} Node;

extern _Atomic uint32_t codes_freed;
bool nodes_begin(void);
void nodes_lock(void);
void nodes_unlock(void);
bool node_of(uint32_t parent, Frame frame, Node *node);
uint32_t module_node(uint32_t parent, Word module, bool is_root);
bool copy_from(Word address, void *to, size_t size);

/* frames.c */

typedef struct {
    Word address, next, frame, chunk;
    int id;
    bool holds_gil, compiles;
} PythonThread;

bool frames_begin(void);
Word first_thread(void);
bool read_thread(Word address, PythonThread *thread);
uint32_t stack_of(PythonThread *thread);
uint32_t own_stack(bool with_modules);

/* hangs.c */

enum { MOST_THREADS = 4096 };
EXPORT void sw_postpone(int64_t ns);
void roll_call(int64_t now, uint8_t (*flags_of)(const PythonThread *));
