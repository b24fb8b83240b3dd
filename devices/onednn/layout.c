/* Making memory descriptors, and interning them as layouts. */
#include "devices/onednn/layout.h"

#include <dnnl_debug.h>
#include <stdlib.h>
#include <string.h>

#include "core/random.h"
#include "devices/cpu/support/walk.h"

_Static_assert(WEFT_MAX_RANK <= DNNL_MAX_NDIMS, "oneDNN can describe every shape");

typedef struct interned_layout {
    weft_layout layout;
    dnnl_memory_desc_t format;
} interned_layout;

typedef struct loop {
    int64_t axis, size, stride;
} loop;

/* Where a format puts each element: the loops that walk its memory, outermost first, less those of
 * one turn and with neighbours on one axis merged. Formats that differ only in name, like blocks of
 * 16 and channels-last for 16 channels, have one signature. It has no padding bytes, so it can be a
 * table's key. */
typedef struct signature {
    int64_t workspace_type; /* dnnl_data_type_undef for floats, which share their layouts */
    int64_t elements, rank, dims[WEFT_MAX_RANK];
    int64_t loop_count;
    loop loops[2 * DNNL_MAX_NDIMS];
} signature;

weft_status weft_onednn_check(dnnl_status_t status) {
    return status == dnnl_success ? NULL : weft_fail("oneDNN: %s", dnnl_status2str(status));
}

/* An instruction set's bits include those of the sets that it extends. */
bool weft_onednn_has_bf16(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) ==
           dnnl_cpu_isa_avx512_core_bf16;
}

dnnl_data_type_t weft_onednn_type_of(const weft_operand *operand) {
    weft_dtype dtype = operand->tensor.dtype;
    return dtype == WEFT_F32 ? dnnl_f32 : dtype == WEFT_BF16 ? dnnl_bf16 : dnnl_data_type_undef;
}

static void destroy_format(void *format) {
    dnnl_memory_desc_destroy(format);
}

static weft_onednn_format owned(weft_arena *arena, dnnl_memory_desc_t format) {
    weft_status status = weft_arena_defer(arena, destroy_format, format);
    weft_onednn_format result = status ? NULL : format;
    weft_status_free(status);
    return result;
}

weft_onednn_format weft_onednn_dense(weft_arena *arena, dnnl_data_type_t type,
                                     const weft_shape *shape, const int *order) {
    dnnl_dims_t strides = {0};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    dnnl_memory_desc_t format = NULL;
    dnnl_memory_desc_create_with_strides(&format, shape->rank, shape->dims, type, strides);
    return owned(arena, format);
}

weft_onednn_format weft_onednn_row_major(weft_arena *arena, const weft_operand *operand) {
    return weft_onednn_dense(arena, weft_onednn_type_of(operand), &operand->tensor.shape, NULL);
}

weft_onednn_format weft_onednn_channels_last(weft_arena *arena, const weft_operand *operand) {
    const weft_shape *shape = &operand->tensor.shape;
    int order[WEFT_MAX_RANK] = {0};
    for (int i = 1; i < shape->rank; i++)
        order[i] = i + 1 < shape->rank ? i + 1 : 1;
    return weft_onednn_dense(arena, weft_onednn_type_of(operand), shape, order);
}

weft_onednn_format weft_onednn_any(weft_arena *arena, dnnl_data_type_t type,
                                   const weft_shape *shape) {
    dnnl_memory_desc_t format = NULL;
    dnnl_memory_desc_create_with_tag(&format, shape->rank, shape->dims, type, dnnl_format_tag_any);
    return owned(arena, format);
}

weft_onednn_format weft_onednn_transposed(weft_arena *arena, weft_onednn_format format) {
    int rank = weft_onednn_shape(format).rank, axes[WEFT_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        axes[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    dnnl_memory_desc_t result = NULL;
    dnnl_memory_desc_permute_axes(&result, format, axes);
    return owned(arena, result);
}

weft_onednn_format weft_onednn_tagged(weft_arena *arena, const weft_shape *shape,
                                      dnnl_format_tag_t tag) {
    dnnl_memory_desc_t format = NULL;
    dnnl_memory_desc_create_with_tag(&format, shape->rank, shape->dims, dnnl_f32, tag);
    return owned(arena, format);
}

weft_onednn_format weft_onednn_format_of(const weft_layout *layout) {
    return ((const interned_layout *)layout)->format;
}

weft_onednn_format weft_onednn_offered(weft_arena *arena, const weft_operand *operand) {
    if (operand->layout) {
        weft_onednn_format format = weft_onednn_format_of(operand->layout);
        if (weft_onednn_shape(format).rank == operand->tensor.shape.rank)
            return weft_onednn_retyped(arena, format, operand);
    }
    return weft_onednn_row_major(arena, operand);
}

static int query_number(weft_onednn_format format, dnnl_query_t what) {
    int32_t number = 0;
    dnnl_memory_desc_query(format, what, &number);
    return number;
}

static const int64_t *query_list(weft_onednn_format format, dnnl_query_t what) {
    const int64_t *list = NULL;
    dnnl_memory_desc_query(format, what, &list);
    return list;
}

weft_shape weft_onednn_shape(weft_onednn_format format) {
    weft_shape shape = {.rank = query_number(format, dnnl_query_ndims_s32)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = query_list(format, dnnl_query_dims)[i];
    return shape;
}

static int by_falling_stride(const void *a, const void *b) {
    int64_t first = ((const loop *)a)->stride, second = ((const loop *)b)->stride;
    return (first < second) - (first > second);
}

/* One loop for each axis, then one for each block. Returns how many. */
static int list_loops(weft_onednn_format format, loop *loops) {
    int rank = query_number(format, dnnl_query_ndims_s32);
    int blocks = query_number(format, dnnl_query_inner_nblks_s32);
    for (int i = 0; i < rank; i++)
        loops[i] = (loop){i, query_list(format, dnnl_query_padded_dims)[i],
                          query_list(format, dnnl_query_strides)[i]};
    int64_t stride = 1;
    for (int i = blocks - 1; i >= 0; i--) {
        loop block = {query_list(format, dnnl_query_inner_idxs)[i],
                      query_list(format, dnnl_query_inner_blks)[i], stride};
        loops[rank + i] = block;
        loops[block.axis].size /= block.size;
        stride *= block.size;
    }
    return rank + blocks;
}

int64_t weft_onednn_offset(const weft_operand *operand, int axis, int64_t index) {
    if (!operand->layout)
        return index * weft_stride(&operand->tensor.shape, axis);
    loop loops[2 * DNNL_MAX_NDIMS];
    int64_t offset = 0;
    for (int i = list_loops(weft_onednn_format_of(operand->layout), loops) - 1; i >= 0; i--) {
        if (loops[i].axis != axis)
            continue;
        offset += index % loops[i].size * loops[i].stride;
        index /= loops[i].size;
    }
    return offset;
}

dnnl_data_type_t weft_onednn_type(weft_onednn_format format) {
    return (dnnl_data_type_t)query_number(format, dnnl_query_data_type);
}

static bool have_equal_loops(weft_onednn_format a, weft_onednn_format b) {
    loop of_a[2 * DNNL_MAX_NDIMS], of_b[2 * DNNL_MAX_NDIMS];
    int count = list_loops(a, of_a);
    return list_loops(b, of_b) == count && !memcmp(of_a, of_b, (size_t)count * sizeof(loop));
}

/* oneDNN has no call that changes a format's type, and makes blocks only from a tag. So this looks
 * for the tag. */
weft_onednn_format weft_onednn_retyped(weft_arena *arena, weft_onednn_format format,
                                       const weft_operand *operand) {
    dnnl_data_type_t type = weft_onednn_type_of(operand);
    if (!format || weft_onednn_type(format) == type)
        return format;
    weft_shape shape = weft_onednn_shape(format);
    dnnl_memory_desc_t made = NULL;
    if (query_number(format, dnnl_query_inner_nblks_s32) == 0) {
        dnnl_memory_desc_create_with_strides(&made, shape.rank, shape.dims, type,
                                             query_list(format, dnnl_query_strides));
        return owned(arena, made);
    }
    for (dnnl_format_tag_t tag = dnnl_a; tag < dnnl_format_tag_last; tag++) {
        if (dnnl_memory_desc_create_with_tag(&made, shape.rank, shape.dims, type, tag) !=
            dnnl_success)
            continue;
        if (have_equal_loops(made, format))
            return owned(arena, made);
        dnnl_memory_desc_destroy(made);
    }
    return NULL;
}

static signature signature_of(weft_onednn_format format) {
    weft_shape shape = weft_onednn_shape(format);
    dnnl_data_type_t type = weft_onednn_type(format);
    signature result = {
        .workspace_type = type == dnnl_f32 || type == dnnl_bf16 ? dnnl_data_type_undef : type,
        .elements = (int64_t)(dnnl_memory_desc_get_size(format) / dnnl_data_type_size(type)),
        .rank = shape.rank};
    memcpy(result.dims, shape.dims, sizeof result.dims);

    loop loops[WEFT_COUNT_OF(result.loops)] = {0}, *last = NULL;
    int count = list_loops(format, loops);
    qsort(loops, (size_t)count, sizeof(loop), by_falling_stride);
    for (const loop *next = loops; next < loops + count; next++) {
        if (next->size == 1)
            continue;
        if (last && last->axis == next->axis && last->stride == next->size * next->stride) {
            *last = (loop){next->axis, last->size * next->size, next->stride};
        } else {
            last = &result.loops[result.loop_count++];
            *last = *next;
        }
    }
    return result;
}

static bool axes_rise(const loop *loops, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (loops[i - 1].axis >= loops[i].axis)
            return false;
    return true;
}

static uint64_t fingerprint_of(const signature *key) {
    uint64_t words[sizeof *key / sizeof(uint64_t)], hash = 0;
    memcpy(words, key, sizeof words);
    for (int i = 0; i < WEFT_COUNT_OF(words); i++)
        hash = weft_random_key(hash, words[i]);
    return hash;
}

weft_status weft_onednn_set_layout(weft_onednn *library, weft_operand *operand,
                                   weft_onednn_format format) {
    signature key = signature_of(format);
    bool is_workspace = key.workspace_type != dnnl_data_type_undef;
    bool unpadded = !is_workspace && key.elements == weft_shape_count(&operand->tensor.shape);
    operand->layout = weft_table_get(&library->layouts, &key, sizeof key);
    if (operand->layout || (unpadded && axes_rise(key.loops, key.loop_count)))
        return NULL;

    interned_layout *interned;
    WEFT_TRY_NEW(&library->arena, interned, 1);
    WEFT_TRY(weft_onednn_check(dnnl_memory_desc_clone(&interned->format, format)));
    WEFT_TRY_POINTER(owned(&library->arena, interned->format));
    /* A workspace holds oneDNN's own type, in the memory of an operand of another. */
    interned->layout.elements =
        is_workspace ? weft_divide_up((int64_t)dnnl_memory_desc_get_size(format),
                                      (int64_t)weft_dtype_size(operand->tensor.dtype))
                     : key.elements;
    interned->layout.fingerprint = fingerprint_of(&key);
    if (unpadded && key.rank == operand->tensor.shape.rank) {
        const loop *innermost = &key.loops[key.loop_count - 1];
        if (innermost->axis == 1 && axes_rise(key.loops, key.loop_count - 1))
            interned->layout.channel_block = innermost->size;
    }
    operand->layout = &interned->layout;
    return weft_table_put(&library->arena, &library->layouts, &key, sizeof key, interned);
}
