/* Element types. */
#ifndef WEFT_CORE_DTYPE_H
#define WEFT_CORE_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/bf16.h"

/* Checkpoints store these numbers: add at the end only. */
typedef enum weft_dtype {
    WEFT_F32,
    WEFT_F64,
    WEFT_F16,
    WEFT_BF16,
    WEFT_I8,
    WEFT_I16,
    WEFT_I32,
    WEFT_I64,
    WEFT_U8,
    WEFT_U16,
    WEFT_U32,
    WEFT_U64,
    WEFT_BOOL, /* one byte, 0 or 1 */
    WEFT_DTYPE_COUNT
} weft_dtype;

/* A struct, like weft_bf16, so that typed access can tell the two apart and from uint16_t. */
typedef struct weft_f16 {
    uint16_t bits;
} weft_f16;

size_t weft_dtype_size(weft_dtype dtype);
const char *weft_dtype_name(weft_dtype dtype); /* as NumPy spells it */
bool weft_dtype_is_float(weft_dtype dtype);
bool weft_dtype_is_signed(weft_dtype dtype); /* floats are */

/* Converts `count` elements, of any alignment, that do not overlap. Floats round to nearest even;
 * a float becomes an integer by truncation, saturating, and NaN becomes 0; integers wrap. */
void weft_convert(void *to, weft_dtype to_dtype, const void *from, weft_dtype from_dtype,
                  int64_t count);

#endif
