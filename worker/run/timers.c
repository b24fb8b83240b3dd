/* On the compute stream a node lasts from the timer before it to the timer after it. An exchange
 * has two more timers, on its own stream. */
#include "worker/run/timers.h"

typedef struct node_timers {
    weft_event *end, *exchange_start, *exchange_end;
    int64_t bytes;
} node_timers;

struct weft_timers {
    const weft_streams *streams;
    const weft_timed_node *nodes;
    node_timers *of;
    int count, last_to_communicate;
    weft_event *start, *link;
    weft_stream *exchange_stream; /* or NULL if no node has one */
};

weft_status weft_timers_open(weft_arena *arena, const weft_streams *streams,
                             const weft_timed_node *nodes, int count, weft_timers **timers) {
    const weft_driver *driver = streams->driver;
    weft_timers *t;
    WEFT_TRY_NEW(arena, t, 1);
    *t = (weft_timers){streams, nodes, .count = count};
    WEFT_TRY_NEW(arena, t->of, count);
    WEFT_TRY(driver->new_timer(arena, &t->start));
    WEFT_TRY(driver->new_event(arena, &t->link));
    for (int i = 0; i < count; i++) {
        WEFT_TRY(driver->new_timer(arena, &t->of[i].end));
        t->last_to_communicate = nodes[i].communicates ? i : t->last_to_communicate;
        if (!nodes[i].exchange_stream)
            continue;
        t->exchange_stream = nodes[i].exchange_stream;
        WEFT_TRY(driver->new_timer(arena, &t->of[i].exchange_start));
        WEFT_TRY(driver->new_timer(arena, &t->of[i].exchange_end));
    }
    *timers = t;
    return NULL;
}

static weft_status order_streams(const weft_timers *t, weft_stream *first, weft_stream *second) {
    WEFT_TRY(t->streams->driver->record(first, t->link));
    return t->streams->driver->await(second, t->link);
}

weft_status weft_timers_start(const weft_timers *t, int node) {
    const weft_streams *streams = t->streams;
    if (node == 0)
        WEFT_TRY(streams->driver->stamp(streams->compute, t->start));
    if (!t->nodes[node].exchange_stream)
        return NULL;
    WEFT_TRY(order_streams(t, streams->compute, t->exchange_stream));
    return streams->driver->stamp(t->exchange_stream, t->of[node].exchange_start);
}

weft_status weft_timers_stop(weft_timers *t, int node, int64_t bytes) {
    const weft_streams *streams = t->streams;
    t->of[node].bytes = bytes;
    if (t->nodes[node].exchange_stream)
        WEFT_TRY(streams->driver->stamp(t->exchange_stream, t->of[node].exchange_end));
    /* The run's end must come after the last exchange's timer too. A later node may be in a capture
     * that the exchange stream is not part of, and could not wait for it. */
    if (node == t->last_to_communicate && t->exchange_stream)
        WEFT_TRY(order_streams(t, t->exchange_stream, streams->compute));
    return streams->driver->stamp(streams->compute, t->of[node].end);
}

static weft_status time_of(const weft_timers *t, weft_event *timer, const weft_run_end *end,
                           double *time) {
    double seconds;
    WEFT_TRY(t->streams->driver->seconds_between(timer, end->timer, &seconds));
    *time = end->at - seconds;
    return NULL;
}

weft_status weft_timers_read(const weft_timers *t, const weft_run_end *end, weft_profile *profile) {
    double latest;
    if (!t->count || profile->timeline.count == profile->timeline.capacity)
        return NULL;
    WEFT_TRY(time_of(t, t->start, end, &latest));
    for (int i = 0; i < t->count; i++) {
        const node_timers *own = &t->of[i];
        weft_interval span = {latest, 0, t->nodes[i].name, t->nodes[i].origin, own->bytes};
        WEFT_TRY(time_of(t, own->end, end, &span.end));
        weft_timeline_add(&profile->timeline, span);
        latest = span.end;
        if (!own->exchange_start)
            continue;
        WEFT_TRY(time_of(t, own->exchange_start, end, &span.start));
        WEFT_TRY(time_of(t, own->exchange_end, end, &span.end));
        weft_timeline_add(&profile->device_exchanges, span);
    }
    return NULL;
}
