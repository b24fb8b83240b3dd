/* The order of samples in an epoch. It depends on the seed and the epoch, never on the ranks. */
#ifndef WEFT_DATA_ORDER_H
#define WEFT_DATA_ORDER_H

#include <stdbool.h>
#include <stdint.h>

/* {0} is the files' own order. */
typedef struct weft_order {
    bool shuffled;
    int64_t count;
    uint64_t key;
} weft_order;

weft_order weft_order_shuffled(int64_t count, uint64_t seed, int64_t epoch);

/* The row at a place in the order, in constant time and memory. */
int64_t weft_order_row(const weft_order *order, int64_t place);

/* The rows at places [first, first + count), several times faster than one by one. */
void weft_order_rows(const weft_order *order, int64_t first, int64_t count, int64_t *rows);

#endif
