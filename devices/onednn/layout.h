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

/* Formats are float32, and belong to the arena. A function that cannot make one returns NULL, which
 * oneDNN then refuses. */

/* Dense, with the axes in memory in this order, outermost first. NULL is row-major. */
weft_onednn_format weft_onednn_dense(weft_arena *arena, const weft_shape *shape, const int *order);
/* Left for the primitive to choose. */
weft_onednn_format weft_onednn_any(weft_arena *arena, const weft_shape *shape);
/* The operand's own, or row-major if its layout splits an axis into groups. */
weft_onednn_format weft_onednn_offered(weft_arena *arena, const weft_operand *operand);

weft_shape weft_onednn_shape(weft_onednn_format format);

/* Its shape may be the tensor's with the first axis split into groups. */
weft_onednn_format weft_onednn_format_of(const weft_layout *layout);

/* Sets the operand's layout to the one that stores elements where `format` does. */
WEFT_CHECKED weft_status weft_onednn_set_layout(weft_onednn *library, weft_operand *operand,
                                                weft_onednn_format format);

#endif
