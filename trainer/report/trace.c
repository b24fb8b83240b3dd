/* Each rank spells out its own events, and the coordinator appends them to the file, one rank's at
 * a time. A rank is a process there, with a thread for its batches and one for the exchanges that
 * run behind them. NCCL's exchanges have a third. */
#include "trainer/report/trace.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"

#define OPENING "{\"traceEvents\": ["
#define CLOSING "\n], \"displayTimeUnit\": \"ms\"}\n"

enum {
    PIECE_BYTES = 1 << 20
};

typedef struct events {
    FILE *stream;
    char *text;
    size_t size;
    int rank;
    bool begun, failed; /* the file has an event before the next one; memory ran out */
} events;

static weft_status check_replaceable(const char *path) {
    char start[sizeof OPENING] = "";
    struct stat facts;
    if (lstat(path, &facts) || (S_ISREG(facts.st_mode) && facts.st_size == 0))
        return NULL;
    FILE *file = S_ISREG(facts.st_mode) ? fopen(path, "rbe") : NULL;
    bool trace = file && fgets(start, sizeof start, file) && !strcmp(start, OPENING);
    if (file)
        (void)fclose(file);
    return trace ? NULL
                 : weft_refuse("--trace %s exists and is not a trace; write elsewhere", path);
}

static bool lies_in(const char *path, const char *folder) {
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    return !strncmp(path, folder, length) && strrchr(path, '/') == path + length;
}

weft_status weft_trace_check(const char *path, const char *folder) {
    if (!path || (folder && lies_in(path, folder) && access(folder, F_OK)))
        return NULL;
    if (!path[0])
        return weft_refuse("--trace must name a file");
    WEFT_TRY(check_replaceable(path));
    weft_arena trial = {0};
    weft_new_file *file;
    weft_status status = weft_file_create(&trial, path, &file);
    weft_arena_release(&trial);
    return weft_recode(weft_within(status, "--trace"), WEFT_REFUSED);
}

/* Consumes the event. */
static void add(events *e, json_t *event) {
    e->failed |= !event || fputs(e->begun ? ",\n" : "\n", e->stream) == EOF ||
                 json_dumpf(event, e->stream, JSON_COMPACT | JSON_REAL_PRECISION(15));
    e->begun = true;
    json_decref(event);
}

/* Consumes the name. One that is not UTF-8 is NULL here, and is left out. */
static void add_name(events *e, const char *kind, int thread, json_t *name) {
    add(e, json_pack("{ss ss si si s{so*}}", "ph", "M", "name", kind, "pid", e->rank, "tid", thread,
                     "args", "name", name));
}

static void add_thread(events *e, int thread, const char *name, const weft_timeline *timeline,
                       double zero) {
    if (timeline->count)
        add_name(e, "thread_name", thread, json_string(name));
    for (int64_t i = 0; i < timeline->count; i++) {
        const weft_interval *at = &timeline->intervals[i];
        /* In whole nanoseconds, so that one interval ends exactly where the next begins. */
        double start = round((at->start - zero) * 1e9), end = round((at->end - zero) * 1e9);
        add(e, json_pack("{ss ss si si sf sf s{so* so*}}", "ph", "X", "name", at->name, "pid",
                         e->rank, "tid", thread, "ts", start / 1e3, "dur", (end - start) / 1e3,
                         "args", "node", json_string(at->origin), "bytes",
                         at->bytes ? json_integer(at->bytes) : NULL));
    }
}

static weft_status spell_out(const weft_timing *timing, events *e) {
    weft_session *session = timing->session;
    e->rank = weft_rank(session->job);
    e->begun = e->rank > 0;
    WEFT_TRY_POINTER(e->stream = open_memstream(&e->text, &e->size));
    /* Perfetto takes threads of one number for one thread, even in different processes. */
    int thread = 2 * e->rank + 1;
    add_name(e, "process_name", thread,
             json_sprintf("rank %d on %s", e->rank, session->cores.host));
    add_thread(e, thread, "batches", &timing->profile.timeline, timing->start);
    add_thread(e, thread + 1, "exchanges", &timing->background, timing->start);
    add_thread(e, 2 * weft_rank_count(session->job) + e->rank + 1, "exchanges on the GPU",
               &timing->profile.device_exchanges, timing->start);
    bool failed = fclose(e->stream) || e->failed;
    WEFT_TRY(weft_arena_defer(&session->arena, free, e->text));
    return failed ? weft_out_of_memory() : NULL;
}

static weft_status send_events(weft_comm *comm, events *e) {
    WEFT_TRY(weft_comm_transfer(comm, &(weft_message){0, &e->size, sizeof e->size}, 1, NULL, 0));
    for (size_t done = 0; done < e->size; done += PIECE_BYTES) {
        size_t bytes = e->size - done < PIECE_BYTES ? e->size - done : PIECE_BYTES;
        WEFT_TRY(weft_comm_transfer(comm, &(weft_message){0, e->text + done, bytes}, 1, NULL, 0));
    }
    return NULL;
}

typedef struct output {
    weft_new_file *file;
    char *piece;
    weft_status status; /* kept for the end, since the other ranks go on sending */
} output;

static void append(output *out, const void *text, size_t bytes) {
    if (!out->status)
        out->status = weft_file_write(out->file, text, bytes);
}

static weft_status receive_events(weft_comm *comm, int rank, output *out) {
    size_t left;
    WEFT_TRY(weft_comm_transfer(comm, NULL, 0, &(weft_message){rank, &left, sizeof left}, 1));
    for (size_t bytes; left; left -= bytes) {
        bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
        WEFT_TRY(weft_comm_transfer(comm, NULL, 0, &(weft_message){rank, out->piece, bytes}, 1));
        append(out, out->piece, bytes);
    }
    return NULL;
}

static weft_status create(const weft_timing *timing, output *out) {
    weft_arena *arena = &timing->session->arena;
    WEFT_TRY(check_replaceable(timing->trace)); /* the run may have put a file there since */
    WEFT_TRY_NEW(arena, out->piece, PIECE_BYTES);
    return weft_file_create(arena, timing->trace, &out->file);
}

static weft_status collect(const weft_timing *timing, const events *own, output *out) {
    weft_job *job = timing->session->job;
    const weft_timeline *timeline = &timing->profile.timeline;
    append(out, OPENING, strlen(OPENING));
    append(out, own->text, own->size);
    for (int rank = 1; rank < weft_rank_count(job); rank++)
        WEFT_TRY(receive_events(job->comm, rank, out));
    append(out, CLOSING, strlen(CLOSING));
    if (timeline->count == timeline->capacity)
        weft_job_note(job, "the trace is full, and covers only the first %.3g s",
                      timeline->intervals[timeline->count - 1].end - timing->start);
    return NULL;
}

weft_status weft_trace_write(const weft_timing *timing) {
    weft_job *job = timing->session->job;
    events own = {0};
    output out = {0};
    if (!timing->trace)
        return NULL;
    bool coordinates = weft_is_coordinator(job);
    weft_status status = spell_out(timing, &own);
    WEFT_TRY(weft_job_agree(
        job, weft_recode(status || !coordinates ? status : create(timing, &out), WEFT_FAILED)));
    WEFT_TRY(coordinates ? collect(timing, &own, &out) : send_events(job->comm, &own));
    return weft_job_agree(job,
                          out.status || !coordinates ? out.status : weft_file_commit(out.file));
}
