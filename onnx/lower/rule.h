/* What a lowering is written with. To add an operator, write its formula in its family's file in
 * this folder, and add a row to the table at the end of that file. */
#ifndef WEFT_ONNX_LOWER_RULE_H
#define WEFT_ONNX_LOWER_RULE_H

#include "onnx/lower/context.h"
#include "ops/ops.h"

#define WEFT_ONNX_OLDEST_OPSET 7
#define WEFT_ONNX_NEWEST_OPSET 29

/* A node, with its inputs looked up. */
typedef struct weft_onnx_call {
    const weft_onnx_import *import;
    const weft_onnx_node *source;
    int64_t opset;
    int64_t variant; /* the rule's */
    /* As many as the rule allows, NULL where an optional one is left out. */
    weft_value **inputs;
    /* For each input, the initializer that it is, or NULL. */
    const weft_onnx_initializer **initializers;
    /* One for each of the node's. One that a lowering leaves NULL is refused if it is read. */
    weft_value **outputs;
    int input_count, output_count;
    bool *attributes_read;
    struct weft_onnx_scope *scope;
    /* This node's random stream; a new one each time that a loop reaches the node. */
    int64_t stream;
} weft_onnx_call;

typedef struct weft_onnx_rule {
    const char *op_type;
    /* Of an operator's rows, which are in order, the last one that is old enough applies. */
    int since_opset;
    int min_inputs, max_inputs; /* if max_inputs is WEFT_VARIADIC, none may be left out */
    /* Returns the first output. An attribute that it does not ask for is refused. */
    weft_value *(*lower)(weft_builder *b, weft_onnx_call *node);
    int64_t variant; /* tells apart the operators that share a lowering */
} weft_onnx_rule;

/* Values of `variant` for an operator whose first input must be a sequence (a list of ops/list.h),
 * or may be. Its other inputs are tensors. */
#define WEFT_ONNX_ON_SEQUENCE (-1)
#define WEFT_ONNX_ON_EITHER (-2)
/* The `variant` of an operator whose inputs may each be a sequence, an empty optional or left
 * out. */
#define WEFT_ONNX_ON_ANYTHING (-3)

/* The families. Each ends with an empty row. */
extern const weft_onnx_rule weft_onnx_activation_rules[], weft_onnx_arithmetic_rules[],
    weft_onnx_attention_rules[], weft_onnx_bag_rules[], weft_onnx_constant_rules[],
    weft_onnx_control_rules[], weft_onnx_einsum_rules[], weft_onnx_indexing_rules[],
    weft_onnx_layer_rules[], weft_onnx_linear_attention_rules[], weft_onnx_loss_rules[],
    weft_onnx_norm_rules[], weft_onnx_packing_rules[], weft_onnx_piece_rules[],
    weft_onnx_random_rules[], weft_onnx_recurrent_rules[], weft_onnx_reduction_rules[],
    weft_onnx_resize_rules[], weft_onnx_sampling_rules[], weft_onnx_sequence_rules[],
    weft_onnx_shape_rules[], weft_onnx_signal_rules[], weft_onnx_window_rules[];

typedef struct weft_onnx_family {
    const char *name; /* as the manual's table has it */
    const weft_onnx_rule *rules;
} weft_onnx_family;

/* Ends with an empty one. */
extern const weft_onnx_family weft_onnx_families[];

/* For every operator that the user has registered. */
extern const weft_onnx_rule weft_onnx_custom_rule;

/* Each returns NULL if there is none. Only the second knows the user's operators. */
const weft_onnx_rule *weft_onnx_find_rule(const char *op_type, int64_t opset);
const weft_onnx_rule *weft_onnx_rule_of(const weft_onnx_model *model, const weft_onnx_node *node);

/* ---- Attributes. One of the wrong kind is rejected, and then counts as absent. ---- */

typedef struct weft_onnx_list {
    const int64_t *items; /* NULL if the list is absent */
    int count;
} weft_onnx_list;

/* NULL if absent. */
const weft_onnx_attribute *weft_onnx_attribute_of(weft_builder *b, weft_onnx_call *node,
                                                  const char *name, weft_onnx_attribute_kind kind);

int64_t weft_onnx_int(weft_builder *b, weft_onnx_call *node, const char *name, int64_t otherwise);
int64_t weft_onnx_required_int(weft_builder *b, weft_onnx_call *node, const char *name);
/* An integer that must be 0 or 1. */
bool weft_onnx_flag(weft_builder *b, weft_onnx_call *node, const char *name, bool otherwise);
double weft_onnx_float(weft_builder *b, weft_onnx_call *node, const char *name, double otherwise);
weft_onnx_list weft_onnx_ints(weft_builder *b, weft_onnx_call *node, const char *name);

/* The place of a string among the values that weft implements, of which the first is the default.
 */
int weft_onnx_choice(weft_builder *b, weft_onnx_call *node, const char *name,
                     const char *const *choices);
#define WEFT_ONNX_CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* ---- Inputs that must be known at import. One that is not is rejected, and counts as absent. */

const weft_value *weft_onnx_known(weft_builder *b, const weft_onnx_call *node, int input);
weft_onnx_list weft_onnx_known_ints(weft_builder *b, const weft_onnx_call *node, int input);
weft_shape weft_onnx_known_shape(weft_builder *b, const weft_onnx_call *node, int input);
double weft_onnx_known_number(weft_builder *b, const weft_onnx_call *node, int input,
                              double otherwise);

/* A list or a number that was the attribute `name` until it became an input in opset `since`. */
weft_onnx_list weft_onnx_moved_ints(weft_builder *b, weft_onnx_call *node, const char *name,
                                    int input, int since);
double weft_onnx_moved_number(weft_builder *b, weft_onnx_call *node, const char *name, int input,
                              int since, double otherwise);

/* ---- Optionals ---- */

/* An optional that has a value is that value. An empty one is a list of this length. */
#define WEFT_ONNX_NOTHING (-1)

/* ---- Checking lists ---- */

/* Bit i is set if the list names axis i of `rank`. Rejects an axis out of range or repeated. */
int64_t weft_onnx_axes(weft_builder *b, weft_onnx_list axes, int rank);

/* Whether the list is present with `count` items. Rejects it otherwise. */
bool weft_onnx_expect_count(weft_builder *b, const char *name, weft_onnx_list list, int count);

#endif
