/* What every rank must know of a model, which only the coordinator has read. */
#ifndef WEFT_TRAINER_MODEL_SIGNATURE_H
#define WEFT_TRAINER_MODEL_SIGNATURE_H

#include "trainer/model/session.h"
#include "weft/tensors.h"

typedef struct weft_port_spec {
    const char *name;
    weft_tensor declared; /* without data; -1 on a dynamic axis */
    bool has_shape, is_setting;
    bool shared; /* an input that the caller says has no rows */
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

/* Collective. Only the coordinator reads `shared`, and `output`, which is the loss's or NULL. */
WEFT_CHECKED weft_status weft_signature_share(weft_session *session, weft_strings shared,
                                              const char *output, weft_signature *signature);

/* The index of the one of that name, or -1. */
int weft_port_specs_find(weft_port_specs list, const char *name);

#endif
