/* Bags, and the fused lookups of ops/fused/tables.h. One kernel serves them all. */
#include "devices/cuda/tables/lookups.h"

weft_table_part weft_cuda_lone_part(const weft_executor *executor, int64_t width) {
    return (weft_table_part){executor->input_count,
                             width,
                             weft_count_of(&executor->inputs[1]),
                             .ids.stride = 1,
                             .terms.stride = width,
                             .origin = executor->origin};
}

weft_id_list weft_cuda_id_list(const weft_table_part *part, const weft_operand *inputs,
                               int64_t height) {
    weft_id_list list = {.stride = part->ids.stride,
                         .length = part->length,
                         .height = height,
                         .origin = part->origin};
    if (part->input_count > 1)
        list.ids =
            weft_cuda_offset(inputs[1].tensor.data, part->ids.offset * (int64_t)sizeof(int64_t));
    if (part->input_count > 2) {
        list.spans = inputs[2].tensor.data;
        list.bag_count = inputs[2].tensor.shape.dims[0];
    }
    list.weights = part->input_count > 3 ? inputs[3].tensor.data : NULL;
    return list;
}

weft_status weft_cuda_check_bags(const weft_executor *executor, const weft_id_lists *lists,
                                 int count) {
    int64_t most = 0;
    for (int i = 0; i < count; i++)
        most = weft_greatest(most, lists->of[i].bag_count);
    return most ? weft_launch_check_bags(executor, lists, count, weft_cuda_lanes(most)) : NULL;
}

/* `share` is NULL for whole tables. */
static weft_status look_up(const weft_executor *executor, weft_tables_attributes tables,
                           const weft_gather_share_attributes *share) {
    const weft_operand *y = executor->outputs, *inputs = executor->inputs;
    int64_t stride = 0, column = 0;
    for (int i = 0; i < tables.count; i++)
        stride += tables.parts[i].width;
    int64_t rows = stride ? weft_count_of(y) / stride : 0;
    for (int next = 0; next < tables.count;) {
        weft_lookups a = {.lists.fault = weft_cuda_of(executor)->fault,
                          .result = y->tensor.data,
                          .stride = stride,
                          .rounded = weft_is_bf16(y),
                          .first = share ? share->first : 0,
                          .end = share ? share->first + inputs->tensor.shape.dims[0] : INT64_MAX};
        while (a.items.count < WEFT_MOST_TABLES && next < tables.count) {
            const weft_table_part *part = &tables.parts[next++];
            bool packed = (part->width | column | stride) % WEFT_PACK == 0;
            int64_t height = part->input_count > 1 ? inputs->tensor.shape.dims[0] : rows;
            int i = weft_add_tensor(&a.items, rows * weft_pieces_of_row(part->width, packed));
            a.lists.of[i] = weft_cuda_id_list(part, inputs, share ? share->height : height);
            a.parts[i] = (weft_lookup_part){inputs->tensor.data, part->width, column,
                                            weft_is_bf16(inputs), packed};
            column += part->width;
            inputs += part->input_count;
        }
        WEFT_TRY(weft_cuda_check_bags(executor, &a.lists, a.items.count));
        WEFT_TRY(weft_launch_look_up_rows(executor, y->tensor.dtype, &a, weft_item_count(&a.items),
                                          WEFT_ALONE));
    }
    return NULL;
}

static weft_status look_up_alone(const weft_executor *executor,
                                 const weft_gather_share_attributes *share) {
    const weft_shape *table = weft_in_shape(executor, 0);
    weft_table_part part = weft_cuda_lone_part(executor, weft_shape_span(table, 1, table->rank));
    return look_up(executor, (weft_tables_attributes){1, &part}, share);
}

static weft_status run_bag(weft_executor *executor) {
    return look_up_alone(executor, NULL);
}

static weft_status run_gather_share(weft_executor *executor) {
    return look_up_alone(executor, executor->attributes);
}

static weft_status run_concat_lookups(weft_executor *executor) {
    return look_up(executor, *(const weft_tables_attributes *)executor->attributes, NULL);
}

static bool has_floats(const weft_executor *executor) {
    weft_dtype dtype = weft_arithmetic_dtype(executor->outputs[0].tensor.dtype);
    return dtype == WEFT_F32 || dtype == WEFT_F64;
}

const weft_named_kernel weft_cuda_lookups[] = {
    {"bag", {.supports = weft_cuda_computes, .run = run_bag}},
    {"gather_share", {.supports = has_floats, .run = run_gather_share}},
    {"concat_lookups", {.supports = has_floats, .run = run_concat_lookups}},
    {0},
};
