/* Buffers records for Python in this process and for the spool folder of `stepwatch run`. */
#include "stream.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_RECORDS = 1 << 21, TEXT_SLOTS = 1 << 18, MAX_TEXTS = TEXT_SLOTS / 2 };
enum { MOST_UNREAD_CHUNKS = 600 }; /* a minute's: nobody is reading */

typedef struct {
    bool open;
    Record *records;
    size_t count, capacity, dropped;
    uint32_t texts_sent;
} Sink;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Sink sinks[SINKS];
static const char *texts[MAX_TEXTS] = {"(unnamed)"};
static uint32_t text_count = 1;
static uint32_t text_slots[TEXT_SLOTS];

static void set_open(int sink, bool open) {
    pthread_mutex_lock(&lock);
    free(sinks[sink].records);
    sinks[sink] = (Sink){.open = open};
    pthread_mutex_unlock(&lock);
}

void output_open(int sink) { set_open(sink, true); }
void output_close(int sink) { set_open(sink, false); }

/* Round a fork. */
void output_hold(void) { pthread_mutex_lock(&lock); }
void output_release(void) { pthread_mutex_unlock(&lock); }

static bool make_room(Sink *sink) {
    if (sink->count < sink->capacity) return true;
    size_t capacity = sink->capacity ? 2 * sink->capacity : 1024;
    Record *grown = capacity > MAX_RECORDS ? NULL : realloc(sink->records, capacity * sizeof *grown);
    if (!grown) return false;
    sink->records = grown;
    sink->capacity = capacity;
    return true;
}

void emit_to(int index, Record record) {
    Sink *sink = &sinks[index];
    pthread_mutex_lock(&lock);
    if (sink->open && make_room(sink))
        sink->records[sink->count++] = record;
    else if (sink->open)
        sink->dropped += record.type == SPAN;
    pthread_mutex_unlock(&lock);
}

void emit(Record record) {
    for (int sink = 0; sink < SINKS; sink++) emit_to(sink, record);
}

uint32_t intern(const char *text) {
    if (!text) return 0;
    uint32_t slot = 2166136261u;
    for (const char *c = text; *c; c++) slot = (slot ^ (uint8_t)*c) * 16777619u;
    pthread_mutex_lock(&lock);
    while (text_slots[slot %= TEXT_SLOTS] && strcmp(texts[text_slots[slot]], text)) slot++;
    if (!text_slots[slot] && text_count < MAX_TEXTS && (texts[text_count] = strdup(text)))
        text_slots[slot] = text_count++;
    uint32_t id = text_slots[slot];
    pthread_mutex_unlock(&lock);
    return id;
}

const char *text_of(uint32_t id) { return texts[id]; }

static void emit_text(int type, const char *format, va_list arguments) {
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    emit((Record){.type = type, .text = intern(text)});
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit_text(NOTE, format, arguments);
    va_end(arguments);
}

/* Python hands these to `logging`. They name no time, so that repeats share one text. */
void debug(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    emit_text(LOG, format, arguments);
    va_end(arguments);
}

/* Everything waiting, as one chunk that the caller frees. NULL when there is nothing. */
static char *take_chunk(Sink *sink, size_t *size) {
    char *chunk = NULL;
    pthread_mutex_lock(&lock);
    FILE *file = sink->count ? open_memstream(&chunk, size) : NULL;
    if (file) {
        Record dropped = {.type = DROPPED, .value = sink->dropped};
        uint32_t header[2] = {sink->count + 1, 0};
        for (uint32_t i = sink->texts_sent; i < text_count; i++) header[1] += strlen(texts[i]) + 1;
        fwrite(header, sizeof header, 1, file);
        fwrite(&dropped, sizeof dropped, 1, file);
        fwrite(sink->records, sizeof(Record), sink->count, file);
        for (; sink->texts_sent < text_count; sink->texts_sent++)
            fwrite(texts[sink->texts_sent], strlen(texts[sink->texts_sent]) + 1, 1, file);
        fclose(file);
        sink->count = sink->dropped = 0;
    }
    pthread_mutex_unlock(&lock);
    return chunk;
}

char *output_take(size_t *size) { return take_chunk(&sinks[TO_MEMORY], size); }
EXPORT void sw_free(char *chunk) { free(chunk); }

void report_rank(void) {
    static const char *VARIABLES[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *rank = getenv(VARIABLES[i]);
        if (rank) return emit_to(TO_SPOOL, (Record){.type = RANK, .text = intern(rank)});
    }
}

/* A file a chunk, renamed when whole: no descriptor stays open and a kill tears nothing. */
bool spool_write(const char *folder, const char *backend) {
    static unsigned sequence;
    static pid_t owner;
    static long long born; /* exec keeps the process id, so that alone names no stream */
    size_t size;
    char *chunk = take_chunk(&sinks[TO_SPOOL], &size);
    if (!chunk) return true;
    if (owner != getpid()) owner = getpid(), born = now_ns(), sequence = 0;
    char draft[PATH_MAX], path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d-%lld-%s-%u", folder, owner, born, backend, sequence - MOST_UNREAD_CHUNKS);
    if (sequence >= MOST_UNREAD_CHUNKS && !access(path, F_OK)) return free(chunk), false;
    snprintf(draft, sizeof draft, "%s/.%d-native-%s", folder, owner, backend);
    snprintf(path, sizeof path, "%s/%d-%lld-%s-%u", folder, owner, born, backend, sequence++);
    FILE *file = fopen(draft, "we");
    bool written = file && fwrite(chunk, size, 1, file) == 1;
    written &= file && fclose(file) == 0;
    free(chunk);
    return written && rename(draft, path) == 0;
}
