/* The matrix product: one call to BLAS for each index of the leading axes. */
#include "devices/cpu/blas.h"
#include "devices/cpu/walk.h"

#define LOOPS "devices/cpu/matmul_loops.h"
#include "devices/cpu/for_floats.h"

typedef struct product {
    weft_walk stack; /* of y's, a's and b's matrices */
    int64_t m, n, k;
} product;

static weft_status prepare_matmul(weft_executor *executor, weft_arena *arena) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const weft_shape *y = weft_out_shape(executor, 0), *a = weft_in_shape(executor, 0);
    const weft_shape *shapes[] = {y, a, weft_in_shape(executor, 1)};
    int rows = y->rank - 2, columns = y->rank - 1;
    product plan = {weft_walk_broadcasting(shapes, 3, rows), y->dims[rows], y->dims[columns],
                    a->dims[attributes->transpose_a ? rows : columns]};
    WEFT_TRY(weft_blas_check(weft_greatest(plan.m, weft_greatest(plan.n, plan.k))));
    WEFT_TRY_POINTER(executor->state = weft_arena_copy(arena, &plan, 1, sizeof plan));
    return NULL;
}

static weft_matrix matrix_at(const weft_operand *operand, int64_t start, bool transposed) {
    const weft_tensor *tensor = &operand->tensor;
    return (weft_matrix){(char *)tensor->data + (size_t)start * weft_dtype_size(tensor->dtype),
                         tensor->shape.dims[tensor->shape.rank - 1], transposed};
}

static weft_status run_matmul(weft_executor *executor) {
    const weft_matmul_attributes *attributes = executor->attributes;
    const product *plan = executor->state;
    const weft_operand *a = &executor->inputs[0], *b = &executor->inputs[1];
    const weft_operand *y = &executor->outputs[0];
    for (int64_t i = 0; i < plan->stack.count; i++) {
        weft_cursor run = weft_first_run(&plan->stack, i, i + 1);
        weft_blas_multiply(y->tensor.dtype, plan->m, plan->n, plan->k,
                           matrix_at(a, run.at[1], attributes->transpose_a),
                           matrix_at(b, run.at[2], attributes->transpose_b),
                           matrix_at(y, run.at[0], false), y->request == WEFT_ADD_TO);
    }
    if (executor->input_count > 2)
        weft_cpu_parallel(executor, BY_FLOAT(y->tensor.dtype, add_bias), executor,
                          plan->stack.count * plan->m, plan->n);
    return NULL;
}

const weft_kernel_def weft_cpu_matmul = {
    .op = &weft_op_matmul,
    .adds = true,
    .supports = weft_cpu_computes,
    .prepare = prepare_matmul,
    .run = run_matmul,
};
