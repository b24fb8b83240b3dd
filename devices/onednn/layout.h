/* oneDNN's memory descriptors, and the layouts that stand for them. */
#ifndef WEFT_DEVICES_ONEDNN_LAYOUT_H
#define WEFT_DEVICES_ONEDNN_LAYOUT_H

#include <dnnl.h>

#include "core/table.h"
#include "devices/kernel.h"

/* The back end's context. */
typedef struct weft_onednn {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    weft_arena arena; /* owns the layouts */
    weft_table layouts;
} weft_onednn;

typedef const_dnnl_memory_desc_t weft_onednn_format;

/* NULL for dnnl_success. */
WEFT_CHECKED weft_status weft_onednn_check(dnnl_status_t status);

/* Whether the processor multiplies bfloat16. Elsewhere oneDNN emulates it, slower than float32. */
bool weft_onednn_has_bf16(void);

/* dnnl_data_type_undef unless the operand is float32 or bfloat16. */
dnnl_data_type_t weft_onednn_type_of(const weft_operand *operand);

/* Formats belong to the arena. A function that cannot make one returns NULL, which oneDNN then
 * refuses. */

/* Dense, with the axes in memory in this order, outermost first. NULL is row-major. */
weft_onednn_format weft_onednn_dense(weft_arena *arena, dnnl_data_type_t type,
                                     const weft_shape *shape, const int *order);
weft_onednn_format weft_onednn_row_major(weft_arena *arena, const weft_operand *operand);
/* [N, C, spatial...] as [N, spatial..., C]. */
weft_onednn_format weft_onednn_channels_last(weft_arena *arena, const weft_operand *operand);
/* Left for the primitive to choose. */
weft_onednn_format weft_onednn_any(weft_arena *arena, dnnl_data_type_t type,
                                   const weft_shape *shape);
/* The same order of elements, in the operand's type. The result may be `format` itself. */
weft_onednn_format weft_onednn_retyped(weft_arena *arena, weft_onednn_format format,
                                       const weft_operand *operand);
/* The same memory, with the last two axes exchanged. */
weft_onednn_format weft_onednn_transposed(weft_arena *arena, weft_onednn_format format);
/* An order that oneDNN has a name for, in float32. */
weft_onednn_format weft_onednn_tagged(weft_arena *arena, const weft_shape *shape,
                                      dnnl_format_tag_t tag);
/* The operand's type and layout, or row-major if its layout splits an axis into groups. */
weft_onednn_format weft_onednn_offered(weft_arena *arena, const weft_operand *operand);

weft_shape weft_onednn_shape(weft_onednn_format format);
dnnl_data_type_t weft_onednn_type(weft_onednn_format format);

/* In elements: what an index on one axis adds to an element's place in the operand's memory. Its
 * layout must have the tensor's own rank. */
int64_t weft_onednn_offset(const weft_operand *operand, int axis, int64_t index);

/* The format that a layout was first made from, in either floating type. Its shape may be the
 * tensor's with the first axis split into groups. */
weft_onednn_format weft_onednn_format_of(const weft_layout *layout);

/* Sets the operand's layout to the one that orders elements as `format` does. */
WEFT_CHECKED weft_status weft_onednn_set_layout(weft_onednn *library, weft_operand *operand,
                                                weft_onednn_format format);

#endif
