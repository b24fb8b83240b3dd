/* The loops of microkernels.c, for one vector width. microkernels.c defines the macros for that
 * width, and this file undefines them. */

#ifndef UNROLLED
#define UNROLLED _Pragma("GCC unroll 16")

/* Some rows of a, times one or two vectors' width of b. */
typedef struct block {
    const float *a, *b, *bias, *prefetch;
    float *c;
    int64_t a_row_step, a_depth_step, b_stride, c_stride;
    int64_t depth, last_lanes; /* of the last vector */
    bool adds;
} block;

#define BLOCK_CASE(rows)                                                                           \
    case rows:                                                                                     \
        if (width > LANES)                                                                         \
            WIDE(multiply_block)(&part, rows, 2);                                                  \
        else                                                                                       \
            WIDE(multiply_block)(&part, rows, 1);                                                  \
        break;
#endif

/* Masked stores are slow on some processors. */
INLINED void WIDE(store)(float *to, vector x, int64_t lanes) {
    if (lanes == LANES)
        store_all(to, x);
    else
        store_some(to, first_lanes(lanes), x);
}

INLINED void WIDE(multiply_block)(const block *part, int rows, int vectors) {
    vector sums[MOST_ROWS][2];
    lane_mask tail = first_lanes(part->last_lanes);
    int last = vectors - 1;
    sums[0][0] = sums[0][1] = splat(0);
    if (part->bias && last)
        sums[0][0] = load_all(part->bias);
    if (part->bias)
        sums[0][1] = load_some(part->bias + last * LANES, tail);
    UNROLLED
    for (int i = 1; i < rows; i++) {
        sums[i][0] = sums[0][0];
        sums[i][1] = sums[0][1];
    }
    const float *a = part->a, *b = part->b, *prefetch = part->prefetch;
    for (int64_t k = part->depth; k > 0; k--, a += part->a_depth_step, b += part->b_stride) {
        if (prefetch) {
            __builtin_prefetch(prefetch, 0, 2);
            prefetch += 64 / sizeof(float);
        }
        vector right = load_some(b + last * LANES, tail), left = last ? load_all(b) : right;
        UNROLLED
        for (int i = 0; i < rows; i++) {
            vector factor = splat(a[i * part->a_row_step]);
            sums[i][0] = multiply_add(factor, left, sums[i][0]);
            sums[i][1] = multiply_add(factor, right, sums[i][1]);
        }
    }
    float *c = part->c;
    UNROLLED
    for (int i = 0; i < rows; i++, c += part->c_stride) {
        if (last && part->adds)
            sums[i][0] += load_all(c);
        if (last)
            store_all(c, sums[i][0]);
        if (part->adds)
            sums[i][1] += load_some(c + last * LANES, tail);
        WIDE(store)(c + last * LANES, sums[i][1], part->last_lanes);
    }
}

/* The blocks get nearly equal numbers of rows, because a block of few rows has too few independent
 * sums to hide the latency of a multiply-add. */
TARGETED void WIDE(multiply)(const weft_small_product *product) {
    const weft_matrix *a = &product->a, *b = &product->b, *c = &product->c;
    int64_t m = product->m, n = product->n;
    block part = {.a_row_step = a->transposed ? 1 : a->stride,
                  .a_depth_step = a->transposed ? a->stride : 1,
                  .b_stride = b->stride,
                  .c_stride = c->stride,
                  .depth = product->k,
                  .adds = product->adds};
    int blocks = 0;
    int64_t height = m <= MOST_ROWS ? m : weft_divide_up(m, weft_divide_up(m, MOST_ROWS));
    for (int64_t column = 0; column < n; column += 2 * LANES) {
        int64_t width = weft_least(2 * LANES, n - column);
        part.b = (const float *)b->data + column;
        part.bias = product->bias ? product->bias + column : NULL;
        part.last_lanes = width > LANES ? width - LANES : width;
        for (int64_t row = 0; row < m; row += height) {
            part.prefetch =
                blocks < WEFT_COUNT_OF(product->prefetch) ? product->prefetch[blocks++] : NULL;
            part.a = (const float *)a->data + row * part.a_row_step;
            part.c = (float *)c->data + row * part.c_stride + column;
            switch (weft_least(height, m - row)) { ROW_COUNTS(BLOCK_CASE) }
        }
    }
}

/* Interleaving the two halves of the rows, log2(LANES) times, transposes them. */
INLINED void WIDE(transpose_square)(const float *from, int64_t from_stride, float *to,
                                    int64_t to_stride, int64_t rows, int64_t columns) {
    vector x[LANES], mixed[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        x[i] = i < rows ? load_some(from + i * from_stride, first_lanes(columns)) : splat(0);
    UNROLLED
    for (int round = 1; round < LANES; round *= 2) {
        UNROLLED
        for (int i = 0; i < LANES / 2; i++)
            WIDE(interleave)(&mixed[2 * i], x[i], x[LANES / 2 + i]);
        UNROLLED
        for (int i = 0; i < LANES; i++)
            x[i] = mixed[i];
    }
    UNROLLED
    for (int i = 0; i < LANES; i++)
        if (i < columns)
            WIDE(store)(to + i * to_stride, x[i], rows);
}

TARGETED void WIDE(transpose)(weft_dtype dtype, int64_t rows, int64_t columns,
                              const weft_matrix *from, const weft_matrix *to) {
    (void)dtype;
    for (int64_t i = 0; i < rows; i += LANES)
        for (int64_t j = 0; j < columns; j += LANES) {
            const float *corner = (const float *)from->data + i * from->stride + j;
            float *image = (float *)to->data + j * to->stride + i;
            int64_t height = weft_least(LANES, rows - i), width = weft_least(LANES, columns - j);
            WIDE(transpose_square)(corner, from->stride, image, to->stride, height, width);
        }
}

#undef TARGETED
#undef WIDE
#undef LANES
#undef MOST_ROWS
#undef ROW_COUNTS
#undef vector
#undef lane_mask
#undef first_lanes
#undef splat
#undef load_all
#undef store_all
#undef load_some
#undef store_some
#undef multiply_add
