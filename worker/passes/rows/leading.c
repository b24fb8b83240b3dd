/* The kernels of leading.h. A library's product is prepared for one size, so there is one for each
 * of several, and a run takes the smallest that is large enough. */
#include "worker/passes/rows/leading.h"

#include <string.h>

#include "ops/softmax.h"

enum {
    MOST_SIZES = 16,
    ROW_MULTIPLE = 32,
    Y = 3, /* among a size's operands */
};

static weft_status infer_labelled_first(weft_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        node->outputs[i]->dtype = WEFT_I64;
        node->outputs[i]->shape = i < 2 ? node->inputs[0]->shape : (weft_shape){0};
    }
    return NULL;
}

const weft_op_def weft_op_labelled_first = {
    .name = "labelled_first",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 3,
    .infer = infer_labelled_first,
};

/* It is made from a product that was checked. */
const weft_op_def weft_op_leading_matmul = {
    .name = "leading_matmul",
    .mixes_floats = true,
    .attributes_size = sizeof(weft_leading_attributes),
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = 1,
    .factors = 2,
};

static weft_status run_labelled_first(weft_executor *executor) {
    const int64_t *labels = executor->inputs[0].tensor.data;
    int64_t *order = executor->outputs[0].tensor.data, *places = executor->outputs[1].tensor.data;
    int64_t rows = executor->inputs[0].tensor.shape.dims[0], count = 0;
    for (int64_t row = 0; row < rows; row++)
        count += labels[row] != WEFT_IGNORED_LABEL;
    for (int64_t row = 0, next[] = {0, count}; row < rows; row++) {
        int64_t place = next[labels[row] == WEFT_IGNORED_LABEL]++;
        order[place] = row;
        if (places)
            places[row] = place;
    }
    *(int64_t *)executor->outputs[2].tensor.data = count;
    return NULL;
}

typedef struct sized_product {
    int64_t rows;
    weft_executor executor;
    weft_operand operands[Y + 1];
} sized_product;

/* Largest first. */
typedef struct sizes {
    weft_matmul_attributes attributes;
    sized_product of[MOST_SIZES];
    int count;
} sizes;

static weft_status attach_size(const weft_executor *whole, weft_arena *arena, int64_t rows,
                               sized_product *size) {
    const sizes *all = whole->state;
    *size = (sized_product){rows, .executor = {&weft_op_matmul, &all->attributes, size->operands,
                                               size->operands + Y, whole->input_count - 1,
                                               .output_count = 1}};
    memcpy(size->operands, whole->inputs, (size_t)(whole->input_count - 1) * sizeof(weft_operand));
    size->operands[Y] = whole->outputs[0];
    size->operands[0].tensor.shape.dims[0] = rows;
    size->operands[all->attributes.transpose_a ? 1 : Y].tensor.shape.dims[0] = rows;
    for (int i = 0; i < Y; i++)
        size->operands[i].layout = NULL;
    return weft_device_attach(whole->context, &size->executor, arena);
}

/* Whether a smaller size finds its operands at the start of the largest one's. */
static bool fits_in(const sized_product *size, const sized_product *largest) {
    for (int i = 0; i <= Y; i++)
        if (size->operands[i].layout != largest->operands[i].layout)
            return false;
    return size->operands[Y].request == largest->operands[Y].request;
}

static weft_status prepare_leading(weft_executor *executor, weft_arena *arena) {
    int64_t rows = executor->inputs[0].tensor.shape.dims[0];
    int64_t step = ((rows - 1) / (MOST_SIZES * ROW_MULTIPLE) + 1) * ROW_MULTIPLE;
    sizes *all;
    WEFT_TRY_NEW(arena, all, 1);
    all->attributes = ((const weft_leading_attributes *)executor->attributes)->product;
    executor->state = all;
    for (; rows > 0; rows = (rows - 1) / step * step) {
        sized_product *size = &all->of[all->count];
        WEFT_TRY(attach_size(executor, arena, rows, size));
        if (!fits_in(size, all->of))
            continue;
        if (size->executor.scratch_bytes > executor->scratch_bytes)
            executor->scratch_bytes = size->executor.scratch_bytes;
        all->count++;
    }
    for (int i = 0; i < executor->input_count; i++)
        executor->inputs[i].layout =
            i + 1 < executor->input_count ? all->of->operands[i].layout : NULL;
    executor->outputs[0] = all->of->operands[Y];
    return NULL;
}

static weft_status run_leading(weft_executor *executor) {
    const weft_leading_attributes *attributes = executor->attributes;
    const sizes *all = executor->state;
    const weft_tensor *y = &executor->outputs[0].tensor;
    int64_t count = *(const int64_t *)executor->inputs[executor->input_count - 1].tensor.data;
    const sized_product *chosen = &all->of[all->count - 1];
    while (chosen->rows < count)
        chosen--;
    sized_product size = *chosen;
    for (int i = 0; i < size.executor.input_count; i++)
        size.operands[i].tensor.data = executor->inputs[i].tensor.data;
    size.operands[Y].tensor.data = y->data;
    size.executor.inputs = size.operands;
    size.executor.outputs = size.operands + Y;
    size.executor.scratch = executor->scratch;
    size.executor.origin = executor->origin;
    size_t written = weft_tensor_bytes(&size.operands[Y].tensor);
    if (attributes->clears && executor->outputs[0].request != WEFT_ADD_TO)
        memset((char *)y->data + written, 0, weft_tensor_bytes(y) - written);
    return size.executor.kernel->run(&size.executor);
}

static const weft_kernel_def labelled_first = {.op = &weft_op_labelled_first,
                                               .run = run_labelled_first};

static const weft_kernel_def leading_matmul = {
    .op = &weft_op_leading_matmul,
    .takes_layouts = true,
    .takes_bf16 = true,
    .adds = true,
    .prepare = prepare_leading,
    .run = run_leading,
};

static const weft_kernel_def *const kernels[] = {&labelled_first, &leading_matmul, NULL};

const weft_backend weft_leading_backend = {.name = "leading", .kernels = kernels};
