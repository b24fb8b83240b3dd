/* An event file is a sequence of TFRecords, each of which holds an Event of proto/events.proto:
 *
 *     uint64 length | uint32 checksum of the length | the event | uint32 checksum of the event
 *
 * A resumed job cuts the older files back to its checkpoint, for readers that simply join the
 * files. It then starts its own file with a SessionLog, for a TensorBoard that has already read the
 * dropped steps. */
#include "trainer/run_folder/events.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/file.h"
#include "proto/events.pb-c.h"
#include "trainer/metrics.h"

#define NAME_START "events.out.tfevents."
#define NAME_END ".weft"
#define SECONDS_BETWEEN_FLUSHES 1.0

enum {
    HEADER_BYTES = sizeof(uint64_t) + sizeof(uint32_t),
    MOST_EVENT_BYTES = 1024,
    MOST_RECORD_BYTES = HEADER_BYTES + MOST_EVENT_BYTES + sizeof(uint32_t),
    MOST_SCALARS = 1 + WEFT_METRIC_COUNT,
};

struct weft_events {
    FILE *file;
    const char *path;
    double flushed_at;
    double seconds; /* of the run, at this job's latest step */
};

typedef struct scalar {
    const char *tag;
    double value; /* left out if it is NAN */
} scalar;

/* ---- Records ---- */

/* CRC-32C, rotated and offset as TFRecord has it. */
static uint32_t masked_crc(const uint8_t *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0x82f63b78 & -(crc & 1));
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

static void append_crc(uint8_t *bytes, size_t size) {
    uint32_t crc = masked_crc(bytes, size);
    memcpy(bytes + size, &crc, sizeof crc);
}

static bool read_checked(FILE *file, uint8_t *bytes, size_t size) {
    uint32_t crc;
    return fread(bytes, 1, size, file) == size && fread(&crc, sizeof crc, 1, file) == 1 &&
           crc == masked_crc(bytes, size);
}

static weft_status cannot_write(const char *path) {
    return weft_fail("cannot write %s: %s", path, strerror(errno));
}

static double wall_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static weft_status write_event(weft_events *events, int64_t step, Weft__Pb__Events__Event *event) {
    uint8_t record[MOST_RECORD_BYTES];
    event->has_wall_time = event->has_step = true;
    event->wall_time = wall_time();
    event->step = step;
    uint64_t length = weft__pb__events__event__pack(event, record + HEADER_BYTES);
    memcpy(record, &length, sizeof length);
    append_crc(record, sizeof length);
    append_crc(record + HEADER_BYTES, length);
    if (fwrite(record, HEADER_BYTES + length + sizeof(uint32_t), 1, events->file) != 1)
        return cannot_write(events->path);
    return NULL;
}

/* *event is NULL at the end of the file, or at a damaged record, which no reader gets past. */
static weft_status read_event(FILE *file, Weft__Pb__Events__Event **event) {
    uint8_t bytes[MOST_EVENT_BYTES];
    uint64_t length;
    *event = NULL;
    if (read_checked(file, (uint8_t *)&length, sizeof length) && length <= sizeof bytes &&
        read_checked(file, bytes, length))
        WEFT_TRY_POINTER(*event = weft__pb__events__event__unpack(NULL, length, bytes));
    return NULL;
}

/* ---- A folder's files ---- */

static void close_listing(void *listing) {
    closedir(listing);
}

static weft_status list_files(weft_arena *arena, const char *folder, weft_strings *names) {
    const char **items = NULL;
    DIR *listing = opendir(folder);
    *names = (weft_strings){0};
    if (!listing)
        return errno == ENOENT ? NULL : weft_fail("cannot list %s: %s", folder, strerror(errno));
    WEFT_TRY(weft_arena_defer(arena, close_listing, listing));
    for (const struct dirent *entry; (errno = 0, entry = readdir(listing));) {
        if (fnmatch(NAME_START "*" NAME_END, entry->d_name, 0))
            continue;
        const char *name = weft_arena_string(arena, entry->d_name);
        WEFT_TRY_POINTER(name);
        WEFT_TRY_APPEND(arena, items, names->count, name);
    }
    names->items = items;
    return errno ? weft_fail("cannot list %s: %s", folder, strerror(errno)) : NULL;
}

/* Readers take files in the order of their names, which must hold even if a job follows another
 * within a second, or on a host whose clock is behind. */
static weft_status move_time_past_files(const char *folder, uint64_t *time) {
    weft_arena scratch = {0};
    weft_strings names;
    weft_status status = list_files(&scratch, folder, &names);
    for (int i = 0; !status && i < names.count; i++) {
        uint64_t taken = strtoull(names.items[i] + strlen(NAME_START), NULL, 10);
        *time = taken >= *time ? taken + 1 : *time;
    }
    weft_arena_release(&scratch);
    return status;
}

static void close_stream(void *stream) {
    (void)fclose(stream); /* the last checkpoint has synced all that a resume keeps */
}

/* A file without a scalar up to that step is removed. */
static weft_status rewind_file(weft_arena *arena, const char *path, int64_t step) {
    FILE *file = fopen(path, "r+e");
    off_t kept = 0;
    if (!file)
        return cannot_write(path);
    WEFT_TRY(weft_arena_defer(arena, close_stream, file));
    for (bool goes_on = true; goes_on;) {
        Weft__Pb__Events__Event *event;
        WEFT_TRY(read_event(file, &event));
        goes_on = event && event->step <= step;
        kept = goes_on && event->summary ? ftello(file) : kept;
        weft__pb__events__event__free_unpacked(event, NULL);
    }
    if (ferror(file) || fseeko(file, 0, SEEK_END))
        return cannot_write(path);
    if (!kept)
        return weft_file_remove(path);
    if (kept < ftello(file) && (ftruncate(fileno(file), kept) || !weft_sync_path(path)))
        return cannot_write(path);
    return NULL;
}

weft_status weft_events_rewind(const char *folder, int64_t step) {
    weft_arena listing = {0};
    weft_strings names;
    weft_status status = list_files(&listing, folder, &names);
    for (int i = 0; !status && i < names.count; i++) {
        weft_arena scratch = {0};
        const char *path = weft_arena_printf(&scratch, "%s/%s", folder, names.items[i]);
        status = path ? rewind_file(&scratch, path, step) : weft_out_of_memory();
        weft_arena_release(&scratch);
    }
    weft_arena_release(&listing);
    return status;
}

static weft_status move_files(weft_arena *scratch, const char *from, const char *to) {
    weft_strings names;
    WEFT_TRY(list_files(scratch, from, &names));
    for (int i = 0; i < names.count; i++) {
        const char *source = weft_arena_printf(scratch, "%s/%s", from, names.items[i]);
        const char *target = weft_arena_printf(scratch, "%s/%s", to, names.items[i]);
        WEFT_TRY_POINTER(source && target);
        if (rename(source, target) || !weft_sync_path(to))
            return weft_fail("cannot rename %s to %s: %s", source, target, strerror(errno));
    }
    return NULL;
}

weft_status weft_events_move(const char *from, const char *to) {
    weft_arena scratch = {0};
    weft_status status = move_files(&scratch, from, to);
    weft_arena_release(&scratch);
    return status;
}

/* ---- A job's own file ---- */

static weft_status write_opening(weft_events *events, int64_t first_step) {
    Weft__Pb__Events__Event version = WEFT__PB__EVENTS__EVENT__INIT, start = version;
    Weft__Pb__Events__SessionLog log = WEFT__PB__EVENTS__SESSION_LOG__INIT;
    version.file_version = (char[]){"brain.Event:2"};
    log.status = WEFT__PB__EVENTS__SESSION_LOG__STATUS__START;
    start.session_log = &log;
    WEFT_TRY(write_event(events, 0, &version));
    return write_event(events, first_step, &start);
}

weft_status weft_events_create(weft_arena *arena, const char *folder, const char *final_folder,
                               int64_t first_step, weft_events **events) {
    uint64_t time = (uint64_t)wall_time();
    weft_events *made;
    WEFT_TRY(move_time_past_files(folder, &time));
    WEFT_TRY(move_time_past_files(final_folder, &time));
    WEFT_TRY_NEW(arena, made, 1);
    WEFT_TRY_POINTER(made->path = weft_arena_printf(arena, "%s/" NAME_START "%010" PRIu64 NAME_END,
                                                    folder, time));
    made->file = fopen(made->path, "wxe");
    if (!made->file)
        return cannot_write(made->path);
    WEFT_TRY(weft_arena_defer(arena, close_stream, made->file));
    if (!weft_sync_path(folder))
        return cannot_write(made->path);
    return write_opening(*events = made, first_step);
}

static weft_status flush(weft_events *events) {
    events->flushed_at = wall_time();
    return fflush(events->file) ? cannot_write(events->path) : NULL;
}

static weft_status write_scalars(weft_events *events, int64_t step, const scalar *scalars,
                                 int count) {
    Weft__Pb__Events__Scalar values[MOST_SCALARS], *pointers[MOST_SCALARS];
    Weft__Pb__Events__Summary summary = WEFT__PB__EVENTS__SUMMARY__INIT;
    Weft__Pb__Events__Event event = WEFT__PB__EVENTS__EVENT__INIT;
    summary.scalars = pointers;
    event.summary = &summary;
    for (int i = 0; i < count; i++) {
        weft__pb__events__scalar__init(&values[i]);
        values[i].tag = (char *)scalars[i].tag;
        values[i].value = (float)scalars[i].value;
        if (!isnan(scalars[i].value))
            pointers[summary.n_scalars++] = &values[i];
    }
    return write_event(events, step, &event);
}

weft_status weft_events_add_step(weft_events *events, const weft_step_report *report) {
    double seconds = report->seconds - fmax(events->seconds, report->resumed_seconds);
    const scalar scalars[] = {
        {"loss", report->loss},
        {"lr", report->learning_rate},
        {"grad_norm", report->gradient_norm},
        {"throughput", seconds > 0 ? (double)report->samples / seconds : NAN},
    };
    events->seconds = report->seconds;
    WEFT_TRY(write_scalars(events, report->step, scalars, WEFT_COUNT_OF(scalars)));
    bool is_due = fabs(wall_time() - events->flushed_at) >= SECONDS_BETWEEN_FLUSHES;
    return is_due ? flush(events) : NULL;
}

weft_status weft_events_add_validation(weft_events *events, const weft_validation_report *report) {
    scalar scalars[MOST_SCALARS] = {{"val_loss", report->loss}};
    for (int i = 0; i < WEFT_METRIC_COUNT; i++)
        scalars[1 + i] = (scalar){weft_metrics[i].key, weft_metric_get(report, &weft_metrics[i])};
    WEFT_TRY(write_scalars(events, report->step, scalars, MOST_SCALARS));
    return flush(events);
}

weft_status weft_events_sync(weft_events *events) {
    WEFT_TRY(flush(events));
    return fsync(fileno(events->file)) && errno != EINVAL ? cannot_write(events->path) : NULL;
}
