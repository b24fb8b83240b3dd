/* What every rank must know of a model, which only the coordinator has read. */
#ifndef WEFT_TRAINER_SESSION_SIGNATURE_H
#define WEFT_TRAINER_SESSION_SIGNATURE_H

#include "comm/comm.h"
#include "core/table.h"
#include "onnx/intent/loss/terms.h"
#include "trainer/batch.h"
#include "weft/tensors.h"

typedef struct weft_port_spec {
    const char *name;
    weft_tensor declared; /* without data; -1 on a dynamic axis */
    bool has_shape, is_setting;
    bool holds_offsets; /* by which an EmbeddingBag cuts another input */
    bool shared;        /* an input that the caller says has no rows */
    bool is_constant;   /* a buffer that never changes, which plans may rely on */
    bool is_left_out;   /* an input that inference does not need for the outputs that were chosen */

    /* Of labels: their loss term's kind and output, and whether validation has that term. */
    weft_loss_kind loss;
    int output;
    bool is_validated;
} weft_port_spec;

typedef struct weft_port_specs {
    weft_port_spec *items;
    int count;
    weft_table by_name;
} weft_port_specs;

typedef struct weft_signature {
    weft_port_specs inputs, outputs, parameters;
    weft_port_specs labels; /* one for each term of the loss, even if it needs none */
    int loss_output;        /* of the main loss */
    weft_tensors listed;    /* the parameters, as the caller sees them */
} weft_signature;

/* On the coordinator. Inference leaves out the inputs that the model now has marked as unused. */
WEFT_CHECKED weft_status weft_signature_list(weft_arena *arena, const weft_onnx_model *model,
                                             weft_strings shared, weft_loss_terms terms,
                                             weft_signature *signature);

/* Collective. Gives the coordinator's to all ranks, whose own start as {0}. */
WEFT_CHECKED weft_status weft_signature_share(weft_comm *comm, weft_arena *arena,
                                              weft_signature *signature);

/* The index of the one of that name, or -1. */
int weft_port_specs_find(weft_port_specs list, const char *name);

/* A batch's inputs are the model's, and then the labels of each term. These give their number, one
 * of them, and whether an action reads it. */
int weft_batch_input_count(const weft_signature *signature);
const weft_port_spec *weft_batch_input_spec(const weft_signature *signature, int input);
bool weft_batch_input_is_read(const weft_signature *signature, int input, weft_action action);

#endif
