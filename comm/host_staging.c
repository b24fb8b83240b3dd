/* An adapter that gives a device's memory to one of the host's transports. An exchange copies its
 * operands to pinned memory, waits for the device, runs on the host's group, and appends the copies
 * back.
 *
 * A pinned buffer can be reused while those last copies are pending, because the host waits for the
 * device again before it next writes there. */
#include "comm/host_staging.h"

#include "comm/copy.h"
#include "comm/transport.h"
#include "core/clock.h"

typedef struct pinned_buffer {
    weft_arena owner;
    char *memory;
    size_t bytes;
} pinned_buffer;

/* A sum between its start and its wait. */
typedef struct pending_sum {
    pinned_buffer buffer;
    bool in_flight;
    weft_bucket on_device;
    uint64_t host_ticket;
} pending_sum;

typedef struct staging {
    weft_device_transport base;
    weft_arena lists;     /* owns `sums` and `messages` */
    pinned_buffer buffer; /* for the exchanges that are done when they return */
    pending_sum *sums;    /* a ticket is an index, plus 1 */
    int sum_count;
    weft_message *messages; /* of a transfer, with their data in `buffer` */
    int message_count;
} staging;

static staging *staging_of(const weft_comm *comm) {
    return (staging *)comm->device_transport;
}

/* With some room to spare, since a table's rows are a few more or fewer each step. */
static weft_status grow(const weft_comm *comm, pinned_buffer *buffer, size_t bytes) {
    void *memory;
    if (buffer->memory && bytes <= buffer->bytes)
        return NULL;
    weft_arena_release(&buffer->owner);
    *buffer = (pinned_buffer){.bytes = bytes + bytes / 8};
    WEFT_TRY(
        weft_within(comm->device.driver->allocate_pinned(&buffer->owner, buffer->bytes, &memory),
                    "exchanges through the host"));
    buffer->memory = memory;
    return NULL;
}

/* That time is the computation's, so the exchange's clock starts again afterwards. */
static weft_status wait_for_device(const weft_comm *comm) {
    weft_status status = comm->device.drain(comm->device.context);
    comm->root->called_at = weft_now();
    return status;
}

static weft_status download(const weft_comm *comm, weft_bucket from, char *to) {
    char *piece;
    for (size_t size; from.left; to += size) {
        size = weft_bucket_take(&from, from.left, &piece);
        WEFT_TRY(weft_comm_copy_bytes(comm, to, piece, size));
    }
    return NULL;
}

static weft_status upload(const weft_comm *comm, const char *from, weft_bucket to) {
    char *piece;
    for (size_t size; to.left; from += size) {
        size = weft_bucket_take(&to, to.left, &piece);
        WEFT_TRY(weft_comm_copy_bytes(comm, piece, from, size));
    }
    return NULL;
}

static weft_bucket bucket_like(weft_bucket original, char *memory) {
    return weft_bucket_of_runs(memory, 1, original.left, original.left, original.dtype);
}

/* The host sums while the device goes on with the backward pass. */
static weft_status all_reduce_start(weft_comm *comm, weft_bucket bucket, uint64_t *ticket) {
    staging *s = staging_of(comm);
    int index = 0;
    while (index < s->sum_count && s->sums[index].in_flight)
        index++;
    if (index == s->sum_count)
        WEFT_TRY_APPEND(&s->lists, s->sums, s->sum_count, (pending_sum){0});
    pending_sum *sum = &s->sums[index];
    WEFT_TRY(grow(comm, &sum->buffer, bucket.left));
    WEFT_TRY(download(comm, bucket, sum->buffer.memory));
    WEFT_TRY(wait_for_device(comm));
    *sum = (pending_sum){sum->buffer, .in_flight = true, .on_device = bucket};
    *ticket = (uint64_t)index + 1;
    return comm->host->transport->all_reduce_start(
        comm->host, bucket_like(bucket, sum->buffer.memory), &sum->host_ticket);
}

static weft_status wait_for(weft_comm *comm, uint64_t ticket) {
    pending_sum *sum = &staging_of(comm)->sums[ticket - 1];
    if (sum->host_ticket)
        WEFT_TRY(comm->host->transport->wait(comm->host, sum->host_ticket));
    sum->in_flight = false;
    return upload(comm, sum->buffer.memory, sum->on_device);
}

/* Gives each part a place in pinned memory, and lists those places in the host group's `parts`. */
static weft_status place_parts(const weft_comm *comm, const weft_bucket *parts, char **start) {
    pinned_buffer *buffer = &staging_of(comm)->buffer;
    size_t bytes = 0;
    for (int r = 0; r < comm->size; r++)
        bytes += parts[r].left;
    WEFT_TRY(grow(comm, buffer, bytes));
    char *at = *start = buffer->memory;
    for (int r = 0; r < comm->size; at += parts[r++].left)
        comm->host->parts[r] = bucket_like(parts[r], at);
    return NULL;
}

static weft_status all_gather(weft_comm *comm, weft_bucket *parts) {
    weft_comm *host = comm->host;
    char *at;
    WEFT_TRY(place_parts(comm, parts, &at));
    WEFT_TRY(download(comm, parts[comm->rank], host->parts[comm->rank].at));
    WEFT_TRY(wait_for_device(comm));
    WEFT_TRY(host->transport->all_gather(host, host->parts));
    for (int r = 0; r < comm->size; at += parts[r++].left)
        if (r != comm->rank)
            WEFT_TRY(upload(comm, at, parts[r]));
    return NULL;
}

static weft_status reduce_scatter(weft_comm *comm, weft_bucket *parts, weft_bucket own) {
    weft_comm *host = comm->host;
    char *at;
    WEFT_TRY(place_parts(comm, parts, &at));
    for (int r = 0; r < comm->size; at += parts[r++].left)
        WEFT_TRY(download(comm, parts[r], at));
    WEFT_TRY(wait_for_device(comm));
    weft_bucket sum = host->parts[comm->rank];
    WEFT_TRY(host->transport->reduce_scatter(host, host->parts, sum));
    return upload(comm, sum.at, own);
}

static weft_status transfer(weft_comm *comm, const weft_message *sends, int send_count,
                            const weft_message *receives, int receive_count) {
    staging *s = staging_of(comm);
    int count = send_count + receive_count;
    size_t bytes = 0;
    while (s->message_count <= count)
        WEFT_TRY_APPEND(&s->lists, s->messages, s->message_count, (weft_message){0});
    weft_message *out = s->messages, *in = out + send_count;
    for (int i = 0; i < count; bytes += out[i++].bytes)
        out[i] = i < send_count ? sends[i] : receives[i - send_count];
    WEFT_TRY(grow(comm, &s->buffer, bytes));
    char *at = s->buffer.memory;
    for (int i = 0; i < count; at += out[i++].bytes)
        out[i].data = at;
    for (int i = 0; i < send_count; i++)
        WEFT_TRY(weft_comm_copy_bytes(comm, out[i].data, sends[i].data, out[i].bytes));
    WEFT_TRY(wait_for_device(comm));
    WEFT_TRY(comm->host->transport->transfer(comm->host, out, send_count, in, receive_count));
    for (int i = 0; i < receive_count; i++)
        WEFT_TRY(weft_comm_copy_bytes(comm, receives[i].data, in[i].data, in[i].bytes));
    return NULL;
}

static const weft_transport_def staging_def = {.name = "host_staging",
                                               .all_reduce_start = all_reduce_start,
                                               .wait = wait_for,
                                               .all_gather = all_gather,
                                               .reduce_scatter = reduce_scatter,
                                               .transfer = transfer};

static void release_buffers(void *object) {
    staging *s = object;
    weft_arena_release(&s->buffer.owner);
    for (int i = 0; i < s->sum_count; i++)
        weft_arena_release(&s->sums[i].buffer.owner);
    weft_arena_release(&s->lists);
}

weft_status weft_host_staging_open(weft_arena *arena, weft_device_transport **transport) {
    staging *s;
    WEFT_TRY_NEW(arena, s, 1);
    s->base = (weft_device_transport){&staging_def, .needs_host = true};
    *transport = &s->base;
    return weft_arena_defer(arena, release_buffers, s);
}
