/* Messages of any length, as streams of segments. Each peer has a stream in each direction, with a
 * few segments in flight, and no stream waits for another. */
#include "comm/mpi/channel.h"

enum {
    /* Open MPI sends up to 64 KiB over TCP at once. A longer message first waits for the receiver's
     * consent, which queues behind the receiver's own data, so the two directions take turns. */
    NETWORK_SEGMENT_BYTES = 62 << 10,
    LOCAL_SEGMENT_BYTES = 16 << 20,
    DEPTH = 16, /* segments in flight */
    IDLE_POLLS = 2
};

typedef struct weft_peer_stream {
    const weft_message *message, *end; /* the transfer's remaining messages, of all peers */
    size_t offset;
    int peer;
    bool sending;
} weft_peer_stream;

static void close_channel(void *object) {
    weft_channel *channel = object;
    weft_watch *watch = channel->waiter->watch;
    if (weft_watch_failed(watch))
        return;
    weft_watch_guard(watch, "ending MPI");
    MPI_Comm_free(&channel->ranks);
    weft_watch_leave(watch);
}

static weft_status join(MPI_Comm parent, int colour, weft_channel *channel) {
    WEFT_TRY(weft_mpi_status(MPI_Comm_split(parent, colour, 0, &channel->ranks), "form a group"));
    MPI_Comm_set_errhandler(channel->ranks, MPI_ERRORS_RETURN);
    MPI_Comm_rank(channel->ranks, &channel->rank);
    MPI_Comm_size(channel->ranks, &channel->size);
    return NULL;
}

weft_status weft_channel_open(weft_arena *arena, MPI_Comm parent, int colour, weft_waiter *waiter,
                              weft_channel **channel) {
    weft_channel *made;
    WEFT_TRY_NEW(arena, made, 1);
    *made = (weft_channel){.waiter = waiter, .segment_bytes = NETWORK_SEGMENT_BYTES};
    WEFT_TRY(weft_watch_enter(waiter->watch, parent));
    weft_status status = join(parent, colour, made);
    weft_watch_leave(waiter->watch);
    WEFT_TRY(status);
    int64_t streams = 2 * (int64_t)made->size;
    WEFT_TRY_NEW(arena, made->staging[0], WEFT_STAGING_BYTES);
    WEFT_TRY_NEW(arena, made->staging[1], WEFT_STAGING_BYTES);
    WEFT_TRY_NEW(arena, made->parts, made->size);
    WEFT_TRY_NEW(arena, made->sends, made->size);
    WEFT_TRY_NEW(arena, made->receives, made->size);
    WEFT_TRY_NEW(arena, made->streams, streams);
    WEFT_TRY_NEW(arena, made->requests, streams * DEPTH);
    WEFT_TRY_NEW(arena, made->finished, streams * DEPTH);
    *channel = made;
    return weft_arena_defer(arena, close_channel, made);
}

void weft_channel_set_local(weft_channel *channel) {
    channel->segment_bytes = LOCAL_SEGMENT_BYTES;
}

/* Appends a stream for each peer of the messages, and returns the new count. */
static int add_streams(weft_peer_stream *streams, int count, const weft_message *messages,
                       int length, bool sending) {
    int first = count;
    for (int i = 0; i < length; i++) {
        int known = first;
        while (known < count && streams[known].peer != messages[i].peer)
            known++;
        if (known == count && messages[i].bytes)
            streams[count++] =
                (weft_peer_stream){messages + i, messages + length, 0, messages[i].peer, sending};
    }
    return count;
}

/* Puts the next segment of a slot's stream in flight, if it has one. */
static weft_status refill(weft_channel *channel, int slot, int *flying) {
    weft_peer_stream *stream = &channel->streams[slot / DEPTH];
    MPI_Request *request = &channel->requests[slot];
    *request = MPI_REQUEST_NULL;
    while (stream->message < stream->end &&
           (stream->message->peer != stream->peer || stream->offset == stream->message->bytes)) {
        stream->message++;
        stream->offset = 0;
    }
    if (stream->message == stream->end)
        return NULL;
    char *data = (char *)stream->message->data + stream->offset;
    size_t left = stream->message->bytes - stream->offset;
    int bytes = (int)(left < channel->segment_bytes ? left : channel->segment_bytes);
    stream->offset += (size_t)bytes;
    ++*flying;
    return weft_mpi_status(
        stream->sending
            ? MPI_Isend(data, bytes, MPI_BYTE, stream->peer, 0, channel->ranks, request)
            : MPI_Irecv(data, bytes, MPI_BYTE, stream->peer, 0, channel->ranks, request),
        "exchange data");
}

typedef struct progress {
    int slots, flying;
    int finished; /* at the latest poll */
    bool arrived; /* something has been received */
} progress;

static weft_status fill(weft_channel *channel, progress *p) {
    for (int slot = 0; slot < p->slots; slot++)
        WEFT_TRY(refill(channel, slot, &p->flying));
    return NULL;
}

/* A call of MPI_Testsome makes progress that only the next call reports, so it is tried twice. */
static weft_status poll(weft_channel *channel, progress *p) {
    p->finished = 0;
    for (int i = 0; i < IDLE_POLLS && !p->finished; i++)
        WEFT_TRY(weft_mpi_status(MPI_Testsome(p->slots, channel->requests, &p->finished,
                                              channel->finished, MPI_STATUSES_IGNORE),
                                 "exchange data"));
    p->flying -= p->finished;
    for (int i = 0; i < p->finished; i++) {
        p->arrived |= !channel->streams[channel->finished[i] / DEPTH].sending;
        WEFT_TRY(refill(channel, channel->finished[i], &p->flying));
    }
    return NULL;
}

static weft_status locked(weft_status (*step)(weft_channel *, progress *), weft_channel *channel,
                          progress *p) {
    weft_mpi_lock();
    weft_status status = step(channel, p);
    weft_mpi_unlock();
    return status;
}

weft_status weft_channel_transfer(weft_channel *channel, const weft_message *sends, int send_count,
                                  const weft_message *receives, int receive_count) {
    int count = add_streams(channel->streams, 0, receives, receive_count, false);
    progress p = {.slots = DEPTH * add_streams(channel->streams, count, sends, send_count, true)};
    WEFT_TRY(weft_watch_check(channel->waiter->watch));
    WEFT_TRY(locked(fill, channel, &p));
    weft_waiter_reset(channel->waiter);
    while (p.flying) {
        WEFT_TRY(locked(poll, channel, &p));
        if (p.finished)
            weft_waiter_reset(channel->waiter);
        else
            WEFT_TRY(weft_waiter_pause(channel->waiter, p.arrived));
    }
    return NULL;
}

/* Down a binomial tree: a rank hears from the one that lacks its highest bit. */
weft_status weft_channel_broadcast(weft_channel *channel, char *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += LOCAL_SEGMENT_BYTES) {
        size_t size = bytes - done < LOCAL_SEGMENT_BYTES ? bytes - done : LOCAL_SEGMENT_BYTES;
        for (int bit = 1; bit < channel->size; bit *= 2) {
            weft_message message = {channel->rank ^ bit, data + done, size};
            bool sends = channel->rank < bit;
            if (channel->rank < 2 * bit && message.peer < channel->size)
                WEFT_TRY(weft_channel_transfer(channel, &message, sends, &message, !sends));
        }
    }
    return NULL;
}
