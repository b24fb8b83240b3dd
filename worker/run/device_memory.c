/* An input is screened by its sum, which is finite only if all its terms are. */
#include "worker/run/device_memory.h"

#include <math.h>

#include "ops/reduce.h"
#include "worker/bind/attach.h"
#include "worker/run/streamed.h"

static weft_status prepare_screen(const weft_program *program, int input, weft_bound **screen) {
    static const weft_reduce_attributes total = {WEFT_REDUCE_SUM, .axes = 1};
    weft_worker *worker = program->streamed->launches.worker;
    weft_tensor x = program->inputs[input].tensor;
    weft_operand *operands;
    weft_bound *made;
    WEFT_TRY_NEW(worker->arena, operands, 2);
    WEFT_TRY_NEW(worker->arena, made, 1);
    operands[0].tensor =
        (weft_tensor){NULL, x.dtype, WEFT_SHAPE(weft_shape_count(&x.shape)), worker->device.id};
    operands[1].tensor = (weft_tensor){NULL, x.dtype, WEFT_SHAPE(1), worker->device.id};
    made->executor = (weft_executor){&weft_op_reduce, &total,           operands,
                                     operands + 1,    .input_count = 1, .output_count = 1};
    WEFT_TRY(weft_worker_attach(worker, made, NULL));
    operands[0].tensor.data = weft_streamed_staged_input(program, input);
    WEFT_TRY(worker->device.allocate(worker->arena, sizeof(double), &operands[1].tensor.data));
    WEFT_TRY(worker->device.allocate(worker->arena, made->executor.scratch_bytes,
                                     &made->executor.scratch));
    *screen = made;
    return NULL;
}

weft_status weft_program_screen_input(weft_program *program, int input, bool *is_finite) {
    weft_streamed *s = program->streamed;
    weft_streams *streams = program->worker->streams;
    weft_dtype dtype = program->inputs[input].tensor.dtype;
    double stored, sum;
    *is_finite = false;
    if (dtype != WEFT_F32 && dtype != WEFT_F64)
        return NULL;
    if (!s->screens[input])
        WEFT_TRY(prepare_screen(program, input, &s->screens[input]));
    weft_executor *screen = &s->screens[input]->executor;
    WEFT_TRY(streams->driver->await(streams->compute, s->uploaded));
    WEFT_TRY(screen->kernel->run(screen));
    WEFT_TRY(
        weft_streams_read(streams, &stored, screen->outputs->tensor.data, weft_dtype_size(dtype)));
    weft_convert(&sum, WEFT_F64, &stored, dtype, 1);
    *is_finite = isfinite(sum);
    return NULL;
}

const void *weft_program_output_on_device(const weft_program *program, int output) {
    return program->streamed->outputs[output];
}
