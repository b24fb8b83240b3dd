/* The IR: values with concrete shapes, and nodes in the order in which they run. */
#ifndef WEFT_GRAPH_GRAPH_H
#define WEFT_GRAPH_GRAPH_H

#include "core/arena.h"
#include "core/tensor.h"
#include "graph/placement.h"

typedef struct weft_node weft_node;
typedef struct weft_builder weft_builder;
typedef struct weft_placing weft_placing;

typedef enum weft_role {
    WEFT_COMPUTED, /* by `producer` */
    WEFT_INPUT,    /* fed at each step, by name */
    WEFT_VARIABLE, /* kept between steps and shared by plans, by name */
    WEFT_CONSTANT, /* held in `data` */
} weft_role;

typedef enum weft_kind {
    WEFT_DENSE,
    WEFT_ROWS, /* selected rows of a table of the value's shape; see core/rows.h */
    WEFT_LIST, /* see ops/list.h */
} weft_kind;

/* Where a variable's first contents come from. */
typedef struct weft_source {
    enum {
        WEFT_FROM_ZEROS,
        WEFT_FROM_COORDINATOR, /* stored inside the model file */
        WEFT_FROM_FILE,
    } kind;
    const char *path;
    int64_t offset; /* bytes, of any alignment */
} weft_source;

typedef struct weft_value {
    int id;           /* its index in the graph */
    const char *name; /* may be NULL, except for inputs and variables */
    weft_dtype dtype;
    weft_shape shape;
    weft_kind kind;
    int64_t capacity;                   /* of selected rows: the most rows that can be selected */
    const struct weft_list_item *items; /* of a list */
    int length;                         /* of a list */
    weft_role role;
    bool unbatched;      /* an input whose axis 0 does not count the samples */
    bool counts_samples; /* a float64 scalar constant that is in proportion to the batch's size */
    bool from_weight;    /* a weight, frozen or not, or computed from a weight; not kept in plans */
    /* The result of a select that stands for an If or a Loop's exit; not kept in plans. */
    bool is_choice;
    bool varies;     /* in a plan: differs between micro-batches */
    int micro_batch; /* in an unrolled graph: the micro-batch that it belongs to */
    weft_node *producer;
    const void *data;
    weft_source source;
    weft_placement placements[WEFT_PLACED_AXES]; /* replicated until the graph is placed */
} weft_value;

typedef enum weft_section {
    WEFT_PRELUDE, /* what all micro-batches need first; only plans have it */
    WEFT_FORWARD,
    WEFT_BACKWARD,
    WEFT_UPDATE,
    WEFT_SECTION_COUNT
} weft_section;

/* The stage of a node that depends on no variable: each stage that needs it computes it. */
#define WEFT_ANY_STAGE (-1)

/* The most outputs of an op, unless it has one per input. */
#define WEFT_MAX_OUTPUTS 3
#define WEFT_VARIADIC INT32_MAX

/* What a primitive means. Kernels, in devices/, say how it is computed. */
typedef struct weft_op_def {
    const char *name; /* as plans store it */
    /* Attributes are a struct of int64_t and double fields only, which plans store word by word. */
    size_t attributes_size;
    int min_inputs, max_inputs;
    int outputs; /* WEFT_VARIADIC: one per input */
    int saved;   /* how many of the last outputs are state for the backward pass */

    /* Traits. A pass asks for these, and compares an op's address only to match a pattern. */
    bool elementwise; /* each result element comes from the inputs' elements at the same index */
    bool moves_data;  /* each result element is a copy of an element of input 0 */
    bool rearranges;  /* moves data, and every element of input 0 appears exactly once */
    bool is_view;     /* rearranges at no cost: the result is input 0's memory */
    bool looks_up;    /* reads only the slices of a table, input 0, that the ids in input 1 name */
    int factors; /* of a product (matmul, conv, attention): how many first inputs it multiplies */
    bool positional; /* treats an axis's elements by their position, unlike a sum or a softmax */
    bool updates;    /* an optimizer's step, with the inputs of ops/training/update.h */
    bool follows_update; /* it reads input 1, a variable, as the step's update leaves that */
    bool exchanges;      /* a collective: every rank runs it, even with nothing to contribute */
    bool sends;          /* it is needed even if none of its outputs is */
    bool in_place;       /* its kernels can write a result over an input that nothing reads later */
    bool opaque;         /* a user's operator: no pass knows what it computes, and it may fail */
    bool detaches;       /* no gradient passes through it, and that is no error */
    bool takes_rows;     /* its shape rule deals with inputs that are selected rows */
    uint32_t mutates;    /* bit i: overwrites input i, which must be a variable */
    uint32_t checks;     /* bit i: input i holds indices, and one out of range is a fault */

    /* It computes bfloat16 in float32, so each floating operand may have either type, whatever the
     * others have. Inference then leaves a result the type that it already has. */
    bool mixes_floats;
    /* Of an op that totals its input over the micro-batches: what unrolling adds each term with. */
    const struct weft_op_def *accumulates_with;

    /* Checks inputs and attributes, and sets each output's dtype and shape, and kind and capacity
     * if it is not dense. An op whose result's shape is a parameter, like reshape, finds it in its
     * first output and checks it. Call it through weft_node_infer. */
    weft_status (*infer)(weft_node *node);
    /* Emits the gradient of each floating-point input, given the outputs' (NULL for an output that
     * has none). Unneeded ones are pruned later. NULL: the op cannot be differentiated. */
    void (*gradient)(weft_builder *b, const weft_node *node, weft_value *const *dy,
                     weft_value **dx);
    /* See graph/placement_rule.h. NULL: the op only runs replicated. */
    void (*place)(const weft_node *node, weft_placing *placing);
    /* Arithmetic operations. NULL: one per element of the largest operand. */
    double (*cost)(const weft_node *node);
    /* For the few ops whose attributes speak of global positions: rewrites a copy of them for the
     * rank at `position`. `node` is the placed, global one. Kernels never see a placement. */
    void (*localize)(const weft_node *node, const weft_position *position, void *attributes);
} weft_op_def;

struct weft_node {
    int id; /* its index in the graph */
    const weft_op_def *op;
    const void *attributes;
    weft_value **inputs, **outputs;
    int input_count, output_count;
    weft_section section;
    int stage;          /* of the pipeline */
    int site;           /* shared by a forward node and the backward nodes that differentiate it */
    const char *origin; /* for messages: the model's node that it came from; never NULL */
    const weft_node *forward; /* of a backward op: the node whose state it may share, or NULL */
    bool allows_tf32; /* of a product: a GPU may round its float32 factors to TF32's 11 bits */
};

typedef struct weft_output {
    const char *name;
    weft_value *value;
} weft_output;

/* Initialize as {.arena = ...}. The arena owns the values and nodes; names and constants' data may
 * be borrowed. */
typedef struct weft_graph {
    weft_arena *arena;
    weft_value **values;
    weft_node **nodes;
    weft_output *outputs;
    int value_count, node_count, output_count;
} weft_graph;

/* Appends a copy of `like` that has no producer yet. */
WEFT_CHECKED weft_status weft_graph_add_value(weft_graph *graph, const weft_value *like,
                                              weft_value **value);

/* Appends a copy of `like`, with its own attributes and operand arrays, as its outputs' producer.
 * Nothing is inferred: passes use this, and everything else the builder. */
WEFT_CHECKED weft_status weft_graph_add_node(weft_graph *graph, const weft_node *like,
                                             weft_node **node);

WEFT_CHECKED weft_status weft_graph_add_output(weft_graph *graph, const char *name,
                                               weft_value *value);

/* Fills an empty graph with a copy of `from` that has the same ids, and borrows its names and data.
 */
WEFT_CHECKED weft_status weft_graph_copy(const weft_graph *from, weft_graph *to);

/* Points the node at its own copies of its attributes and operand arrays. */
WEFT_CHECKED weft_status weft_node_copy_parts(weft_arena *arena, weft_node *node);

/* An operand by its number: inputs first, then outputs. */
weft_value *weft_node_operand(const weft_node *node, int operand);

bool weft_op_mutates(const weft_op_def *op, int input);

/* Whether the op reads that input after it has been changed. No other read of a variable may. */
static inline bool weft_op_reads_updated(const weft_op_def *op, int input) {
    return op->follows_update && input == 1;
}

WEFT_CHECKED weft_status weft_node_infer(weft_node *node);

double weft_node_cost(const weft_node *node);

/* The type in which an op that `mixes_floats` computes on values of this type. */
static inline weft_dtype weft_arithmetic_dtype(weft_dtype dtype) {
    return dtype == WEFT_BF16 ? WEFT_F32 : dtype;
}

/* The memory that a value takes, row-major. */
size_t weft_value_bytes(const weft_value *value);

/* For each value's id, whether it is, or is computed from, a value of that role. */
WEFT_CHECKED weft_status weft_graph_find_dependents(weft_arena *arena, const weft_graph *graph,
                                                    weft_role role, bool **depends);

/* For each value's id, how many node inputs and graph outputs name it. */
WEFT_CHECKED weft_status weft_graph_count_reads(weft_arena *arena, const weft_graph *graph,
                                                int **reads);

#endif
