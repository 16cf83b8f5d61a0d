/* The record stream, which both samplers write. devices/wire.py describes each field. */
#pragma once
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "../core/policy.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define GOLDEN UINT64_C(0x9E3779B97F4A7C15)

static inline int64_t now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000 * MS + t.tv_nsec;
}
static inline void nap(int64_t ns) { nanosleep(&(struct timespec){0, ns}, NULL); }

enum { SPAN, COVERED, DROPPED, TICK, COUNT, COST, DEVICE, NOTE, RANK, END, UNCOUNTED, CALL, PHASE, STEP, LOG,
       LAUNCH_TIME, SAMPLE, MARK, MODULE, PROGRESS, ROLL_CALL, DEVICE_UUID, GAUGE, KEPT };
enum { KERNEL, COPY, FILL };
enum { DRIVER_CALL, RANGE };
enum { COUNTED = 1, PAGEABLE = 4, HAS_STREAM = 8, BACKWARD = 16, BEGINS_OPERATOR = 32 };
enum { TO_MEMORY, TO_SPOOL, SINKS };

typedef struct {
    uint8_t type, kind, flags, device;
    uint16_t thread, site;
    uint32_t text, lane, grid[3], context, stack, operator;
    int64_t time, start, end, value, size;
} Record;

void output_open(int sink);
void output_close(int sink);
void output_hold(void);
void output_release(void);
char *output_take(size_t *size);
void emit(Record record);
void emit_to(int sink, Record record);
uint32_t intern(const char *text);
const char *text_of(uint32_t id);
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void debug(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool spool_write(const char *folder, const char *backend);
void report_rank(void);
