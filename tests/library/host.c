/* Data, shares and comparisons for the library's tests. */
#include "tests/library/host.h"

#include <stdio.h>

path path_in(const host *h, const char *name) {
    path made;
    (void)snprintf(made.text, sizeof made.text, "%s/%s", h->folder, name);
    return made;
}

void fill(float *values, int64_t count, int seed) {
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)sin((double)(i * i + seed) * 1.7 + seed);
}

void add_weights(weft_draft *draft, const char *name, int ndim, int64_t *shape) {
    float values[1024];
    int64_t count = 1;
    for (int axis = 0; axis < ndim; axis++)
        count *= shape[axis];
    assert_true(count <= WEFT_COUNT_OF(values));
    fill(values, count, name[0]);
    DLTensor tensor = tensor_of(FLOAT32, values, ndim, shape);
    weft_draft_parameter(draft, name, &tensor);
}

static int64_t bound(int64_t total, int turn, int rank, int ranks) {
    if (rank == 0 || rank == ranks)
        return rank ? total : 0;
    int64_t at = total * (turn % 4) * rank / 3;
    return at < total ? at : total;
}

share share_of(const weft_job *job, int64_t total, int turn) {
    int rank = weft_job_rank(job), ranks = weft_job_size(job);
    int64_t first = bound(total, turn, rank, ranks);
    return (share){first, bound(total, turn, rank + 1, ranks) - first};
}

static int64_t count_of(const DLTensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++)
        count *= tensor->shape[axis];
    return count;
}

void assert_close(const DLTensor *found, const float *expected, int64_t count) {
    const float *values = found->data;
    assert_true(found->dtype.code == kDLFloat && found->dtype.bits == 32);
    assert_int_equal(count_of(found), count);
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected[i]) <= 2e-5F * (1 + fabsf(expected[i]))))
            give_up("element %d is %g, expected %g", (int)i, values[i], expected[i]);
}

void assert_same(const DLTensor *found, const DLTensor *expected) {
    assert_close(found, expected->data, count_of(expected));
}

void assert_same_parameters(weft_model *found, weft_model *expected) {
    weft_tensors listed = weft_model_parameters(expected);
    assert_true(listed.count > 0);
    for (int i = 0; i < listed.count; i++) {
        DLTensor a, b;
        assert_ok(weft_model_read(found, listed.items[i].name, &a));
        assert_ok(weft_model_read(expected, listed.items[i].name, &b));
        assert_same(&a, &b);
    }
}

weft_model *open_draft(weft_job *job, weft_draft *draft, weft_model_options options,
                       weft_tensors example) {
    weft_model *model;
    assert_ok(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    assert_ok(weft_model_open(job, &options, example, &model));
    weft_draft_free(draft);
    return model;
}

weft_draft *draft_line(void) {
    weft_draft *draft = weft_draft_new(18);
    DLTensor w = TENSOR(FLOAT32, ((float[]){0.5F, -1}), 2, 1),
             b = TENSOR(FLOAT32, (float[]){0.25F}, 1);
    weft_draft_input(draft, "x", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    weft_draft_parameter(draft, "w", &w);
    weft_draft_parameter(draft, "b", &b);
    weft_draft_node(draft, "Gemm", "x, w, b", "y");
    weft_draft_node(draft, "Flatten", "x", "flat");
    weft_draft_output(draft, "y", FLOAT32, DIMS(WEFT_DYNAMIC, 1));
    weft_draft_output(draft, "flat", FLOAT32, DIMS(WEFT_DYNAMIC, 2));
    return draft;
}

weft_model_options line_options(void) {
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.loss = WEFT_LOSS_MSE;
    options.optimizer = WEFT_OPTIMIZER_SGD;
    options.learning_rate = 0.1;
    options.threads = 1;
    return options;
}
