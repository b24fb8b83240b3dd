/* The widening kernel. Its scratch memory holds a float32 copy of each bfloat16 operand, and after
 * those the scratch of whichever inner kernel is running. */
#include "devices/widen.h"

enum {
    ALIGNMENT = 64
};

/* Widens an input or rounds an output. An operand that needs neither has no kernel here. */
typedef struct conversion {
    weft_executor executor;
    weft_operand from, to;
    size_t copy_offset;
} conversion;

typedef struct widened {
    weft_executor inner;
    conversion *conversions; /* by operand */
    size_t copy_bytes;
} widened;

static int operand_count(const weft_executor *executor) {
    return executor->input_count + executor->output_count;
}

static weft_status run_conversion(conversion *c, const weft_executor *inner, void *from, void *to) {
    c->from.tensor.data = from;
    c->to.tensor.data = to;
    c->executor.scratch = inner->scratch;
    return c->executor.kernel->run(&c->executor);
}

static weft_status run_widened(weft_executor *executor) {
    widened *self = executor->state;
    weft_executor *inner = &self->inner;
    inner->scratch = (char *)executor->scratch + self->copy_bytes;
    inner->origin = executor->origin;
    for (int i = 0; i < operand_count(executor); i++) {
        conversion *c = &self->conversions[i];
        void *given = weft_executor_operand(executor, i)->tensor.data;
        void *used = c->executor.kernel ? (char *)executor->scratch + c->copy_offset : given;
        weft_executor_operand(inner, i)->tensor.data = used;
        if (c->executor.kernel && i < executor->input_count)
            WEFT_TRY(run_conversion(c, inner, given, used));
    }
    WEFT_TRY(inner->kernel->run(inner));
    for (int i = 0; i < executor->output_count; i++) {
        conversion *c = &self->conversions[executor->input_count + i];
        if (c->executor.kernel)
            WEFT_TRY(run_conversion(c, inner, inner->outputs[i].tensor.data,
                                    executor->outputs[i].tensor.data));
    }
    return NULL;
}

/* By the inner kernel's `needs_host`. */
static const weft_kernel_def widening_kernels[] = {{.run = run_widened},
                                                   {.run = run_widened, .needs_host = true}};

bool weft_has_bf16_operand(const weft_executor *executor) {
    for (int i = 0; executor->op->mixes_floats && i < operand_count(executor); i++)
        if (weft_executor_operand(executor, i)->tensor.dtype == WEFT_BF16)
            return true;
    return false;
}

weft_status weft_widen_executor(weft_arena *arena, const weft_executor *executor,
                                weft_executor *wide) {
    const weft_executor *forward = executor->forward;
    *wide = *executor;
    if (forward && forward->kernel && forward->kernel->run == run_widened)
        wide->forward = &((const widened *)forward->state)->inner;
    WEFT_TRY_NEW(arena, wide->inputs, operand_count(executor));
    wide->outputs = wide->inputs + wide->input_count;
    for (int i = 0; i < operand_count(executor); i++) {
        weft_operand *x = &wide->inputs[i];
        *x = *weft_executor_operand(executor, i);
        if (x->tensor.dtype != WEFT_BF16)
            continue;
        *x = (weft_operand){x->tensor, i < executor->input_count ? x->layout : NULL,
                            .request = x->request == WEFT_SKIP ? WEFT_SKIP : WEFT_WRITE};
        x->tensor.dtype = WEFT_F32;
    }
    return NULL;
}

static weft_status attach_conversion(weft_attacher attach, const void *device,
                                     const weft_operand *from, const weft_operand *to,
                                     weft_arena *arena, conversion *c) {
    c->from = (weft_operand){.tensor = from->tensor, .layout = from->layout};
    c->to = (weft_operand){.tensor = to->tensor, .layout = to->layout};
    c->executor = weft_conversion(&c->from, &c->to);
    return attach(device, &c->executor, arena);
}

weft_status weft_attach_widened(weft_attacher attach, const void *device, weft_executor *executor,
                                weft_arena *arena) {
    widened *self;
    WEFT_TRY_NEW(arena, self, 1);
    WEFT_TRY_NEW(arena, self->conversions, operand_count(executor));
    WEFT_TRY(weft_widen_executor(arena, executor, &self->inner));
    WEFT_TRY(attach(device, &self->inner, arena));
    size_t inner_scratch = self->inner.scratch_bytes;
    uint32_t widened_inputs = 0; /* are read before any output is written */
    for (int i = 0; i < operand_count(executor); i++) {
        weft_operand *own = weft_executor_operand(executor, i), *wide = &self->inner.inputs[i];
        conversion *c = &self->conversions[i];
        bool is_input = i < executor->input_count;
        if (own->tensor.dtype != WEFT_BF16) {
            *own = *wide;
            own->overwrites = 0;
            continue;
        }
        if (!is_input)
            *own =
                (weft_operand){own->tensor, .request = wide->request, .overwrites = widened_inputs};
        else if (i < 32)
            widened_inputs |= 1U << i;
        own->layout = wide->layout;
        if (own->request == WEFT_SKIP || weft_shape_count(&own->tensor.shape) == 0)
            continue;
        WEFT_TRY(attach_conversion(attach, device, is_input ? own : wide, is_input ? wide : own,
                                   arena, c));
        c->copy_offset = self->copy_bytes;
        self->copy_bytes += (weft_operand_bytes(wide) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        if (c->executor.scratch_bytes > inner_scratch)
            inner_scratch = c->executor.scratch_bytes;
    }
    executor->kernel = &widening_kernels[self->inner.kernel->needs_host];
    executor->state = self;
    executor->scratch_bytes = self->copy_bytes + inner_scratch;
    return NULL;
}
