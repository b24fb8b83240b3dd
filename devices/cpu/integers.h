/* Arithmetic on integers and bools of any width. A number is held as 64 bits, extended by its sign
 * if it has one, and results wrap. Models use these on shapes and masks, so one loop serves all. */
#ifndef WEFT_DEVICES_CPU_INTEGERS_H
#define WEFT_DEVICES_CPU_INTEGERS_H

#include "devices/cpu/kernels.h"

uint64_t weft_load_integer(const weft_tensor *tensor, int64_t index);
void weft_store_integer(const weft_tensor *tensor, int64_t index, uint64_t value);

/* The type's lowest value. Its highest is the complement of that, except for bool. */
uint64_t weft_lowest_integer(weft_dtype dtype);

/* For neg, abs and sign. */
uint64_t weft_integer_unary(weft_unary_function function, bool is_signed, uint64_t x);

/* A divisor must not be zero. */
uint64_t weft_integer_binary(weft_binary_function function, bool is_signed, uint64_t a, uint64_t b);

#endif
