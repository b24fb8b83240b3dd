/* Describing attention's scores to kernels, and bounding their memory. */
#include "devices/cuda/attention/scores.h"

enum {
    MASK = 3,
    ROUND_SHARE = 256, /* of the GPU's memory, for one tensor of queries by keys */
};

weft_score_rules weft_cuda_score_rules(const weft_executor *executor, const weft_shape *q,
                                       int64_t keys) {
    const weft_attention_attributes *attributes = executor->attributes;
    const weft_shape *mask = weft_in_shape(executor, MASK);
    return (weft_score_rules){
        .attributes = *attributes,
        .fill_limit = weft_attention_fill_limit(attributes),
        .heads = weft_walk_broadcasting((const weft_shape *[]){q, mask}, 2, q->rank - 2),
        .queries = q->dims[q->rank - 2],
        .keys = keys,
        .mask_row_stride = weft_stride(mask, q->rank - 2),
        .mask_step = weft_stride(mask, q->rank - 1)};
}

void weft_cuda_bind_score_rules(const weft_executor *executor, weft_score_rules *rules) {
    bool drops = executor->input_count > executor->op->min_inputs;
    rules->key = drops ? weft_in(executor, executor->input_count - 1) : NULL;
    rules->mask = weft_in(executor, MASK);
}

int64_t weft_cuda_round_size(const weft_executor *executor, int64_t count, int64_t bytes) {
    int64_t room = (int64_t)weft_cuda_of(executor)->gpu.memory / ROUND_SHARE;
    return weft_divide_up(count, weft_divide_up(count, weft_greatest(1, room / bytes)));
}
