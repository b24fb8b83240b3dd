/* What reading and saving an ONNX file share. */
#ifndef WEFT_ONNX_FILE_INTERNAL_H
#define WEFT_ONNX_FILE_INTERNAL_H

#include "core/table.h"
#include "onnx/file/file.h"
#include "proto/onnx.pb-c.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX tensors are used as they lie");

/* Of a graph's metadata: which initializers are parameters. */
#define WEFT_ONNX_SIGNATURE_KEY "pkg.torch.export.ExportedProgram.graph_signature"

/* Tensor.data_location */
#define WEFT_ONNX_EXTERNAL 1

enum {
    WEFT_ONNX_GRAPH_FIELD = 7,       /* of a model */
    WEFT_ONNX_INITIALIZER_FIELD = 5, /* of a graph */
    WEFT_ONNX_RAW_DATA_FIELD = 9,    /* of a tensor */
};

/* An initializer with this much raw data is left where it lies in the model file. */
#define WEFT_ONNX_MAPPED_BYTES ((size_t)256 << 10)

/* Of a file, with its subgraphs and functions. An entry is a message or a string. */
#define WEFT_ONNX_MAX_NODES (1 << 20)
#define WEFT_ONNX_MAX_ENTRIES (1 << 24)

struct weft_onnx_file {
    weft_arena *arena;
    Weft__Onnxpb__Model *message;
    /* The nodes before flattening. They, their attributes and the model's functions and
     * initializers are in the order of the message's. */
    weft_onnx_subgraph written;
    weft_onnx_model model;
    weft_table mapped;           /* from the address of such a one's message to its weft_bytes */
    weft_table data_files;       /* by location */
    weft_mappings mappings;      /* of the model, and of the data file at each location */
    weft_table by_path;          /* the same mappings */
    double tensor_bytes;         /* of all initializers and attributes */
    size_t copied_bytes;         /* of the external tensors that are kept in memory */
    int node_count, entry_count; /* so far */
    bool in_memory;              /* so that `model.path` is only a name */
};

/* Maps one of the model's files, and adds it to the mappings. */
WEFT_CHECKED weft_status weft_onnx_map(weft_onnx_file *file, const char *path, weft_bytes *bytes);

/* Finds the data file at `location`, and refuses one that is not the model's to read. `real_path`
 * has room for PATH_MAX bytes. */
WEFT_CHECKED weft_status weft_onnx_locate(const weft_onnx_file *file, const char *location,
                                          char *real_path);

/* Adds what unpacking these bytes would make to the file's counts, and refuses it past the limits.
 * What is malformed is left for protobuf-c to refuse. */
WEFT_CHECKED weft_status weft_onnx_count_entries(weft_onnx_file *file,
                                                 const ProtobufCMessageDescriptor *type,
                                                 weft_bytes bytes);

/* Sets the file's message from its bytes, which are mapped for as long as it lives. */
WEFT_CHECKED weft_status weft_onnx_unpack_model(weft_onnx_file *file, weft_bytes bytes);

/* The value under `key`, or NULL. */
const char *weft_onnx_entry(Weft__Onnxpb__Entry *const *entries, size_t count, const char *key);

/* Sets the name, dtype, shape, data and source of `tensor`. */
WEFT_CHECKED weft_status weft_onnx_read_tensor(weft_onnx_file *file,
                                               const Weft__Onnxpb__Tensor *message,
                                               weft_onnx_initializer *tensor);

void weft_onnx_free_message(void *message);

/* The version of the default domain among them, or 0. */
int64_t weft_onnx_default_opset(Weft__Onnxpb__Opset *const *opsets, size_t count);

/* The message of a subgraph, which the arena owns. */
WEFT_CHECKED weft_status weft_onnx_unpack_graph(weft_arena *arena, ProtobufCBinaryData bytes,
                                                Weft__Onnxpb__Graph **message);

/* Reads a graph's nodes, and appends its initializers and its subgraphs' to the model's. */
WEFT_CHECKED weft_status weft_onnx_read_graph(weft_onnx_file *file,
                                              const Weft__Onnxpb__Graph *message,
                                              weft_onnx_subgraph *graph);

WEFT_CHECKED weft_status weft_onnx_read_function(weft_onnx_file *file,
                                                 const Weft__Onnxpb__Function *message,
                                                 weft_onnx_function *function);

/* Replaces the messages of a graph or function by new ones in `arena`, in the form that a saved
 * model has. `graph` is what was read from them. */
WEFT_CHECKED weft_status weft_onnx_to_evaluation(weft_arena *arena, const weft_onnx_subgraph *graph,
                                                 int64_t opset, Weft__Onnxpb__Node ***nodes,
                                                 size_t *count);

/* Undoes that in place, on messages that protobuf-c has unpacked. Other nodes stay as they are.
 * What it unpacks counts against the limits of the file `counted`, unless that is NULL. */
WEFT_CHECKED weft_status weft_onnx_to_training(weft_onnx_file *counted, Weft__Onnxpb__Node **nodes,
                                               size_t *count);

#endif
