/* What every rank must know of a model, which only the coordinator has read. */
#ifndef WEFT_TRAINER_SESSION_SIGNATURE_H
#define WEFT_TRAINER_SESSION_SIGNATURE_H

#include "comm/comm.h"
#include "core/table.h"
#include "onnx/model/model.h"
#include "weft/tensors.h"

typedef struct weft_port_spec {
    const char *name;
    weft_tensor declared; /* without data; -1 on a dynamic axis */
    bool has_shape, is_setting;
    bool holds_offsets; /* by which an EmbeddingBag cuts another input */
    bool shared;        /* an input that the caller says has no rows */
    bool is_constant;   /* a buffer that never changes, which plans may rely on */
} weft_port_spec;

typedef struct weft_port_specs {
    weft_port_spec *items;
    int count;
    weft_table by_name;
} weft_port_specs;

typedef struct weft_signature {
    weft_port_specs inputs, outputs, parameters;
    int loss_output;
    weft_tensors listed; /* the parameters, as the caller sees them */
} weft_signature;

/* On the coordinator. `output` names the loss's, or is NULL for the first. */
WEFT_CHECKED weft_status weft_signature_list(weft_arena *arena, const weft_onnx_model *model,
                                             weft_strings shared, const char *output,
                                             weft_signature *signature);

/* Collective. Gives the coordinator's to all ranks, whose own start as {0}. */
WEFT_CHECKED weft_status weft_signature_share(weft_comm *comm, weft_arena *arena,
                                              weft_signature *signature);

/* The index of the one of that name, or -1. */
int weft_port_specs_find(weft_port_specs list, const char *name);

#endif
