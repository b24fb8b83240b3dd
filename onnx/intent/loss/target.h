/* What the output that a loss is taken on holds: where its samples and classes lie, and whether it
 * has logits or probabilities. */
#ifndef WEFT_ONNX_INTENT_LOSS_TARGET_H
#define WEFT_ONNX_INTENT_LOSS_TARGET_H

#include "onnx/intent/loss/formula.h"
#include "onnx/intent/loss/range.h"
#include "onnx/intent/loss/terms.h"

typedef struct weft_loss_question {
    weft_loss_term term;
    weft_shape label_shape; /* axis 0 is not read; without axes if there are no labels */
    bool holds_if_in_doubt; /* the term's `holds` yields to an ending that leaves no doubt */
    bool on_host;           /* as in weft_loss_form */
} weft_loss_question;

typedef struct weft_loss_target {
    weft_loss_kind kind;
    int output;
    int term;                 /* its index */
    double weight;            /* of an added term */
    weft_shape label_shape;   /* axis 0 is not read */
    int rank;                 /* of the output, in a batch of several samples */
    weft_sample_axis samples; /* this axis is moved to the front, to match the labels */
    weft_loss_form form;      /* of the output after that move */
    bool logarithms;          /* the output holds log-probabilities */
    /* The loss reads the input of the output's final softmax or sigmoid. */
    bool through_logits;
    const weft_loss_formula *formula; /* to validate WEFT_LOSS_OUTPUT with, or NULL */
} weft_loss_target;

/* Fills `target`. It appends nodes to the probe, and those have no sample marks. */
WEFT_CHECKED weft_status weft_find_loss_target(weft_probe *probe, const weft_sample_axes *axes,
                                               const weft_loss_question *question,
                                               weft_loss_target *target);

/* What an output of that range holds; WEFT_HOLDS_AUTO if that is in doubt. */
weft_output_holds weft_holds_by_range(const weft_range *range);

/* What the output holds for that loss, by its last nodes alone; WEFT_HOLDS_AUTO if in doubt. */
WEFT_CHECKED weft_status weft_find_ending(const weft_onnx_feed *feed,
                                          const weft_loss_question *question,
                                          weft_output_holds *holds);

/* The first moves an output's samples to axis 0. The second maps an axis of that result back to the
 * output's own axis. */
weft_value *weft_samples_first(weft_builder *b, weft_value *y, weft_sample_axis samples);
int weft_axis_in_output(int axis, weft_sample_axis samples);

/* As weft_build_loss, on the model's own output for a batch of `rows` samples. */
weft_loss weft_build_target_loss(weft_builder *b, const weft_loss_target *target,
                                 weft_value *output, int64_t rows);

#endif
