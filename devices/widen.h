/* The fallback for bfloat16: an op that computes in float32 runs on any device through the kernel
 * that it has for float32. Private to devices/. */
#ifndef WEFT_DEVICES_WIDEN_H
#define WEFT_DEVICES_WIDEN_H

#include "devices/kernel.h"

/* Gives an executor a kernel that takes its operands as they are, and prepares it. */
typedef weft_status (*weft_attacher)(const void *device, weft_executor *executor,
                                     weft_arena *arena);

/* Whether the op may mix float32 and bfloat16, and some operand is bfloat16. */
bool weft_has_bf16_operand(const weft_executor *executor);

/* Makes `wide` the same executor with row-major float32 in place of each bfloat16 operand. */
WEFT_CHECKED weft_status weft_widen_executor(weft_arena *arena, const weft_executor *executor,
                                             weft_executor *wide);

/* Gives the executor a kernel that widens its bfloat16 inputs into scratch memory, runs the float32
 * kernel there, and rounds the results. */
WEFT_CHECKED weft_status weft_attach_widened(weft_attacher attach, const void *device,
                                             weft_executor *executor, weft_arena *arena);

#endif
