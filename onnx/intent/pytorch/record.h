/* What PyTorch's default exporter records in a file's metadata: the module's parameters and
 * buffers, what each folded initializer was computed from, and the call behind each node. All are
 * Python's printed forms. Text of another form reads as if it were absent. */
#ifndef WEFT_ONNX_INTENT_PYTORCH_RECORD_H
#define WEFT_ONNX_INTENT_PYTORCH_RECORD_H

#include "core/table.h"
#include "onnx/model/model.h"

/* A stretch of a longer text. */
typedef struct weft_word {
    const char *start;
    size_t length;
} weft_word;

static inline void *weft_table_word(const weft_table *table, weft_word word) {
    return weft_table_get(table, word.start, word.length);
}

/* ---- The module's tensors ---- */

typedef struct weft_recorded {
    const char *target;      /* its name in the module: "fc.weight" */
    const char *placeholder; /* its name in calls: "p_fc_weight" */
    bool is_parameter;       /* or else a buffer */
    bool is_mutated;         /* by the forward pass */
} weft_recorded;

typedef struct weft_record_table {
    bool present;
    weft_recorded **tensors;
    int count;
    weft_table by_name, by_placeholder;
    weft_word *outputs; /* the calls whose results the module returns */
    int output_count;
    weft_table unfolded; /* the model's inputs and its nodes' results */
} weft_record_table;

WEFT_CHECKED weft_status weft_record_read(weft_arena *arena, const weft_onnx_model *model,
                                          weft_record_table *record);

/* ---- Folded initializers ---- */

/* Finds the next name in a list such as "['fc.weight', 't']", which may be NULL. */
bool weft_next_quoted(const char **cursor, weft_word *name);

typedef struct weft_folding {
    const weft_recorded *parameter; /* the first that it is or was folded from, or NULL */
    bool detached;                  /* by way of a detach */
    bool computed;                  /* by arithmetic, and not just by moving elements */
} weft_folding;

weft_folding weft_folding_of(const weft_record_table *record,
                             const weft_onnx_initializer *initializer);

/* Adds the names that an initializer has, or was folded from. */
WEFT_CHECKED weft_status weft_find_held(weft_arena *arena, const weft_onnx_model *model,
                                        weft_table *names);

/* ---- Calls, such as
 * `%add_3 : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%x, 1), ...`.
 * All the nodes that one call became have its text. */

/* "add_3", or an empty word for a node without a call, or for NULL. */
weft_word weft_call_name(const weft_onnx_node *node);

/* Whether a call's name comes from one of these operators, as "add_3" does from "add". */
bool weft_is_named_after(weft_word name, const char *operators);

/* Whether the call is of one of these aten operators, which spaces separate. */
bool weft_call_is(const weft_onnx_node *node, const char *operators);

/* The text of an argument, given by position or by keyword, or NULL if it has its default. */
const char *weft_call_argument(const weft_onnx_node *node, int position, const char *keyword);

/* That argument as a number: 0 if it is absent, None or False, 1 if True, and otherwise NaN. */
double weft_call_number(const weft_onnx_node *node, int position, const char *keyword);

/* Finds the next value that the call reads, such as "x". The cursor starts as NULL. */
bool weft_call_next_value(const weft_onnx_node *node, const char **cursor, weft_word *name);

#endif
