/* Drafts: checks and copies what the caller gives, and keeps the first error. */
#include "weft/draft.h"

#include <stdlib.h>
#include <string.h>

#include "core/table.h"
#include "onnx/file/compose.h"
#include "trainer/dlpack.h"

struct weft_draft {
    weft_arena arena;
    weft_onnx_composer *composer;
    weft_table values, outputs; /* the names so far */
    weft_status error;
};

weft_draft *weft_draft_new(int opset) {
    weft_draft *draft = calloc(1, sizeof *draft);
    if (draft)
        draft->error = weft_onnx_compose(&draft->arena, opset, &draft->composer);
    if (draft && !draft->error && opset < 1)
        draft->error = weft_refuse("%d is no opset", opset);
    return draft;
}

void weft_draft_free(weft_draft *draft) {
    if (!draft)
        return;
    weft_status_free(draft->error);
    weft_arena_release(&draft->arena);
    free(draft);
}

/* Makes a call unless the draft has failed, and keeps its error as that of the named thing. */
#define ATTEMPT(draft, what, name, call)                                                           \
    do {                                                                                           \
        if ((draft) && !(draft)->error)                                                            \
            (draft)->error = (name) ? weft_within(call, "%s \"%s\"", what, name)                   \
                                    : weft_refuse("%s: its name is NULL", what);                   \
    } while (0)

static weft_status keep(weft_draft *draft, const char **text) {
    if (!*text)
        return weft_refuse("a string is NULL");
    WEFT_TRY_POINTER(*text = weft_arena_string(&draft->arena, *text));
    return NULL;
}

static weft_status define(weft_draft *draft, const char *name) {
    if (!*name || strpbrk(name, ",'") || *name == ' ' || name[strlen(name) - 1] == ' ')
        return weft_refuse("a name must not be empty, have a comma or an apostrophe, or start or "
                           "end with a space");
    if (weft_table_find(&draft->values, name))
        return weft_refuse("\"%s\" is defined already", name);
    return weft_table_name(&draft->arena, &draft->values, name, draft);
}

static weft_status expect_defined(const weft_draft *draft, const char *name) {
    return weft_table_find(&draft->values, name) ? NULL
                                                 : weft_refuse("\"%s\" is not defined yet", name);
}

static weft_status add_port(weft_draft *draft, const char *name, DLDataType type, int ndim,
                            const int64_t *shape, bool is_input) {
    weft_onnx_port port = {.name = name};
    if (ndim < 0 || ndim > WEFT_MAX_RANK || (ndim && !shape))
        return weft_refuse("it has %d axes, but must have 0 to %d, and a size for each", ndim,
                           WEFT_MAX_RANK);
    weft_shape least = {.rank = port.shape.rank = ndim};
    for (int axis = 0; axis < ndim; axis++) {
        port.shape.dims[axis] = shape[axis];
        least.dims[axis] = shape[axis] == WEFT_DYNAMIC ? 1 : shape[axis];
    }
    WEFT_TRY(weft_shape_check(&least));
    WEFT_TRY(weft_dlpack_dtype(type, &port.dtype));
    WEFT_TRY(keep(draft, &port.name));
    if (!is_input && weft_table_find(&draft->outputs, name))
        return weft_refuse("it is an output already");
    WEFT_TRY(is_input ? define(draft, name) : expect_defined(draft, name));
    WEFT_TRY(is_input ? NULL : weft_table_name(&draft->arena, &draft->outputs, name, draft));
    return weft_onnx_compose_port(draft->composer, &port, is_input);
}

void weft_draft_input(weft_draft *draft, const char *name, DLDataType type, int ndim,
                      const int64_t *shape) {
    ATTEMPT(draft, "input", name, add_port(draft, name, type, ndim, shape, true));
}

void weft_draft_output(weft_draft *draft, const char *name, DLDataType type, int ndim,
                       const int64_t *shape) {
    ATTEMPT(draft, "output", name, add_port(draft, name, type, ndim, shape, false));
}

static weft_status keep_tensor(weft_draft *draft, const DLTensor *given, weft_tensor *kept) {
    weft_arena scratch = {0};
    weft_status status = weft_dlpack_read(&scratch, given, kept);
    if (!status)
        kept->data = weft_arena_copy(&draft->arena, kept->data, 1, weft_tensor_bytes(kept));
    weft_arena_release(&scratch);
    return status || kept->data ? status : weft_out_of_memory();
}

static weft_status add_initializer(weft_draft *draft, const char *name, const DLTensor *value,
                                   bool trains) {
    weft_tensor kept;
    WEFT_TRY(define(draft, name));
    WEFT_TRY(keep(draft, &name));
    WEFT_TRY(keep_tensor(draft, value, &kept));
    if (trains && !weft_dtype_is_float(kept.dtype))
        return weft_refuse("it is %s, which cannot train; make it a constant",
                           weft_dtype_name(kept.dtype));
    return weft_onnx_compose_initializer(draft->composer, name, &kept, trains);
}

void weft_draft_parameter(weft_draft *draft, const char *name, const DLTensor *value) {
    ATTEMPT(draft, "parameter", name, add_initializer(draft, name, value, true));
}

void weft_draft_constant(weft_draft *draft, const char *name, const DLTensor *value) {
    ATTEMPT(draft, "constant", name, add_initializer(draft, name, value, false));
}

static weft_status split_names(weft_draft *draft, const char *list, weft_strings *names) {
    const char **items = NULL;
    *names = (weft_strings){0};
    WEFT_TRY(keep(draft, &list));
    for (char *rest = *list ? (char *)list : NULL, *name; (name = strsep(&rest, ","));) {
        name += strspn(name, " ");
        for (size_t length = strlen(name); length && name[length - 1] == ' ';)
            name[--length] = '\0';
        WEFT_TRY_APPEND(&draft->arena, items, names->count, name);
    }
    names->items = items;
    return NULL;
}

static weft_status add_node(weft_draft *draft, const char *type, const char *input_list,
                            const char *output_list) {
    weft_strings inputs, outputs;
    int defined = 0;
    WEFT_TRY(keep(draft, &type));
    WEFT_TRY(split_names(draft, input_list, &inputs));
    WEFT_TRY(split_names(draft, output_list, &outputs));
    for (int i = 0; i < inputs.count; i++)
        WEFT_TRY(*inputs.items[i] ? expect_defined(draft, inputs.items[i]) : NULL);
    for (int i = 0; i < outputs.count; i++) {
        WEFT_TRY(*outputs.items[i] ? define(draft, outputs.items[i]) : NULL);
        defined += *outputs.items[i] != '\0';
    }
    if (!*type || !defined)
        return weft_refuse("it needs a type and an output");
    return weft_onnx_compose_node(draft->composer, type, inputs, outputs);
}

void weft_draft_node(weft_draft *draft, const char *type, const char *inputs, const char *outputs) {
    ATTEMPT(draft, "node", outputs, add_node(draft, type, inputs, outputs));
}

/* `values` are `count` numbers or strings, as the kind says; a DLTensor; or the one string. */
static weft_status add_attribute(weft_draft *draft, const char *name, weft_onnx_attribute_kind kind,
                                 int count, const void *values) {
    weft_onnx_attribute attribute = {name, kind, .shape = WEFT_SHAPE(count)};
    weft_tensor tensor;
    if (count < 0 || (count && !values))
        return weft_refuse("its value is NULL, or its count is negative");
    WEFT_TRY(keep(draft, &attribute.name));
    if (kind == WEFT_ONNX_STRING) {
        attribute.string = values;
        WEFT_TRY(keep(draft, &attribute.string));
    } else if (kind == WEFT_ONNX_STRINGS) {
        WEFT_TRY_POINTER(attribute.strings =
                             weft_arena_copy(&draft->arena, values, count, sizeof(char *)));
        for (int i = 0; i < count; i++)
            WEFT_TRY(keep(draft, &attribute.strings[i]));
    } else if (kind == WEFT_ONNX_TENSOR) {
        WEFT_TRY(keep_tensor(draft, values, &tensor));
        attribute.dtype = tensor.dtype;
        attribute.shape = tensor.shape;
        attribute.data = tensor.data;
    } else {
        bool real = kind == WEFT_ONNX_FLOAT || kind == WEFT_ONNX_FLOATS;
        size_t size = real ? sizeof(float) : sizeof(int64_t);
        WEFT_TRY_POINTER(attribute.data = weft_arena_copy(&draft->arena, values, count, size));
    }
    return weft_onnx_compose_attribute(draft->composer, &attribute);
}

static void set(weft_draft *draft, const char *name, weft_onnx_attribute_kind kind, int count,
                const void *values) {
    ATTEMPT(draft, "attribute", name, add_attribute(draft, name, kind, count, values));
}

void weft_draft_int(weft_draft *draft, const char *name, int64_t value) {
    set(draft, name, WEFT_ONNX_INT, 1, &value);
}

void weft_draft_float(weft_draft *draft, const char *name, float value) {
    set(draft, name, WEFT_ONNX_FLOAT, 1, &value);
}

void weft_draft_string(weft_draft *draft, const char *name, const char *value) {
    set(draft, name, WEFT_ONNX_STRING, 1, value);
}

void weft_draft_ints(weft_draft *draft, const char *name, int count, const int64_t *values) {
    set(draft, name, WEFT_ONNX_INTS, count, values);
}

void weft_draft_floats(weft_draft *draft, const char *name, int count, const float *values) {
    set(draft, name, WEFT_ONNX_FLOATS, count, values);
}

void weft_draft_strings(weft_draft *draft, const char *name, int count, const char *const *values) {
    set(draft, name, WEFT_ONNX_STRINGS, count, values);
}

void weft_draft_tensor(weft_draft *draft, const char *name, const DLTensor *value) {
    set(draft, name, WEFT_ONNX_TENSOR, 1, value);
}

static weft_status pack(weft_draft *draft, weft_arena *arena, weft_bytes *bytes) {
    WEFT_TRY_POINTER(draft);
    if (draft->error)
        return weft_surely_error(weft_error_new(weft_status_code(draft->error), "the draft: %s",
                                                weft_status_message(draft->error)));
    if (!draft->outputs.count)
        return weft_refuse("the draft has no output; call weft_draft_output");
    return weft_within(weft_onnx_compose_bytes(draft->composer, arena, bytes), "the draft");
}

weft_status weft_draft_bytes(weft_draft *draft, const void **bytes, size_t *count) {
    weft_bytes packed = {0};
    WEFT_TRY(pack(draft, draft ? &draft->arena : NULL, &packed));
    *bytes = packed.data;
    *count = packed.size;
    return NULL;
}

static weft_status save(weft_draft *draft, weft_arena *scratch, const char *path) {
    weft_bytes bytes = {0};
    weft_new_file *file;
    WEFT_TRY(pack(draft, scratch, &bytes));
    if (!path)
        return weft_refuse("the draft's path is NULL");
    WEFT_TRY(weft_file_create(scratch, path, &file));
    WEFT_TRY(weft_file_write(file, bytes.data, bytes.size));
    return weft_file_commit(file);
}

weft_status weft_draft_save(weft_draft *draft, const char *path) {
    weft_arena scratch = {0};
    weft_status status = save(draft, &scratch, path);
    weft_arena_release(&scratch);
    return status;
}
