/* Rows that reach the paths of the CUDA kernels that the common table is too small for. */
#ifndef WEFT_TESTS_CUDA_ROWS_H
#define WEFT_TESTS_CUDA_ROWS_H

#include "tests/devices/rows.h"

extern const row gpu_rows[];
extern const int gpu_row_count;

/* Each of their nodes is compiled by NVRTC. */
extern const row compiled_rows[];
extern const int compiled_row_count;

#endif
