/* Layouts that are blocked by channel, and the copy between them. */
#include "tests/devices/blocked.h"

#include "core/table.h"

typedef struct blocked {
    weft_layout layout;
    int64_t block;
} blocked;

static int64_t place_of(const weft_operand *x, int64_t index) {
    int64_t block = x->layout ? ((const blocked *)x->layout)->block : 1;
    weft_shape shape = weft_shape_flat_3d(&x->tensor.shape, 1, 2);
    int64_t channels = shape.dims[1], area = shape.dims[2], groups = (channels + block - 1) / block;
    int64_t sample = index / area / channels, channel = index / area % channels;
    return ((sample * groups + channel / block) * area + index % area) * block + channel % block;
}

/* Also checks that whoever wrote the input kept its padding zero. */
static weft_status run_copy(weft_executor *executor) {
    const weft_operand *x = &executor->inputs[0], *y = &executor->outputs[0];
    size_t size = weft_dtype_size(x->tensor.dtype);
    const char *from = x->tensor.data;
    char *to = memset(y->tensor.data, 0, weft_operand_bytes(y));
    for (int64_t i = 0; i < count_of(x); i++)
        memcpy(to + (size_t)place_of(y, i) * size, from + (size_t)place_of(x, i) * size, size);
    int64_t lost = 0;
    for (size_t i = 0; i < weft_operand_bytes(x); i++)
        lost += from[i] != 0;
    for (size_t i = 0; i < weft_operand_bytes(y); i++)
        lost -= to[i] != 0;
    return lost ? weft_fail("a layout's padding is not zero") : NULL;
}

static bool layouts_differ(const weft_executor *executor) {
    return executor->inputs[0].layout != executor->outputs[0].layout;
}

static const weft_kernel_def copy = {
    .op = &weft_op_copy,
    .takes_layouts = true,
    .supports = layouts_differ,
    .run = run_copy,
};
static const weft_kernel_def *const kernels[] = {&copy, NULL};
static const weft_backend backend = {.name = "blocked", .kernels = kernels};

void add_blocked_backend(machine *m) {
    assert_ok(
        weft_device_add_backend(&m->device, &backend, machine_alloc(m, 1, sizeof(weft_table))));
}

const weft_layout *blocked_layout(machine *m, const weft_tensor *tensor, int64_t block) {
    weft_table *interned = m->device.backends[0].context;
    weft_shape shape = weft_shape_flat_3d(&tensor->shape, 1, 2);
    int64_t key[] = {shape.dims[0], shape.dims[1], shape.dims[2], block};
    blocked *made = weft_table_get(interned, key, sizeof key);
    if (!made) {
        made = machine_alloc(m, 1, sizeof *made);
        made->block = block;
        made->layout.channel_block = shape.dims[1] % block ? 0 : block;
        shape.dims[1] = (shape.dims[1] + block - 1) / block * block;
        made->layout.elements = weft_shape_count(&shape);
        assert_ok(weft_table_put(&m->arena, interned, key, sizeof key, made));
    }
    return &made->layout;
}
