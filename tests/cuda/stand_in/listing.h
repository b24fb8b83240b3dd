/* The list of a step's launches, for bench/gpu_kernels.py. With STAND_IN_LIST set, the stand-in
 * prints the first step's launches to standard output, one to a line, with tabs between
 *
 *     "launch", the kernel, the op, its flops, the node, and each array that it reads or writes
 *
 * An array is its type, its shape, its role and the bytes that the launch moves of it, with spaces
 * between. The second step's capture ends the list, with "memory" and the bytes allocated. */
#ifndef WEFT_TESTS_CUDA_STAND_IN_LISTING_H
#define WEFT_TESTS_CUDA_STAND_IN_LISTING_H

#include "devices/cuda/backend.h"

/* Adds an array to the next launch's line, with all the bytes that it reads and writes there. */
void list_array(const void *memory, size_t bytes);

/* Adds the arrays that a kernel's arguments point into. Each counts as passing through memory once,
 * or twice if the kernel both reads and writes it. Padding after a 32-bit field may hold half of an
 * old pointer, and so add an array in some runs. */
void list_arguments(const void *arguments, size_t size);

/* Prints the line. `flops` counts only arithmetic that tensor cores could do, two for a
 * multiplication and addition. */
void list_launch(const char *kernel, double flops);

void end_list(size_t allocated);

#endif
