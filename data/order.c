/* The shuffle: a keyed permutation that is computed place by place, so it needs no table. */
#include "data/order.h"

#include "core/random.h"

enum {
    ROUND_PAIRS = 4,
    /* A Feistel network on fewer bits reaches few permutations, and those unevenly. */
    FEWEST_BITS = 8
};

/* Keeps the order's stream apart from those that the same seed gives to steps and nodes. */
#define ORDER_LABEL UINT64_MAX

weft_order weft_order_shuffled(int64_t count, uint64_t seed, int64_t epoch) {
    return (weft_order){true, count,
                        weft_random_key(weft_random_key(seed, ORDER_LABEL), (uint64_t)epoch)};
}

/* A Feistel network: each round changes one half by a function of the other, so it can be undone,
 * and the whole is a permutation of the numbers of `bits` bits. */
static uint64_t permute(uint64_t key, int bits, uint64_t number) {
    int low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    uint64_t low = number & low_mask, high = number >> low_bits;
    for (uint64_t pair = 0; pair < ROUND_PAIRS; pair++) {
        high ^= weft_random_bits(key, (2 * pair) << 32 | low) & high_mask;
        low ^= weft_random_bits(key, (2 * pair + 1) << 32 | high) & low_mask;
    }
    return high << low_bits | low;
}

int64_t weft_order_row(const weft_order *order, int64_t place) {
    if (!order->shuffled)
        return place;
    uint64_t count = (uint64_t)order->count, row = (uint64_t)place;
    int bits = 64 - __builtin_clzll((count - 1) | UINT64_C(1) << (FEWEST_BITS - 1));
    /* Following the cycle until it comes back below the count permutes the rows alone. */
    do
        row = permute(order->key, bits, row);
    while (row >= count);
    return (int64_t)row;
}
