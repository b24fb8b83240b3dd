/* What the decisions about training share while they are made. */
#ifndef WEFT_ONNX_INTENT_INQUIRY_H
#define WEFT_ONNX_INTENT_INQUIRY_H

#include <string.h>

#include "onnx/intent/pytorch/record.h"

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

/* Gives the model more initializers, which are not among the file's. All of them move. */
WEFT_CHECKED weft_status weft_inquiry_append(weft_inquiry *q, const weft_onnx_initializer *more,
                                             int count);

/* The initializer of this name if the file's main graph has it, or NULL. */
const weft_onnx_initializer *weft_own_initializer(const weft_inquiry *q, const char *name);

static inline bool weft_starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static inline bool weft_node_is(const weft_onnx_node *node, const char *type) {
    return node && !strcmp(node->type, type);
}

/* Each returns "" for one that the node lacks. */
static inline const char *weft_node_input(const weft_onnx_node *node, int input) {
    return input < node->input_count ? node->inputs[input] : "";
}

static inline const char *weft_node_result(const weft_onnx_node *node) {
    return node->output_count ? node->outputs[0] : "";
}

/* The node's integer attribute of this name, or `otherwise`. */
int64_t weft_node_integer(const weft_onnx_node *node, const char *name, int64_t otherwise);

/* Whether the first `length` characters of `text` are one of `words`, which spaces separate. */
bool weft_is_among(const char *text, size_t length, const char *words);

static inline bool weft_node_is_among(const weft_onnx_node *node, const char *types) {
    return node && weft_is_among(node->type, strlen(node->type), types);
}

/* Whether all elements are equal, as in a fresh norm's weight or a zero bias. */
bool weft_is_uniform(const weft_onnx_initializer *tensor);

bool weft_is_from_pytorch(const weft_onnx_model *model);

/* Whether a BatchNormalization is in training mode, as written or as PyTorch's record has it. */
bool weft_norm_trains(const weft_onnx_model *model, const weft_onnx_node *node);

#endif
