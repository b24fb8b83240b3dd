/* What the users of kernels share. */
#include "devices/kernel.h"

#include "ops/elementwise.h"
#include "ops/movement.h"

weft_executor weft_conversion(weft_operand *from, weft_operand *to) {
    static const weft_cast_attributes widens = {WEFT_F32}, narrows = {WEFT_BF16};
    bool only_casts = !from->layout && !to->layout && from->tensor.dtype != to->tensor.dtype;
    return (weft_executor){.op = only_casts ? &weft_op_cast : &weft_op_copy,
                           .attributes = to->tensor.dtype == WEFT_BF16 ? &narrows : &widens,
                           .inputs = from,
                           .outputs = to,
                           .input_count = 1,
                           .output_count = 1};
}
