/* Rings for bandwidth, and recursive doubling for latency. */
#include "comm/mpi/ring.h"

#include <string.h>

enum {
    SHORT_BYTES = 16 << 10
};

/* The rank that is some steps before this one. */
static int before(const weft_channel *channel, int steps) {
    return (channel->rank + 2 * channel->size - steps) % channel->size;
}

static weft_status pass_on(weft_channel *channel, char *out, size_t out_bytes, char *in,
                           size_t in_bytes) {
    return weft_channel_transfer(channel, &(weft_message){before(channel, -1), out, out_bytes}, 1,
                                 &(weft_message){before(channel, 1), in, in_bytes}, 1);
}

/* The bucket's bytes in one piece: in place, or else packed into `staging`. */
static char *contiguous(weft_bucket bucket, char *staging) {
    char *address = weft_bucket_address(bucket);
    if (!address)
        weft_bucket_pack(bucket, staging);
    return address ? address : staging;
}

/* Sums the first staging buffer over the ranks. Those beyond a power of two hand their terms to a
 * partner, and get the sum from it. Both ranks of a pair compute lower + higher. */
static weft_status sum_by_doubling(weft_channel *channel, size_t bytes, weft_dtype dtype) {
    int rank = channel->rank, paired = 1;
    while (2 * paired <= channel->size)
        paired *= 2;
    char *sum = channel->staging[0], *term = channel->staging[1];
    weft_message extra = {rank ^ paired, sum, bytes};
    if (rank >= paired) {
        WEFT_TRY(weft_channel_transfer(channel, &extra, 1, NULL, 0));
        return weft_channel_transfer(channel, NULL, 0, &extra, 1);
    }
    for (int bit = paired; bit; bit /= 2) {
        int peer = rank ^ bit;
        if (peer >= channel->size)
            continue;
        WEFT_TRY(weft_channel_transfer(channel, &(weft_message){peer, sum, bytes}, bit < paired,
                                       &(weft_message){peer, term, bytes}, 1));
        weft_add_terms(dtype, rank < peer ? sum : term, rank < peer ? term : sum, bytes);
        if (rank > peer)
            memcpy(sum, term, bytes);
    }
    return weft_channel_transfer(channel, &extra, extra.peer < channel->size, NULL, 0);
}

/* As a sum of words in which all but one rank have zeros. */
static weft_status gather_by_doubling(weft_channel *channel, const weft_bucket *parts,
                                      size_t total) {
    char *all = channel->staging[0], *at = all;
    size_t padded = (total + sizeof(uint64_t) - 1) / sizeof(uint64_t) * sizeof(uint64_t);
    memset(all, 0, padded);
    for (int rank = 0; rank < channel->rank; rank++)
        at += parts[rank].left;
    weft_bucket_pack(parts[channel->rank], at);
    WEFT_TRY(sum_by_doubling(channel, padded, WEFT_I64));
    for (int rank = 0; rank < channel->size; all += parts[rank++].left)
        weft_bucket_unpack(parts[rank], all);
    return NULL;
}

/* Moves the next chunk of every part once round the ring. */
static weft_status gather_chunks(weft_channel *channel, weft_bucket *parts) {
    weft_bucket chunk = weft_bucket_cut(&parts[channel->rank], WEFT_STAGING_BYTES);
    char *out = contiguous(chunk, channel->staging[0]);
    for (int step = 1; step < channel->size; step++) {
        size_t out_bytes = chunk.left;
        chunk = weft_bucket_cut(&parts[before(channel, step)], WEFT_STAGING_BYTES);
        char *address = weft_bucket_address(chunk);
        char *in = address ? address : channel->staging[step % 2];
        WEFT_TRY(pass_on(channel, out, out_bytes, in, chunk.left));
        if (!address)
            weft_bucket_unpack(chunk, in);
        out = in;
    }
    return NULL;
}

weft_status weft_ring_gather(weft_channel *channel, weft_bucket *parts) {
    size_t total = 0;
    for (int rank = 0; rank < channel->size; rank++)
        total += parts[rank].left;
    if (total <= SHORT_BYTES)
        return gather_by_doubling(channel, parts, total);
    while (weft_longest_bucket(parts, channel->size))
        WEFT_TRY(gather_chunks(channel, parts));
    return NULL;
}

/* A ring would round a bfloat16 sum at every rank on its way. So each term goes straight to the
 * part's owner, which is the same traffic, and the owner adds them all and rounds once. */
static weft_status reduce_scatter_bf16(weft_channel *channel, weft_bucket *parts, weft_bucket own) {
    size_t slice = WEFT_STAGING_BYTES / (size_t)channel->size / sizeof(uint16_t) * sizeof(uint16_t);
    char *terms = channel->staging[1];
    int others = channel->size - 1;
    while (weft_longest_bucket(parts, channel->size)) {
        weft_bucket term = weft_bucket_cut(&parts[channel->rank], slice);
        weft_bucket_pack(term, terms + (size_t)channel->rank * slice);
        for (int i = 0; i < others; i++) {
            int peer = before(channel, i + 1);
            size_t at = (size_t)peer * slice;
            weft_bucket chunk = weft_bucket_cut(&parts[peer], slice);
            channel->sends[i] =
                (weft_message){peer, contiguous(chunk, channel->staging[0] + at), chunk.left};
            channel->receives[i] = (weft_message){peer, terms + at, term.left};
        }
        WEFT_TRY(weft_channel_transfer(channel, channel->sends, others, channel->receives, others));
        weft_sum_bf16(terms, terms, slice, channel->size, term.left);
        weft_bucket_unpack(weft_bucket_cut(&own, term.left), terms);
    }
    return NULL;
}

/* A part's sum starts at the rank after its owner, and gains a term at each rank on its way. */
weft_status weft_ring_reduce_scatter(weft_channel *channel, weft_bucket *parts, weft_bucket own) {
    if (parts->dtype == WEFT_BF16)
        return reduce_scatter_bf16(channel, parts, own);
    while (weft_longest_bucket(parts, channel->size)) {
        weft_bucket chunk = weft_bucket_cut(&parts[before(channel, 1)], WEFT_STAGING_BYTES);
        char *out = contiguous(chunk, channel->staging[0]);
        for (int step = 1; step < channel->size; step++) {
            size_t out_bytes = chunk.left;
            chunk = weft_bucket_cut(&parts[before(channel, step + 1)], WEFT_STAGING_BYTES);
            char *in = channel->staging[step % 2];
            WEFT_TRY(pass_on(channel, out, out_bytes, in, chunk.left));
            weft_bucket_add(chunk, in);
            out = in;
        }
        weft_bucket_unpack(weft_bucket_cut(&own, chunk.left), out);
    }
    return NULL;
}

weft_status weft_ring_sum(weft_channel *channel, weft_bucket bucket) {
    weft_bucket *parts = channel->parts;
    if (bucket.left <= SHORT_BYTES && bucket.dtype != WEFT_BF16) {
        weft_bucket_pack(bucket, channel->staging[0]);
        WEFT_TRY(sum_by_doubling(channel, bucket.left, bucket.dtype));
        weft_bucket_unpack(bucket, channel->staging[0]);
        return NULL;
    }
    weft_bucket_divide(bucket, channel->size, parts, channel->size);
    WEFT_TRY(weft_ring_reduce_scatter(channel, parts, parts[channel->rank]));
    weft_bucket_divide(bucket, channel->size, parts, channel->size);
    return weft_ring_gather(channel, parts);
}
