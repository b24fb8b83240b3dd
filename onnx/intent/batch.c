/* Finds a batch's sample axes and its losses' targets from one pair of probes (samples/probes.h).
 */
#include "onnx/intent/batch.h"

/* An added term's refusals name flags, which it has as keys of its own. */
static weft_status within_loss(weft_status status, const weft_onnx_model *model,
                               const weft_loss_term *term) {
    const char *output = model->outputs[term->output].name;
    return term->index ? weft_within(status,
                                     "the added loss on \"%s\" (whose flags go within its "
                                     "--add-loss, as KEY=VALUE without dashes)",
                                     output)
                       : weft_within(status, "the loss on \"%s\"", output);
}

static weft_status find_targets(weft_arena *arena, weft_probes *probes,
                                const weft_batch_questions *questions, weft_batch_intent *intent) {
    const weft_onnx_model *model = probes->feed->model;
    const weft_loss_formula **formulas;
    weft_loss_target *targets;
    WEFT_TRY_NEW(arena, formulas, questions->loss_count);
    WEFT_TRY_NEW(arena, targets, questions->loss_count);
    for (int i = 0; i < questions->loss_count && questions->spans_batches; i++) {
        const weft_loss_term *term = &questions->losses[i].term;
        if (term->kind == WEFT_LOSS_OUTPUT)
            WEFT_TRY(within_loss(weft_find_loss_formula(arena, probes, term->output, &formulas[i]),
                                 model, term));
    }
    for (int i = 0; i < questions->loss_count; i++) {
        const weft_loss_question *loss = &questions->losses[i];
        WEFT_TRY(
            within_loss(weft_find_loss_target(&probes->first, &intent->axes, loss, &targets[i]),
                        model, &loss->term));
        targets[i].formula = formulas[i];
    }
    intent->target = targets[0];
    intent->added = targets + 1;
    intent->added_count = questions->loss_count - 1;
    return NULL;
}

static weft_status decide(weft_arena *arena, weft_probes *probes,
                          const weft_batch_questions *questions, weft_batch_intent *intent) {
    bool joins_outputs = questions->loss_count == 0;
    for (int i = 0; i < questions->loss_count; i++) {
        const weft_loss_term *term = &questions->losses[i].term;
        if ((size_t)term->holds > WEFT_HOLDS_PROBABILITIES)
            return weft_refuse("unknown `output_holds`");
        joins_outputs |= term->kind == WEFT_LOSS_OUTPUT;
    }
    WEFT_TRY(weft_probes_open(probes));
    if (questions->spans_batches && joins_outputs)
        WEFT_TRY(weft_trace_batch_size(probes));
    WEFT_TRY(weft_find_sample_axes(arena, probes, questions->sample_axes, &intent->axes));
    return questions->loss_count ? find_targets(arena, probes, questions, intent) : NULL;
}

weft_status weft_intent_of_batch(weft_arena *arena, const weft_onnx_feed *feed,
                                 const weft_batch_questions *questions, weft_batch_intent *intent) {
    weft_probes probes = {.feed = feed};
    *intent = (weft_batch_intent){0};
    weft_status status = decide(arena, &probes, questions, intent);
    weft_probes_close(&probes);
    return weft_within(status, "%s", feed->model->path);
}
