/* What every rank must know of a model, which only the coordinator has read. */
#ifndef WEFT_TRAINER_MODEL_SIGNATURE_H
#define WEFT_TRAINER_MODEL_SIGNATURE_H

#include "trainer/model/session.h"
#include "weft/tensors.h"

typedef struct weft_outlined {
    const char *name;
    weft_tensor declared; /* without data; -1 on a dynamic axis */
    bool has_shape, is_setting;
    bool shared; /* an input that the caller says has no rows */
} weft_outlined;

typedef struct weft_outlined_list {
    weft_outlined *items;
    int count;
    weft_table by_name;
} weft_outlined_list;

typedef struct weft_outline {
    weft_outlined_list inputs, outputs, parameters;
    int loss_output;
    weft_tensors listed; /* the parameters, as the caller sees them */
} weft_outline;

/* Collective. Only the coordinator reads `shared`, and `output`, which is the loss's or NULL. */
WEFT_CHECKED weft_status weft_outline_share(weft_session *session, weft_strings shared,
                                            const char *output, weft_outline *outline);

/* The index of the one of that name, or -1. */
int weft_outlined_find(weft_outlined_list list, const char *name);

#endif
