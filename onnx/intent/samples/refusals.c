/* Refusing to cut, shuffle or join batches where that could change what a model computes. */
#include "onnx/intent/samples/refusals.h"

#include <inttypes.h>

#include "core/shell.h"

/* NAME=AXIS, ready to paste after --sample-axis. */
static const char *flag_for(weft_arena *arena, const char *name, int axis) {
    const char *value = weft_arena_printf(arena, "%s=%d", name, axis);
    return value ? weft_shell_word(arena, value) : NULL;
}

weft_status weft_check_sample_axis(weft_arena *arena, const weft_sample_axes *axes) {
    if (!axes->rival)
        return NULL;
    const char *flag = flag_for(arena, axes->rival->name, 0);
    WEFT_TRY_POINTER(flag);
    return weft_refuse(
        "\"%s\" seems to have its samples on axis %d, as time-major data has: %s combines the rows "
        "of axis 0, which is where weft cuts batches. Export the model with its samples first "
        "(batch_first=True) and save the data so, or feed it whole, as `weft run` does without "
        "--batch. If axis 0 does count the samples, pass --sample-axis %s",
        axes->rival->name, axes->rival_axis, axes->mixer ? axes->mixer : axes->orderer, flag);
}

weft_status weft_check_batches(weft_arena *arena, const weft_sample_axes *axes, int64_t samples,
                               int64_t batch) {
    /* One batch of everything is right on either axis, unless a smaller one was meant. */
    bool rival_is_cut =
        axes->rival && axes->rival->shape.dims[axes->rival_axis] < 0 && axes->rival_size > batch;
    if (samples > batch || rival_is_cut)
        WEFT_TRY(weft_check_sample_axis(arena, axes));
    if (samples <= batch || !axes->orderer || axes->flagged)
        return NULL;
    const char *flag = flag_for(arena, axes->first_input, 0);
    WEFT_TRY_POINTER(flag);
    return weft_refuse(
        "%s picks rows by their place on axis 0, as with a graph's nodes or the steps of a series, "
        "so cutting the data into batches would change the result. Feed all rows at once with "
        "--batch %" PRId64 ". If each row is a sample that may land in any batch, pass "
        "--sample-axis %s, and --no-shuffle if their order matters",
        axes->orderer, samples, flag);
}

weft_status weft_check_joining(weft_arena *arena, const weft_onnx_model *model,
                               const weft_sample_axes *axes) {
    WEFT_TRY(weft_check_sample_axis(arena, axes));
    for (int i = 0; i < model->output_count; i++) {
        const weft_output_samples *output = &axes->outputs[i];
        if (!output->mixer || output->flagged)
            continue;
        const char *name = model->outputs[i].name;
        const char *flag = flag_for(arena, name, output->on.axis < 0 ? 0 : output->on.axis);
        WEFT_TRY_POINTER(flag);
        return weft_refuse("output \"%s\" depends on which samples share a batch, through %s, so "
                           "its batches cannot be joined; leave out --batch. If it has a part for "
                           "each sample, --sample-axis %s joins them all the same",
                           name, output->mixer, flag);
    }
    return NULL;
}
