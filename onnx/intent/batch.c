/* Finds a batch's sample axes and its loss's target from one pair of probes (samples/probes.h). */
#include "onnx/intent/batch.h"

weft_batch_questions weft_training_questions(const weft_train_options *options, int output) {
    return (weft_batch_questions){.sample_axes = options->sample_axes,
                                  .has_loss = true,
                                  .batch_norm = options->batch_norm,
                                  .loss = {options->loss, output, .class_axis = options->class_axis,
                                           .holds = options->output_holds}};
}

static weft_status decide(weft_arena *arena, weft_probes *probes,
                          const weft_batch_questions *questions, weft_batch_intent *intent) {
    const weft_loss_question *loss = questions->has_loss ? &questions->loss : NULL;
    if (loss && (size_t)loss->holds > WEFT_HOLDS_PROBABILITIES)
        return weft_refuse("unknown `output_holds`");
    WEFT_TRY(weft_probes_open(probes));
    if (questions->spans_batches && (!loss || loss->kind == WEFT_LOSS_OUTPUT))
        WEFT_TRY(weft_trace_batch_size(probes));
    WEFT_TRY(weft_find_sample_axes(arena, probes, questions->sample_axes, &intent->axes));
    if (!loss)
        return NULL;
    weft_status status =
        weft_find_loss_target(&probes->first, &intent->axes, loss, &intent->target);
    if (!status && loss->kind == WEFT_LOSS_OUTPUT && questions->spans_batches)
        status = weft_find_loss_formula(arena, probes, loss->output, &intent->target.formula);
    return weft_within(status, "the loss on \"%s\"",
                       probes->feed->model->outputs[loss->output].name);
}

weft_status weft_intent_of_batch(weft_arena *arena, const weft_onnx_feed *feed,
                                 const weft_batch_questions *questions, weft_batch_intent *intent) {
    weft_probes probes = {.feed = feed};
    *intent = (weft_batch_intent){0};
    weft_status status = decide(arena, &probes, questions, intent);
    weft_probes_close(&probes);
    return weft_within(status, "%s", feed->model->path);
}
