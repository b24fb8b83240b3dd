/* What a lowering is written with. To add an operator, write its formula in the lower_*.c file of
 * its family, and add a row to the table at the end of that file. */
#ifndef WEFT_ONNX_LOWER_RULE_H
#define WEFT_ONNX_LOWER_RULE_H

#include "onnx/import/import.h"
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
    int64_t stream; /* of random numbers: its own, and another each time that a loop reaches it */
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

/* The variants of operators whose first input must, or may, be a sequence: a list of ops/list.h.
 * No other input is ever one. */
#define WEFT_ONNX_ON_SEQUENCE (-1)
#define WEFT_ONNX_ON_EITHER (-2)
/* But here every input may be a sequence or an empty optional, or be left out. */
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

/* ---- Loops, which are unrolled ---- */

/* What one import may unroll: a subgraph counts its bulk and its nodes', each time it runs. */
#define WEFT_ONNX_MAX_UNROLLED 131072

/* Counts `times` x `nodes` against that limit, and rejects them if they exceed it. */
bool weft_onnx_unroll(weft_builder *b, const weft_onnx_call *node, int64_t times, int64_t nodes);

/* Lowers one run of a subgraph of the node, and returns its outputs; NULL on failure. If the run
 * counts only where the data makes a bool scalar true, that is `gate`, and otherwise NULL. */
weft_value **weft_onnx_lower_subgraph(weft_builder *b, const weft_onnx_call *node,
                                      const weft_onnx_subgraph *graph, weft_value *const *inputs,
                                      weft_value *gate);

/* An optional that has a value is that value. An empty one is a list of this length. */
#define WEFT_ONNX_NOTHING (-1)

/* A sequence of these tensors. */
weft_value *weft_onnx_sequence(weft_builder *b, weft_value *const *tensors, int count);

/* The slices of x along an axis, each without it; NULL on failure. */
weft_value **weft_onnx_unstack(weft_builder *b, weft_value *x, int axis);

/* Joins tensors along a new axis. */
weft_value *weft_onnx_stack(weft_builder *b, weft_value *const *tensors, int count, int64_t axis);

/* ---- Shared by several families ---- */

/* Bit i is set if the list names axis i of `rank`. Rejects an axis out of range or repeated. */
int64_t weft_onnx_axes(weft_builder *b, weft_onnx_list axes, int rank);

/* Whether the list is present with `count` items. Rejects it otherwise. */
bool weft_onnx_expect_count(weft_builder *b, const char *name, weft_onnx_list list, int count);

/* x without the axes whose bits are set, which have size one. */
weft_value *weft_onnx_drop_axes(weft_builder *b, weft_value *x, int64_t axes);

/* x with axes of size one, at the listed places of the result. */
weft_value *weft_onnx_add_axes(weft_builder *b, weft_value *x, weft_onnx_list list);

/* Cuts all of an axis into `count` pieces: of the given sizes, or else each of `chunk` or what is
 * left. */
void weft_onnx_cut(weft_builder *b, weft_value *x, int axis, const int64_t *sizes, int64_t chunk,
                   weft_value **pieces, int count);

/* The vector v, shaped to broadcast along axis 1 of x. */
weft_value *weft_onnx_per_channel(weft_builder *b, weft_value *v, const weft_value *x);

/* Adds copies of the scalar `fill` at both ends of an axis. */
weft_value *weft_onnx_pad(weft_builder *b, weft_value *x, int axis, int64_t before, int64_t after,
                          weft_value *fill);

/* int64 [count]: 0, 1, 2, ... */
weft_value *weft_onnx_count_up(weft_builder *b, int64_t count);

#endif
