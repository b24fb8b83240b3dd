/* An ONNX model as the importer sees it, free of protobuf. onnx/file/ makes one from a file. */
#ifndef WEFT_ONNX_MODEL_MODEL_H
#define WEFT_ONNX_MODEL_MODEL_H

#include "core/chunk.h"
#include "core/file.h"
#include "graph/graph.h"
#include "proto/tensor.h"
#include "weft/weft.h"

/* How an input is read, which decides whether it can take ragged data; see bags.h. */
typedef struct weft_onnx_ragged {
    /* The input by which bags cut this one; itself if it holds their offsets. May be NULL. */
    const struct weft_onnx_port *offsets;
    bool last_offset; /* they have one entry more than there are bags */
    /* A node that reads it in another way, and one that reads its shape. Either may be NULL. */
    const struct weft_onnx_node *reader, *measurer;
} weft_onnx_ragged;

/* An input or output of the model. */
typedef struct weft_onnx_port {
    const char *name;
    const char *unsupported_type; /* such as "string" or "sequence"; NULL if `dtype` holds */
    weft_dtype dtype;
    bool has_shape;
    weft_shape shape;                      /* -1 on a dynamic axis */
    const char *axis_names[WEFT_MAX_RANK]; /* of dynamic axes; may be NULL */
    weft_onnx_ragged ragged;
    /* An output that is not asked for, or an input that weft_onnx_ask_for_only does not need. */
    bool unused;
    bool is_setting; /* an input whose floats set an operator up, such as the scales of a Resize */
    /* Of an output: the value that stands for it in a record's training graph, or NULL. */
    const char *training_value;
    bool only_in_training; /* the main graph lacks this output. It has no type and no shape */
} weft_onnx_port;

typedef enum weft_onnx_use {
    WEFT_ONNX_CONSTANT,  /* never changes */
    WEFT_ONNX_FROZEN,    /* a parameter that the user or weft's record has frozen */
    WEFT_ONNX_STATISTIC, /* BatchNorm's running mean or variance, or another changing buffer */
    WEFT_ONNX_PARAMETER, /* trains */
} weft_onnx_use;

/* What decided an initializer's use. */
typedef enum weft_onnx_basis {
    WEFT_ONNX_BY_STRUCTURE, /* its type, and the nodes that read it */
    WEFT_ONNX_BY_NAME,
    WEFT_ONNX_BY_RECORD, /* the exporter's */
    WEFT_ONNX_BY_WEFTS_RECORD,
    WEFT_ONNX_BY_FLAG,
    WEFT_ONNX_UNDECIDED, /* it may be a parameter or a buffer, so training needs a flag */
} weft_onnx_basis;

/* What weft's record calls an initializer. */
typedef enum weft_onnx_role {
    WEFT_ONNX_NO_ROLE,
    WEFT_ONNX_ROLE_PARAMETER,
    WEFT_ONNX_ROLE_FROZEN,
    WEFT_ONNX_ROLE_BUFFER,
} weft_onnx_role;

/* A tensor that the file stores: an initializer, or a Constant node that holds a layer's weights.
 * The importer skips such a node, whose output has this name. */
typedef struct weft_onnx_initializer {
    const char *name;
    const char *original_name; /* in the exporting framework; `name` where that is unknown */
    weft_dtype dtype;
    weft_shape shape;
    const void *data;   /* row-major, of any alignment */
    bool mapped;        /* `data` lies in a file: mostly because it is large */
    weft_source source; /* WEFT_FROM_COORDINATOR or WEFT_FROM_FILE */
    weft_onnx_use use;
    const char *folded_from; /* the exporter's list of what it computed this from, or NULL */

    bool in_constant_node;
    /* If the exporter merged it away: the equal initializer that it kept. */
    const char *merged_into;
    const char *bias_of; /* if the exporter dropped it as a zero bias: its layer's weight */

    /* Found by onnx/intent/. The defaults are what holds without flags. */
    weft_onnx_use default_use;
    weft_onnx_basis basis, default_basis;
    int statistic_reads, other_reads; /* by layers, directly or through Identity and the like */
    bool has_lost_name;               /* PyTorch's exporter made `name` up, and kept no record */
    const char *recovered_name;       /* the lost name, if the graph shows it; else NULL */
    const char *reader; /* with a lost name: that of the only node that reads it, or NULL */

    /* From weft's record. */
    weft_onnx_role role;
    weft_strings aliases; /* the further names of a tied tensor */
    bool is_updated;      /* to a value of the training graph, by each step */
} weft_onnx_initializer;

static inline bool weft_onnx_changes(const weft_onnx_initializer *initializer) {
    return initializer->use == WEFT_ONNX_PARAMETER || initializer->use == WEFT_ONNX_STATISTIC;
}

/* The numbers are the file format's. */
typedef enum weft_onnx_attribute_kind {
    WEFT_ONNX_OTHER = 0,
    WEFT_ONNX_FLOAT = 1,
    WEFT_ONNX_INT = 2,
    WEFT_ONNX_STRING = 3,
    WEFT_ONNX_TENSOR = 4,
    WEFT_ONNX_GRAPH = 5,
    WEFT_ONNX_FLOATS = 6,
    WEFT_ONNX_INTS = 7,
    WEFT_ONNX_STRINGS = 8,
} weft_onnx_attribute_kind;

typedef struct weft_onnx_attribute {
    const char *name;
    weft_onnx_attribute_kind kind;
    const char *string;
    const struct weft_onnx_subgraph *graph;
    /* The other kinds, as a tensor: a scalar or vector of float32 or int64, unless it is a TENSOR,
     * whose data may have any alignment. */
    weft_dtype dtype;
    weft_shape shape;
    const void *data;
    const char **strings;  /* as many as `shape` says */
    const char *reference; /* within a function: the call's attribute that it stands for, or NULL */
} weft_onnx_attribute;

/* What PyTorch computed at a node, beyond what the operator says. weft's record states it;
 * without one, onnx/intent/pytorch/ finds it. */
typedef struct weft_onnx_traced_options {
    bool stops_gradient; /* the result is detached */
    bool training_mode;  /* of a Dropout or BatchNorm that the exporter wrote in eval mode */
    bool has_padding_id; /* of an embedding's Gather: a row that gets no gradient */
    int64_t padding_id;
    double label_smoothing; /* of a cross-entropy */
    double dropout;         /* of a MatMul's first input: attention's, which the exporter removed */
    const char *batch_count; /* of a BatchNorm: the buffer that counts its calls, or NULL */
    bool cumulative;         /* its statistics are the mean over those calls */
} weft_onnx_traced_options;

typedef enum weft_onnx_change {
    WEFT_ONNX_UNCHANGED,
    WEFT_ONNX_FILLED, /* every element is the number */
    WEFT_ONNX_SCALED, /* every element is multiplied by it */
} weft_onnx_change;

/* How a node's result differs outside training; see onnx/intent/evaluation/evaluation.h. */
typedef struct weft_onnx_evaluation {
    weft_onnx_change change;
    double number;
    weft_dtype dtype; /* of the result, as far as the file shows; otherwise float32 */
} weft_onnx_evaluation;

/* The graph that a node is in, at any depth. Only a model with weft's record has two. */
typedef enum weft_onnx_graph {
    WEFT_ONNX_ONLY_GRAPH,
    WEFT_ONNX_EVALUATION_GRAPH,
    WEFT_ONNX_TRAINING_GRAPH,
} weft_onnx_graph;

typedef struct weft_onnx_node {
    const char *type; /* with its domain, outside the default one */
    const char *name; /* its first output's, if it has none of its own */
    /* "" stands for an optional one that is left out. */
    const char *const *inputs, *const *outputs;
    const weft_onnx_attribute *attributes;
    int input_count, output_count, attribute_count;
    const char *traced_call;         /* PyTorch's record of what it was exported from, or NULL */
    const struct weft_onnx_bag *bag; /* if it stands for a recognised EmbeddingBag */
    bool unused;                     /* no output needs it, so it is neither lowered nor listed */
    const char *overload;            /* tells apart the functions of one type; may be NULL */
    int64_t opset;                   /* of the function that it came from; otherwise 0 */
    const char *traced_stack;        /* PyTorch's record of the call's stack, or NULL */
    weft_onnx_traced_options traced;
    const char *modules; /* PyTorch's list of the classes of the modules around it, or NULL */
    struct weft_onnx_node *written; /* the node of the file that it is a copy of, or NULL */
    weft_onnx_evaluation evaluation;
    const char *doubt; /* why lowering this node for training is refused, or NULL */
    weft_onnx_graph graph;
    /* weft's record refuses sizes with these words if the result is false. */
    const char *requirement;
} weft_onnx_node;

/* An If's branch, or the body of a loop or a function. */
typedef struct weft_onnx_subgraph {
    const struct weft_onnx_subgraph *parent; /* NULL directly within the model's graph */
    const char **inputs, **outputs;
    const char **initializers; /* its names for those of the model's from `first_initializer` on */
    weft_onnx_node *nodes;
    int input_count, output_count, initializer_count, node_count, first_initializer;
} weft_onnx_subgraph;

/* An operator that the model defines itself. */
typedef struct weft_onnx_function {
    weft_onnx_node declaration; /* its type, overload and opset, and the attributes' defaults */
    weft_onnx_subgraph body;
} weft_onnx_function;

/* One answer of onnx/intent/, in words for `weft inspect`. */
typedef struct weft_onnx_decision {
    const char *subject, *answer, *source;
} weft_onnx_decision;

/* An entry of a model's metadata. */
typedef struct weft_onnx_property {
    const char *key, *value;
} weft_onnx_property;

/* The producer of a model that was built in memory. */
#define WEFT_ONNX_DRAFTED "weft"

/* After each training step, the buffer takes a value of the training graph. */
typedef struct weft_onnx_update {
    int buffer; /* among the model's initializers */
    const char *value;
} weft_onnx_update;

/* What weft's record (docs/record.md) says of the model as a whole. */
typedef struct weft_onnx_record {
    /* The training graph as the file has it. Flattening appends its nodes to the model's. */
    weft_onnx_subgraph training;
    weft_bytes packed; /* the TrainingInfoProto that holds it */
    weft_onnx_update *updates;
    int update_count;
} weft_onnx_record;

/* Starts the refusal of a record that breaks its format. */
#define WEFT_ONNX_DAMAGED_RECORD "weft's record is damaged, so export the model again"

typedef struct weft_onnx_model {
    const char *path;
    const char *producer;                /* name and version; may be empty */
    int64_t opset;                       /* of the default domain */
    weft_onnx_port *inputs, *outputs;    /* an input that has an initializer is not listed */
    weft_onnx_initializer *initializers; /* the graph's own, and then those of subgraphs */
    weft_onnx_node *nodes; /* the main graph's, and then those of a record's training graph */
    int input_count, output_count, initializer_count, node_count;
    const char *signature; /* PyTorch's record of the parameters, or NULL */
    weft_onnx_function *functions;
    int function_count, inner_initializer_count;
    const struct weft_table *operators; /* the user's weft_operator by type, or NULL */
    weft_onnx_decision *decisions;
    int decision_count;
    struct weft_intent_objection
        *objections; /* to training; see onnx/intent/training/objections.h */
    int objection_count;
    weft_onnx_property *properties; /* as they will be saved */
    int property_count;
    struct weft_onnx_draws
        *draws; /* what onnx/intent/evaluation/evaluation.c knows of the random nodes */
    weft_onnx_record *record; /* weft's own, or NULL */
    const char *void_record; /* why the file's record does not hold, which bars training; or NULL */
    bool in_training_graph;  /* the outputs that are asked for are those of that graph */
} weft_onnx_model;

/* An initializer's contents from element `first` on. Whoever reads all of them does so in such
 * chunks and passes each to weft_onnx_forget, so that mapped data does not stay resident. */
weft_chunk weft_onnx_chunk(const weft_onnx_initializer *initializer, int64_t first);
void weft_onnx_forget(const weft_onnx_initializer *initializer, const weft_chunk *chunk);

/* Whether two initializers have the same type, shape and bytes. */
bool weft_onnx_equal(const weft_onnx_initializer *a, const weft_onnx_initializer *b);

/* A node's weight against the limits on inlining functions and unrolling loops: 1, or more if it
 * has many operands or long names. The second gives that of a subgraph's inputs and outputs. */
int64_t weft_onnx_node_bulk(const weft_onnx_node *node);
int64_t weft_onnx_ports_bulk(const weft_onnx_subgraph *graph);

/* Calls `visit` on each node in order, and then on those of its subgraphs unless it is unused. */
typedef weft_status weft_onnx_visitor(void *context, const weft_onnx_node *node);
WEFT_CHECKED weft_status weft_onnx_visit(const weft_onnx_node *nodes, int count,
                                         weft_onnx_visitor *visit, void *context);

#define WEFT_ONNX_ALL_OUTPUTS (-1)

/* Marks the other outputs as unused, and the nodes that this one does not need in evaluation. */
WEFT_CHECKED weft_status weft_onnx_ask_for(weft_onnx_model *model, int output);

/* The same for training on one output. That differs only where the file has weft's record, which
 * may refuse it. A refusal starts with the path. */
WEFT_CHECKED weft_status weft_onnx_ask_for_training(weft_onnx_model *model, int output);

/* Indices of a model's outputs. */
typedef struct weft_onnx_outputs {
    const int *items;
    int count;
} weft_onnx_outputs;

/* As the two above, for the several outputs that the terms of a loss are taken on. */
WEFT_CHECKED weft_status weft_onnx_ask_for_losses(weft_onnx_model *model, weft_onnx_outputs outputs,
                                                  bool training);

/* For inference on some outputs. It also marks the inputs that they do not need as unused, and
 * passes over a record's requirements on those inputs. */
WEFT_CHECKED weft_status weft_onnx_ask_for_only(weft_onnx_model *model, weft_onnx_outputs outputs);

/* Leaves unused only what neither training nor evaluation needs. For surveys, not for an import. */
WEFT_CHECKED weft_status weft_onnx_ask_for_everything(weft_onnx_model *model);

/* The index of the output of that name. A refusal lists the names. */
WEFT_CHECKED weft_status weft_onnx_find_output(const weft_onnx_model *model, const char *name,
                                               int *index);

/* *output is the index of one that evaluation computes without that input, or -1. */
WEFT_CHECKED weft_status weft_onnx_find_output_without(const weft_onnx_model *model, int input,
                                                       int *output);

/* The name of an output's value, in the graph that was asked for. */
static inline const char *weft_onnx_output_value(const weft_onnx_model *model, int output) {
    const weft_onnx_port *port = &model->outputs[output];
    return model->in_training_graph ? port->training_value : port->name;
}

/* NULL if the node has no such attribute, or is NULL itself. */
const weft_onnx_attribute *weft_onnx_find_attribute(const weft_onnx_node *node, const char *name);

static inline int64_t weft_onnx_opset_of(const weft_onnx_model *model, const weft_onnx_node *node) {
    return node->opset ? node->opset : model->opset;
}

#endif
