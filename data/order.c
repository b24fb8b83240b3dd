/* The shuffle: a keyed permutation that is computed place by place, so it needs no table. */
#include "data/order.h"

#include "core/random.h"

enum {
    ROUND_PAIRS = 4,
    /* A Feistel network on fewer bits reaches few permutations, and those unevenly. */
    FEWEST_BITS = 8,
    BLOCK = 256 /* numbers that go through a round together, so that their latencies overlap */
};

/* Keeps the order's stream apart from those that the same seed gives to steps and nodes. */
#define ORDER_LABEL UINT64_MAX

weft_order weft_order_shuffled(int64_t count, uint64_t seed, int64_t epoch) {
    return (weft_order){true, count,
                        weft_random_key(weft_random_key(seed, ORDER_LABEL), (uint64_t)epoch)};
}

/* A Feistel network: each round changes one half by a function of the other, so it can be undone,
 * and the whole is a permutation of the numbers of `bits` bits. */
static void permute(uint64_t key, int bits, uint64_t *numbers, int count) {
    int low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    for (uint64_t pair = 0; pair < ROUND_PAIRS; pair++)
        for (int i = 0; i < count; i++) {
            uint64_t low = numbers[i] & low_mask, high = numbers[i] >> low_bits;
            high ^= weft_random_bits(key, (2 * pair) << 32 | low) & high_mask;
            low ^= weft_random_bits(key, (2 * pair + 1) << 32 | high) & low_mask;
            numbers[i] = high << low_bits | low;
        }
}

/* Following each cycle until it comes back below the count permutes the rows alone. */
static void shuffle(const weft_order *order, int64_t *rows, int count) {
    uint64_t limit = (uint64_t)order->count, numbers[BLOCK];
    int bits = 64 - __builtin_clzll((limit - 1) | UINT64_C(1) << (FEWEST_BITS - 1));
    int recorded[BLOCK];
    for (int i = 0; i < count; i++) {
        numbers[i] = (uint64_t)rows[i];
        recorded[i] = i;
    }
    for (int outside; count; count = outside) {
        permute(order->key, bits, numbers, count);
        outside = 0;
        for (int i = 0; i < count; i++) {
            uint64_t number = numbers[i];
            rows[recorded[i]] = (int64_t)number;
            recorded[outside] = recorded[i];
            numbers[outside] = number;
            outside += number >= limit;
        }
    }
}

void weft_order_rows(const weft_order *order, int64_t first, int64_t count, int64_t *rows) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = first + i;
    for (int64_t done = 0; order->shuffled && done < count; done += BLOCK)
        shuffle(order, rows + done, (int)(count - done < BLOCK ? count - done : BLOCK));
}

int64_t weft_order_row(const weft_order *order, int64_t place) {
    int64_t row;
    weft_order_rows(order, place, 1, &row);
    return row;
}
