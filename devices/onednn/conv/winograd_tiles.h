/* The linear maps of winograd.c, on many channels at once.
 *
 * Along one axis, two outputs of a filter g of three taps on four inputs d are A' (G g * B' d),
 * with four multiplications where the definition has six. A square takes each map along both axes.
 */
#ifndef WEFT_DEVICES_ONEDNN_CONV_WINOGRAD_TILES_H
#define WEFT_DEVICES_ONEDNN_CONV_WINOGRAD_TILES_H

#include "core/vectorized.h"

typedef enum map {
    FROM_INPUTS,  /* B' */
    FROM_TAPS,    /* G */
    TO_OUTPUTS,   /* A' */
    FROM_OUTPUTS, /* A, for the weights' gradient */
    TO_TAPS,      /* G', likewise */
} map;

typedef struct line {
    float at[4];
} line;

SPECIALIZED line map_line(map which, line given) {
    float a = given.at[0], b = given.at[1], c = given.at[2], d = given.at[3];
    switch (which) {
    case FROM_INPUTS:
        return (line){{a - c, b + c, c - b, b - d}};
    case FROM_TAPS:
        return (line){{a, (a + c + b) / 2, (a + c - b) / 2, c}};
    case TO_OUTPUTS:
        return (line){{a + b + c, b - c - d}};
    case FROM_OUTPUTS:
        return (line){{a, a + b, a - b, -b}};
    default:
        return (line){{a + (b + c) / 2, (b - c) / 2, (b + c) / 2 + d}};
    }
}

SPECIALIZED int side_before(map which) {
    return which == FROM_TAPS ? 3 : which == FROM_OUTPUTS ? 2 : 4;
}

SPECIALIZED int side_after(map which) {
    return which == TO_TAPS ? 3 : which == TO_OUTPUTS ? 2 : 4;
}

/* Where each point of a square has its run of channels, row by row. */
typedef struct square {
    float *points[16];
} square;

SPECIALIZED square evenly(float *first, int64_t step) {
    square result;
#pragma GCC unroll 16
    for (int i = 0; i < 16; i++)
        result.points[i] = first + i * step;
    return result;
}

SPECIALIZED void map_channel(map which, const square *from, const square *to, int64_t channel,
                             bool adds) {
    int before = side_before(which), after = side_after(which);
    line rows[4] = {0};
#pragma GCC unroll 4
    for (int i = 0; i < before; i++) {
#pragma GCC unroll 4
        for (int j = 0; j < before; j++)
            rows[i].at[j] = from->points[i * before + j][channel];
        rows[i] = map_line(which, rows[i]);
    }
#pragma GCC unroll 4
    for (int j = 0; j < after; j++) {
        line column =
            map_line(which, (line){{rows[0].at[j], rows[1].at[j], rows[2].at[j], rows[3].at[j]}});
#pragma GCC unroll 4
        for (int i = 0; i < after; i++) {
            float *result = &to->points[i * after + j][channel];
            *result = adds ? *result + column.at[i] : column.at[i];
        }
    }
}

SPECIALIZED void map_square(map which, square from, square to, int64_t channels, bool adds) {
#pragma omp simd
    for (int64_t channel = 0; channel < channels; channel++)
        map_channel(which, &from, &to, channel, adds);
}

#endif
