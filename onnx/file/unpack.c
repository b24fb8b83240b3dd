/* Unpacking a model without its large weights, which stay in the mapped file. protobuf-c copies all
 * that it is given, so it is given the model with those fields left out. It also allocates about a
 * hundred bytes for a message that takes two in the file, so messages are counted against a limit
 * first. */
#include "onnx/file/unpack.h"

#include "proto/wire.h"

/* The fields that lead from a model to its weights. */
static const uint64_t route[] = {WEFT_ONNX_GRAPH_FIELD, WEFT_ONNX_INITIALIZER_FIELD,
                                 WEFT_ONNX_RAW_DATA_FIELD};

typedef struct stripper {
    weft_arena *arena;
    uint8_t *end;         /* of what has been copied */
    weft_bytes *left_out; /* for each initializer */
    int count;
} stripper;

static void copy(stripper *s, const uint8_t *from, const uint8_t *to) {
    s->end = mempcpy(s->end, from, (size_t)(to - from));
}

/* The new length is no greater, and is padded to the bytes of the old. */
static void rewrite_length(uint8_t *at, size_t bytes, size_t length) {
    for (size_t i = 0; i < bytes; i++, length >>= 7)
        at[i] = (uint8_t)((length & 0x7f) | (i + 1 < bytes ? 0x80 : 0));
}

/* What is malformed is copied as it is, for protobuf-c to refuse. */
static weft_status strip(stripper *s, weft_bytes rest, int depth) {
    const uint8_t *start = rest.data, *end = rest.data + rest.size;
    for (weft_wire_field found; weft_wire_read_field(&rest, &found); start = rest.data) {
        if (found.number != route[depth] || !found.length_bytes) {
            copy(s, start, rest.data);
        } else if (depth + 1 == WEFT_COUNT_OF(route)) {
            bool large = found.contents.size >= WEFT_ONNX_MAPPED_BYTES;
            s->left_out[s->count - 1] = large ? found.contents : (weft_bytes){0};
            copy(s, start, large ? start : rest.data);
        } else {
            if (route[depth] == WEFT_ONNX_INITIALIZER_FIELD)
                WEFT_TRY_APPEND(s->arena, s->left_out, s->count, (weft_bytes){0});
            copy(s, start, found.contents.data);
            uint8_t *contents = s->end;
            WEFT_TRY(strip(s, found.contents, depth + 1));
            rewrite_length(contents - found.length_bytes, found.length_bytes,
                           (size_t)(s->end - contents));
        }
    }
    copy(s, start, end);
    return NULL;
}

weft_status weft_onnx_count_entry(weft_onnx_file *file) {
    if (++file->entry_count > WEFT_ONNX_MAX_ENTRIES)
        return weft_refuse("has more than the limit of %d names, attributes and other entries",
                           WEFT_ONNX_MAX_ENTRIES);
    return NULL;
}

weft_status weft_onnx_count_entries(weft_onnx_file *file, const ProtobufCMessageDescriptor *type,
                                    weft_bytes bytes) {
    if (type == &weft__onnxpb__node__descriptor && ++file->node_count > WEFT_ONNX_MAX_NODES)
        return weft_refuse("has more than the limit of %d nodes", WEFT_ONNX_MAX_NODES);
    for (weft_wire_field found; weft_wire_read_field(&bytes, &found);) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)found.number);
        if (found.length_bytes || !field)
            WEFT_TRY(weft_onnx_count_entry(file));
        if (found.length_bytes && field && field->type == PROTOBUF_C_TYPE_MESSAGE)
            WEFT_TRY(weft_onnx_count_entries(file, field->descriptor, found.contents));
    }
    return NULL;
}

static weft_status unpack(weft_onnx_file *file, weft_arena *scratch, weft_bytes bytes) {
    WEFT_TRY(weft_onnx_count_entries(file, &weft__onnxpb__model__descriptor, bytes));
    uint8_t *stripped = weft_arena_alloc(scratch, 1, bytes.size); /* resident only where written */
    WEFT_TRY_POINTER(stripped);
    stripper s = {.arena = file->arena, .end = stripped};
    WEFT_TRY(strip(&s, bytes, 0));
    weft_file_forget(bytes.data, bytes.size);
    file->message = weft__onnxpb__model__unpack(NULL, (size_t)(s.end - stripped), stripped);
    if (file->message)
        WEFT_TRY(weft_arena_defer(file->arena, weft_free_message, file->message));
    const Weft__Onnxpb__Graph *graph = file->message ? file->message->graph : NULL;
    if (!graph || !file->message->n_opsets || graph->n_initializers != (size_t)s.count)
        return weft_refuse("is not an ONNX model, or is truncated or damaged");
    for (int i = 0; i < s.count; i++) {
        const void *key = graph->initializers[i];
        if (s.left_out[i].size)
            WEFT_TRY(weft_table_put(file->arena, &file->mapped, &key, sizeof key, &s.left_out[i]));
    }
    return NULL;
}

weft_status weft_onnx_unpack_model(weft_onnx_file *file, weft_bytes bytes) {
    weft_arena scratch = {0};
    weft_status status = unpack(file, &scratch, bytes);
    weft_arena_release(&scratch);
    return status;
}
