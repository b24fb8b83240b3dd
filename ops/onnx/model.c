/* ONNX's element types, and the check that a model's names make a graph. */
#include "ops/onnx/model.h"

#include <string.h>

#include "core/file.h"
#include "core/table.h"

/* By the file format's number. */
static const struct {
    weft_dtype dtype;
    const char *unsupported;
} element_types[] = {
    {.unsupported = "undefined"},
    {.dtype = WEFT_F32},
    {.dtype = WEFT_U8},
    {.dtype = WEFT_I8},
    {.dtype = WEFT_U16},
    {.dtype = WEFT_I16},
    {.dtype = WEFT_I32},
    {.dtype = WEFT_I64},
    {.unsupported = "string"},
    {.dtype = WEFT_BOOL},
    {.dtype = WEFT_F16},
    {.dtype = WEFT_F64},
    {.dtype = WEFT_U32},
    {.dtype = WEFT_U64},
    {.unsupported = "complex64"},
    {.unsupported = "complex128"},
    {.dtype = WEFT_BF16},
    {.unsupported = "float8e4m3fn"},
    {.unsupported = "float8e4m3fnuz"},
    {.unsupported = "float8e5m2"},
    {.unsupported = "float8e5m2fnuz"},
    {.unsupported = "uint4"},
    {.unsupported = "int4"},
    {.unsupported = "float4e2m1"},
    {.unsupported = "float8e8m0"},
    {.unsupported = "uint2"},
    {.unsupported = "int2"},
};

const char *weft_onnx_dtype(int64_t number, weft_dtype *dtype) {
    if (number < 0 || number >= WEFT_COUNT_OF(element_types))
        return "unknown";
    *dtype = element_types[number].dtype;
    return element_types[number].unsupported;
}

weft_chunk weft_onnx_chunk(const weft_onnx_initializer *initializer, int64_t first) {
    size_t offset = (size_t)first * weft_dtype_size(initializer->dtype);
    return weft_chunk_at(first, weft_shape_count(&initializer->shape), initializer->dtype,
                         (char *)initializer->data + offset);
}

void weft_onnx_forget(const weft_onnx_initializer *initializer, const weft_chunk *chunk) {
    /* Touching a page brings in its neighbours, so the chunk before has partly come back. */
    size_t offset = (size_t)chunk->first * chunk->element_size;
    size_t before = offset < WEFT_CHUNK_BYTES ? offset : WEFT_CHUNK_BYTES;
    if (initializer->source.kind == WEFT_FROM_FILE)
        weft_file_forget((const char *)initializer->data + offset - before,
                         before + weft_chunk_bytes(chunk));
}

bool weft_onnx_equal(const weft_onnx_initializer *a, const weft_onnx_initializer *b) {
    return a->dtype == b->dtype && weft_shape_equal(&a->shape, &b->shape) &&
           !memcmp(a->data, b->data, weft_bytes_of(a->dtype, &a->shape));
}

static weft_status define(weft_arena *arena, weft_table *defined, const char *name) {
    if (!*name)
        return weft_refuse("an input or initializer has no name");
    if (weft_table_find(defined, name))
        return weft_refuse("\"%s\" is defined twice", name);
    return weft_table_name(arena, defined, name, defined);
}

static weft_status check_node(weft_arena *arena, weft_table *defined, const weft_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (*node->inputs[i] && !weft_table_find(defined, node->inputs[i]))
            return weft_refuse("reads \"%s\", which no input, initializer or earlier node defines",
                               node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        if (*node->outputs[i])
            WEFT_TRY(define(arena, defined, node->outputs[i]));
    return NULL;
}

static weft_status check_names(weft_arena *arena, const weft_onnx_model *model) {
    weft_table defined = {0};
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(define(arena, &defined, model->inputs[i].name));
    for (int i = 0; i < model->initializer_count; i++)
        WEFT_TRY(define(arena, &defined, model->initializers[i].name));
    for (int i = 0; i < model->node_count; i++) {
        const weft_onnx_node *node = &model->nodes[i];
        WEFT_TRY(
            weft_within(check_node(arena, &defined, node), "%s node %s", node->type, node->name));
    }
    for (int i = 0; i < model->output_count; i++)
        if (!weft_table_find(&defined, model->outputs[i].name))
            return weft_refuse("nothing defines the output \"%s\"", model->outputs[i].name);
    return model->output_count ? NULL : weft_refuse("the graph has no outputs");
}

weft_status weft_onnx_check_names(const weft_onnx_model *model) {
    weft_arena scratch = {0};
    weft_status status = check_names(&scratch, model);
    weft_arena_release(&scratch);
    return status;
}
