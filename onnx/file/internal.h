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
    int external_count;          /* of the tensors so far */
    bool in_memory;              /* so that `model.path` is only a name */
};

/* Maps one of the model's files, and adds it to the mappings. */
WEFT_CHECKED weft_status weft_onnx_map(weft_onnx_file *file, const char *path, weft_bytes *bytes);

/* The value under `key`, or NULL. */
const char *weft_onnx_entry(Weft__Onnxpb__Entry *const *entries, size_t count, const char *key);

#define WEFT_ONNX_METADATA(message, key)                                                           \
    weft_onnx_entry((message)->metadata, (message)->n_metadata, key)

/* The number that `text` is, in decimal digits alone; otherwise -1. Too large a one saturates. */
int64_t weft_onnx_natural_number(const char *text);

/* Sets the name, dtype, shape, data and source of `tensor`. */
WEFT_CHECKED weft_status weft_onnx_read_tensor(weft_onnx_file *file,
                                               const Weft__Onnxpb__Tensor *message,
                                               weft_onnx_initializer *tensor);

#endif
