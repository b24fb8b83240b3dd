/* The layouts of the CUDA back end, and strided copies between them.
 *
 * There is one beside row-major: channels last, which tensor cores want of a convolution's
 * operands. Filters have it too, and with them their gradients and the optimizer's state. */
#ifndef WEFT_DEVICES_CUDA_LAYOUT_H
#define WEFT_DEVICES_CUDA_LAYOUT_H

#include "devices/cuda/backend.h"

/* Whether [N, C, spatial...] is stored as [N, spatial..., C]. */
static inline bool weft_is_channels_last(const weft_operand *operand) {
    return operand->layout != NULL;
}

/* In `prepare`: gives an operand a layout, unless it is an output to add to. */
WEFT_CHECKED weft_status weft_cuda_ask(const weft_executor *executor, weft_operand *operand,
                                       bool channels_last);

/* In `prepare`, for integers with their channels last that are `only_for_backward`: gives them a
 * layout that has one byte for each, and that nothing can convert. */
WEFT_CHECKED weft_status weft_cuda_hold_in_bytes(const weft_executor *executor,
                                                 weft_operand *operand);

static inline bool weft_holds_bytes(const weft_operand *operand) {
    return operand->layout && !operand->layout->channel_block;
}

/* In `prepare`: puts every operand's channels where that input has its own. */
WEFT_CHECKED weft_status weft_cuda_follow_input(weft_executor *executor, int input);

/* The axis that comes `position`-th in memory, and an axis's stride, which is 0 for size one. */
int weft_cuda_axis_at(const weft_operand *operand, int position);
int64_t weft_cuda_stride(const weft_operand *operand, int axis);

/* Goes through operands[0] in its order in memory, and through the others, which broadcast. */
weft_walk weft_cuda_walk(const weft_operand *const *operands, int count);

/* In `prepare`, for elementwise work: each output takes the layout of the first input of its shape,
 * and may overwrite the inputs that are just like it. */
void weft_cuda_lay_out_map(weft_executor *executor);

/* The widest unit, of up to 16 bytes, that divides all the sizes and addresses or-ed together. */
int64_t weft_cuda_unit(uintptr_t together);

/* Copies along a walk of `to` and `from`, in elements. With `adds` it adds, for floats. */
WEFT_CHECKED weft_status weft_cuda_move(const weft_executor *executor, weft_dtype dtype,
                                        weft_walk walk, void *to, const void *from, bool adds);

/* Copies floats between any two layouts, and between float32 and bfloat16, or adds if that is the
 * request of `to`. Where the shapes differ it takes the corner that both have. `bias` is NULL, or
 * is added along axis 1. */
WEFT_CHECKED weft_status weft_cuda_convert(const weft_executor *executor, const weft_operand *to,
                                           const weft_operand *from, const void *bias);

/* The widest access to tensors like x, whose groups must lie within runs of this length. */
weft_access weft_cuda_access(const weft_operand *x, int64_t run, bool all_bf16);

/* How a library needs a tensor to be stored. */
typedef struct weft_form {
    weft_dtype dtype;
    bool channels_last;
} weft_form;

bool weft_cuda_has_form(const weft_operand *operand, const weft_shape *shape, weft_form form);

/* An operand as a library needs it: itself if it is so already, and otherwise a copy in scratch.
 * It points into itself, so it stays where it was made. */
typedef struct weft_staged {
    weft_operand operand;
    weft_layout layout;
    bool copied;
} weft_staged;

/* `shape` is the operand's, or is larger at the end of some axes. */
void weft_cuda_stage(weft_scratch *scratch, const weft_operand *operand, const weft_shape *shape,
                     weft_form form, weft_staged *staged);

/* The same, and fills the copy, with zeros beyond the operand. */
WEFT_CHECKED weft_status weft_cuda_stage_input(weft_scratch *scratch, const weft_operand *input,
                                               const weft_shape *shape, weft_form form,
                                               weft_staged *staged);

#endif
