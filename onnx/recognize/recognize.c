/* The table of patterns. */
#include "onnx/recognize/recognize.h"

#include "onnx/recognize/patterns.h"

static weft_pattern *const patterns[] = {
    weft_recognize_attention, weft_recognize_bias,        weft_recognize_gelu,
    weft_recognize_norm,      weft_recognize_norm_weight, weft_recognize_pooled_relu,
    weft_recognize_rotary,
};

weft_value *weft_recognize(weft_builder *b, weft_value *y) {
    if (weft_failed(b))
        return y;
    weft_value *reshaped = weft_recognize_lookup(b, y);
    if (reshaped)
        return reshaped;
    if (y->dtype != WEFT_F32 && y->dtype != WEFT_F64)
        return y;
    for (int i = 0; i < WEFT_COUNT_OF(patterns); i++) {
        weft_value *fused = patterns[i](b, y);
        if (fused)
            return fused;
    }
    return y;
}
