/* A model with lookup tables over its names, shared by the decisions about training. */
#ifndef WEFT_ONNX_INTENT_INQUIRY_H
#define WEFT_ONNX_INTENT_INQUIRY_H

#include "onnx/intent/pytorch/record.h"
#include "onnx/model/node.h"

typedef struct weft_inquiry {
    weft_arena *arena;   /* for what the model keeps */
    weft_arena *scratch; /* for everything else */
    weft_onnx_model *model;
    weft_record_table record;
    weft_table initializers; /* by name */
    weft_table producers;    /* from a value's name to its node */
    weft_table readers;      /* from a value's name to the last node that reads it */
    weft_table shared;       /* the names that are read more than once */
} weft_inquiry;

/* Fills the tables of names anew. */
WEFT_CHECKED weft_status weft_inquiry_index(weft_inquiry *q);

/* Appends initializers that the file does not list. The model's array is reallocated, so earlier
 * pointers to initializers become invalid. */
WEFT_CHECKED weft_status weft_inquiry_append(weft_inquiry *q, const weft_onnx_initializer *more,
                                             int count);

/* The initializer of this name if the file's main graph has it, or NULL. */
const weft_onnx_initializer *weft_own_initializer(const weft_inquiry *q, const char *name);

/* Whether all elements are equal, as in a fresh norm's weight or a zero bias. */
bool weft_is_uniform(const weft_onnx_initializer *tensor);

bool weft_is_from_pytorch(const weft_onnx_model *model);

/* Whether a BatchNormalization is in training mode, as written or as PyTorch's record has it. */
bool weft_norm_trains(const weft_onnx_model *model, const weft_onnx_node *node);

#endif
