/* Putting the questions of onnx/intent/batch.h to a model and its matched arrays. */
#include "devices/cpu/cpu.h"
#include "onnx/intent/training/objections.h"
#include "trainer/loader/sources.h"

weft_status weft_sources_feed(const weft_sources *sources, const weft_onnx_model *model,
                              int64_t rows, weft_onnx_feed *feed) {
    weft_tensor *inputs =
        weft_arena_copy(sources->arena, sources->inputs, model->input_count, sizeof *inputs);
    WEFT_TRY_POINTER(inputs);
    *feed = (weft_onnx_feed){model, inputs, sources->batched,
                             .rows = rows ? rows : sources->samples, .evaluate = weft_cpu_evaluate};
    return weft_sources_shape_ragged(sources, model, feed->rows, inputs, &feed->ragged);
}

/* Ranks share the rows of whole arrays too. That only spreads the work: the result is the same
 * whichever inputs they share. */
static weft_status interpret_whole(weft_sources *sources, const weft_onnx_model *model) {
    weft_onnx_feed feed;
    for (int i = 0; i < model->input_count; i++)
        sources->batched[i] &=
            sources->samples && sources->inputs[i].shape.dims[0] == sources->samples;
    WEFT_TRY(weft_sources_feed(sources, model, 0, &feed));
    return weft_within(weft_keep_inputs_in_line(&feed, sources->batched), "%s", model->path);
}

weft_status weft_sources_interpret(weft_sources *sources, const weft_onnx_model *model,
                                   weft_batch_questions questions, int64_t batch) {
    if (!batch)
        return interpret_whole(sources, model);
    const weft_sample_axes *axes = &sources->intent.axes;
    weft_onnx_feed feed;
    bool several = sources->samples > batch;
    questions.spans_batches &= several;
    questions.loss.label_shape = sources->label_shape;
    WEFT_TRY(weft_sources_feed(sources, model, several ? batch : sources->samples, &feed));
    feed.trains = questions.has_loss;
    WEFT_TRY(weft_intent_of_batch(sources->arena, &feed, &questions, &sources->intent));
    weft_status status = questions.has_loss
                             ? weft_check_batches(sources->arena, axes, sources->samples, batch)
                         : several ? weft_check_joining(sources->arena, model, axes)
                                   : NULL;
    /* The exporter may be the cause, as when it has folded a class token into one for each row. */
    if (status && questions.has_loss)
        status = weft_first_error(weft_intent_check_training(model, questions.batch_norm), status);
    return weft_within(status, "%s", model->path);
}
