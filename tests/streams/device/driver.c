/* The test device's memory, streams and captures. A process has one such device at a time. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "tests/streams/device/device.h"

enum {
    MAX_STREAMS = 5,
    PATIENCE_SECONDS = 10
};

/* No address with this bit is mapped. */
#define DEVICE_BIT ((uintptr_t)1 << 54)

/* Work, or else a wait until `awaited` has done that many entries. */
typedef struct entry {
    struct entry *next;
    weft_stream *stream, *awaited;
    int64_t position;
    bool (*work)(void *job);
    void *job;
    bool owns_job;
} entry;

typedef struct list {
    entry *first, *last;
} list;

struct weft_stream {
    list pending;
    int64_t appended, done;
    bool capturing;
    int64_t captured, joined; /* entries of the capture, and those that its origin has awaited */
};

struct weft_event {
    weft_stream *stream;
    int64_t position;
    weft_recording *capture;
    bool is_timer;
    double time; /* of a timer; 0 while it is on its way */
};

struct weft_recording {
    list entries;
};

typedef struct pinned_block {
    struct pinned_block *next;
    const char *start, *end;
} pinned_block;

static struct {
    weft_stream streams[MAX_STREAMS];
    int stream_count;
    bool hasty, is_entered;
    char ignored[3];
    weft_recording *capture;
    pinned_block *pinned;
    weft_status fault;
    test_counts counts;
} machine;

void test_device_complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("test device: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputs("\n", stderr);
    va_end(arguments);
    _Exit(3);
}

test_counts *test_device_counts(void) {
    return &machine.counts;
}

weft_status *test_device_fault(void) {
    return &machine.fault;
}

static void *toggled(const void *memory) {
    return (void *)((uintptr_t)memory ^ DEVICE_BIT); // NOLINT(performance-no-int-to-ptr)
}

void *test_device_reach(const void *memory) {
    if (!((uintptr_t)memory & DEVICE_BIT))
        test_device_complain("it was given the host's memory");
    return toggled(memory);
}

static void forbid_capture(const char *what) {
    if (machine.capture)
        test_device_complain("%s during a capture", what);
}

static void push(list *to, entry like) {
    entry *made = malloc(sizeof *made);
    if (!made)
        test_device_complain("out of memory");
    *made = like;
    made->next = NULL;
    *(to->first ? &to->last->next : &to->first) = made;
    to->last = made;
}

static void pop(list *from) {
    entry *first = from->first;
    from->first = first->next;
    if (first->owns_job)
        free(first->job);
    free(first);
}

static bool note_time(void *job) {
    (*(weft_event **)job)->time = weft_now();
    return true;
}

static void append(entry like) {
    weft_stream *stream = like.stream;
    if (!machine.is_entered)
        test_device_complain("it was given work without being entered");
    if (like.work == note_time && !stream->capturing)
        **(weft_event **)like.job = (weft_event){stream, stream->appended + 1, .is_timer = true};
    push(stream->capturing ? &machine.capture->entries : &stream->pending, like);
    ++*(stream->capturing ? &stream->captured : &stream->appended);
}

void test_stream_append(weft_stream *stream, bool (*work)(void *job), void *job) {
    if (!job)
        test_device_complain("out of memory");
    if (!stream->capturing)
        forbid_capture("work was given to another stream");
    machine.counts.launches++;
    append((entry){.stream = stream, .work = work, .job = job, .owns_job = true});
}

bool test_stream_is_capturing(const weft_stream *stream) {
    return stream->capturing;
}

/* Where a wait is ignored, the damage would depend on how far the other rank has come. So work that
 * needs that rank is then retried until it is done, and every run goes wrong in the same way. */
static bool hurry(const entry *e) {
    double deadline = weft_now() + (machine.ignored[0] ? PATIENCE_SECONDS : 0);
    while (!e->work(e->job))
        if (weft_now() >= deadline || sched_yield())
            return false;
    return true;
}

static void hurry_side_streams(void) {
    for (weft_stream *s = machine.streams + 1; s < machine.streams + machine.stream_count; s++)
        for (const entry *e; (e = s->pending.first) != NULL; s->done++, pop(&s->pending))
            if (e->work ? !hurry(e) : e->awaited->done < e->position)
                break;
}

/* Returns false if some work is waiting for another rank. */
static bool advance(weft_stream *stream, int64_t position) {
    for (;; stream->done++, pop(&stream->pending)) {
        if (machine.hasty)
            hurry_side_streams();
        if (stream->done >= position)
            return true;
        const entry *e = stream->pending.first;
        if (!e->work && e->awaited->done < e->position) {
            int64_t done = stream->done;
            bool passed = advance(e->awaited, e->position);
            if (!passed || stream->done != done) /* it may have been hurried meanwhile */
                return passed && advance(stream, position);
        } else if (e->work && !e->work(e->job)) {
            return false;
        }
    }
}

static void finish_all(void *unused) {
    (void)unused;
    forbid_capture("something was released");
    for (weft_stream *s = machine.streams; s < machine.streams + machine.stream_count; s++)
        while (!advance(s, s->appended))
            continue;
}

static void release_memory(void *memory) {
    finish_all(NULL);
    free(memory);
}

/* Exact in size, so that the address sanitizer sees an overrun. */
static weft_status allocate_filled(weft_arena *arena, size_t bytes, int filling, void **memory) {
    forbid_capture("memory was allocated");
    if (posix_memalign(memory, 64, bytes ? bytes : 1))
        return weft_out_of_memory();
    memset(*memory, filling, bytes);
    return weft_arena_defer(arena, release_memory, *memory);
}

weft_status test_allocate(weft_arena *arena, size_t bytes, void **memory) {
    WEFT_TRY(allocate_filled(arena, bytes, 0, memory));
    *memory = toggled(*memory);
    return NULL;
}

static void unpin(void *object) {
    pinned_block **link = &machine.pinned;
    while (*link != object)
        link = &(*link)->next;
    *link = (*link)->next;
}

static weft_status allocate_pinned(weft_arena *arena, size_t bytes, void **memory) {
    pinned_block *block;
    WEFT_TRY_NEW(arena, block, 1);
    WEFT_TRY(allocate_filled(arena, bytes, 0x7F, memory));
    *block = (pinned_block){machine.pinned, *memory, (char *)*memory + bytes};
    machine.pinned = block;
    return weft_arena_defer(arena, unpin, block);
}

static void *reach_for_copy(const void *memory, size_t bytes) {
    for (const pinned_block *block = machine.pinned; block; block = block->next)
        if ((const char *)memory >= block->start && (const char *)memory + bytes <= block->end)
            return (void *)memory;
    return test_device_reach(memory);
}

static bool do_copy(void *job) {
    const weft_copy_runs *c = job;
    for (size_t run = 0; run < c->runs; run++)
        if (c->from)
            memcpy((char *)c->to + run * c->to_stride, (const char *)c->from + run * c->from_stride,
                   c->length);
        else
            memset(c->to, 0, c->length);
    return true;
}

static weft_status append_copy(weft_stream *stream, weft_copy_runs c) {
    if (!c.length || !c.runs)
        test_device_complain("a copy of nothing");
    weft_copy_runs *job = malloc(sizeof *job);
    WEFT_TRY_POINTER(job);
    *job = c;
    test_stream_append(stream, do_copy, job);
    return NULL;
}

static weft_status copy(weft_stream *stream, const weft_copy_runs *given) {
    weft_copy_runs c = *given;
    c.to = reach_for_copy(c.to, c.length + (c.runs - 1) * c.to_stride);
    c.from = reach_for_copy(c.from, c.length + (c.runs - 1) * c.from_stride);
    return append_copy(stream, c);
}

static weft_status clear(weft_stream *stream, void *memory, size_t bytes) {
    return append_copy(stream, (weft_copy_runs){test_device_reach(memory), NULL, bytes, .runs = 1});
}

static weft_status new_stream(weft_arena *arena, weft_stream **stream) {
    if (machine.stream_count == MAX_STREAMS)
        return weft_fail("the test device has only %d streams", MAX_STREAMS);
    *stream = &machine.streams[machine.stream_count++];
    return weft_arena_defer(arena, finish_all, NULL);
}

static weft_status new_event(weft_arena *arena, weft_event **event) {
    WEFT_TRY_NEW(arena, *event, 1);
    return NULL;
}

static weft_status new_timer(weft_arena *arena, weft_event **timer) {
    WEFT_TRY(new_event(arena, timer));
    (*timer)->is_timer = true;
    return weft_arena_defer(arena, finish_all, NULL);
}

static weft_status stamp(weft_stream *stream, weft_event *timer) {
    weft_event **job = malloc(sizeof(weft_event *));
    WEFT_TRY_POINTER(job);
    if (!timer->is_timer)
        test_device_complain("a plain event was stamped");
    *job = timer;
    test_stream_append(stream, note_time, job);
    return NULL;
}

static weft_status seconds_between(weft_event *from, weft_event *to, double *seconds) {
    if (from->time == 0 || to->time == 0)
        test_device_complain("a timer was read before it was reached");
    *seconds = to->time - from->time;
    return NULL;
}

/* The default stream never has work. */
static weft_status record(weft_stream *stream, weft_event *event) {
    if (!stream) {
        *event = (weft_event){0};
        return NULL;
    }
    *event = stream->capturing ? (weft_event){stream, stream->captured, .capture = machine.capture}
                               : (weft_event){stream, stream->appended, .capture = NULL};
    return NULL;
}

static bool is_ignored(char waiter, const weft_event *event) {
    return !event->stream || (machine.ignored[0] == waiter &&
                              machine.ignored[1] - '0' == event->stream - machine.streams);
}

static weft_status await(weft_stream *stream, weft_event *event) {
    if (event->stream && event->capture != machine.capture)
        test_device_complain("a wait crosses the edge of a capture");
    stream->capturing = machine.capture != NULL;
    if (event->stream && event->capture && stream == machine.streams &&
        event->position > event->stream->joined)
        event->stream->joined = event->position;
    if (!is_ignored((char)('0' + (stream - machine.streams)), event))
        append((entry){.stream = stream, .awaited = event->stream, .position = event->position});
    return NULL;
}

static weft_status reached(weft_event *event, bool *is_reached) {
    forbid_capture("the host waited");
    if (event->capture)
        test_device_complain("the host waits for an event of a capture");
    *is_reached = is_ignored('h', event) || advance(event->stream, event->position);
    if (*is_reached && event->stream == machine.streams) {
        machine.counts.host_waits++;
        machine.counts.idles += !event->stream->pending.first;
    }
    return NULL;
}

static weft_status begin_capture(weft_stream *stream) {
    forbid_capture("a capture began");
    WEFT_TRY_POINTER(machine.capture = calloc(1, sizeof *machine.capture));
    stream->capturing = true;
    return NULL;
}

static void release_recording(void *object) {
    weft_recording *recording = object;
    finish_all(NULL);
    while (recording->entries.first)
        pop(&recording->entries);
    free(recording);
}

static weft_status end_capture(weft_stream *stream, weft_arena *arena, weft_recording **recording) {
    for (weft_stream *s = machine.streams; s < machine.streams + machine.stream_count; s++) {
        if (s != stream && s->joined < s->captured)
            test_device_complain("a capture ended before it had awaited another stream's work");
        s->capturing = false;
        s->captured = s->joined = 0;
    }
    *recording = machine.capture;
    machine.capture = NULL;
    return weft_arena_defer(arena, release_recording, *recording);
}

static weft_status replay(weft_stream *stream, weft_recording *recording) {
    int64_t starts[MAX_STREAMS];
    forbid_capture("a replay");
    if (stream != machine.streams)
        test_device_complain("a replay on a side stream");
    for (int s = 0; s < MAX_STREAMS; s++)
        starts[s] = machine.streams[s].appended;
    for (const entry *e = recording->entries.first; e; e = e->next) {
        entry again = *e;
        again.owns_job = false;
        again.position += e->awaited ? starts[e->awaited - machine.streams] : 0;
        append(again);
    }
    machine.counts.replays++;
    return NULL;
}

static weft_status take_fault(void *context) {
    (void)context;
    weft_status fault = machine.fault;
    machine.fault = NULL;
    return fault;
}

static weft_status enter(void *context) {
    (void)context;
    machine.is_entered = true;
    return NULL;
}

static void leave(void *context) {
    (void)context;
    machine.is_entered = false;
}

static bool holds(void *context, const void *memory, size_t bytes) {
    (void)context, (void)bytes;
    return (uintptr_t)memory & DEVICE_BIT;
}

const weft_driver test_driver = {.enter = enter,
                                 .leave = leave,
                                 .holds = holds,
                                 .new_timer = new_timer,
                                 .stamp = stamp,
                                 .seconds_between = seconds_between,
                                 .allocate_pinned = allocate_pinned,
                                 .new_stream = new_stream,
                                 .new_event = new_event,
                                 .copy = copy,
                                 .clear = clear,
                                 .record = record,
                                 .await = await,
                                 .replay = replay,
                                 .reached = reached,
                                 .begin_capture = begin_capture,
                                 .end_capture = end_capture,
                                 .take_fault = take_fault};

static void stop(void *unused) {
    (void)unused;
    machine.stream_count = 0;
    weft_status_free(take_fault(NULL));
}

weft_status test_streams_start(weft_arena *arena, bool hasty, const char *ignored,
                               weft_stream **own) {
    if (machine.stream_count)
        return weft_fail("the test device is open already");
    memset(&machine, 0, sizeof machine);
    machine.hasty = hasty;
    machine.is_entered = true;
    strncpy(machine.ignored, ignored ? ignored : "", sizeof machine.ignored - 1);
    WEFT_TRY(weft_arena_defer(arena, stop, NULL));
    return new_stream(arena, own);
}
