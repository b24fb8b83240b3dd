/* The tests' interpreter. Every buffer is a fresh one, so that sanitizers see its bounds. */
#include "tests/devices/interpreter.h"

#include <math.h>

#include "devices/cpu/cpu.h"
#include "tests/devices/copies.h"

static machine *new_machine(void) {
    machine *m = calloc(1, sizeof *m);
    if (!m)
        give_up("out of memory");
    m->tolerance = tolerance_of(WEFT_F32);
    return m;
}

machine *open_machine(int threads, bool portable) {
    machine *m = new_machine();
    assert_ok(weft_cpu_device_open(&m->arena, threads, portable, &m->device));
    return m;
}

machine *open_gpu_machine(weft_gpu_options options) {
    machine *m = new_machine();
    assert_ok(weft_gpu_device_open(&m->arena, &options, &m->device));
    return m;
}

machine *open_chosen_machine(int threads, bool portable) {
    return getenv("TEST_ON_GPU") ? open_gpu_machine((weft_gpu_options){.portable = true})
                                 : open_machine(threads, portable);
}

void close_machine(machine *m) {
    weft_arena_release(&m->arena);
    free(m);
}

void *machine_alloc(machine *m, int64_t count, size_t size) {
    void *memory = NULL;
    size_t bytes = (size_t)count * size;
    if (posix_memalign(&memory, 64, bytes ? bytes : 1))
        give_up("out of memory");
    assert_ok(weft_arena_defer(&m->arena, free, memory));
    return memset(memory, 0, bytes);
}

/* Memory in which every float is NaN. */
static void *dirty_memory(machine *m, size_t bytes) {
    return memset(machine_alloc(m, 1, bytes), 0xff, bytes);
}

weft_operand from_doubles(machine *m, weft_dtype dtype, weft_shape shape, const double *numbers) {
    weft_operand x = {.tensor = {.dtype = dtype, .shape = shape}};
    x.tensor.data = machine_alloc(m, count_of(&x), weft_dtype_size(dtype));
    weft_convert(x.tensor.data, dtype, numbers, WEFT_F64, count_of(&x));
    return x;
}

weft_operand as_rows(machine *m, const weft_operand *table, int64_t capacity) {
    weft_operand x = {table->tensor, .kind = WEFT_ROWS, .capacity = capacity};
    x.tensor.data = dirty_memory(m, weft_operand_bytes(&x));
    weft_rows rows = weft_operand_rows(&x);
    const double *numbers = to_doubles(m, table);
    *rows.count = 0;
    for (int64_t id = 0; id < rows.height; id++, numbers += rows.width) {
        bool selected = false;
        for (int64_t i = 0; i < rows.width; i++)
            selected = selected || numbers[i] != 0;
        if (!selected)
            continue;
        assert_true(*rows.count < capacity);
        weft_convert(weft_row(&rows, *rows.count), rows.dtype, numbers, WEFT_F64, rows.width);
        rows.ids[(*rows.count)++] = id;
    }
    return x;
}

double *to_doubles(machine *m, const weft_operand *x) {
    double *numbers = machine_alloc(m, count_of(x), sizeof *numbers);
    if (x->kind == WEFT_ROWS && count_of(x)) { /* no kernel runs for what has no elements */
        weft_rows rows = weft_operand_rows(x);
        assert_true(*rows.count >= 0 && *rows.count <= rows.capacity);
        for (int64_t k = 0; k < *rows.count; k++) {
            assert_true(rows.ids[k] > (k ? rows.ids[k - 1] : -1) && rows.ids[k] < rows.height);
            weft_convert(numbers + rows.ids[k] * rows.width, WEFT_F64, weft_row(&rows, k),
                         rows.dtype, rows.width);
        }
        return numbers;
    }
    const void *data = x->layout ? in_layout(m, x, NULL).tensor.data : x->tensor.data;
    weft_convert(numbers, WEFT_F64, data, x->tensor.dtype, count_of(x));
    return numbers;
}

static weft_status call_kernel(machine *m, weft_executor *executor) {
    bool has_work = executor->output_count == 0;
    for (int i = 0; i < executor->output_count; i++) {
        weft_operand *output = &executor->outputs[i];
        if (!output->tensor.data && output->request != WEFT_SKIP)
            output->tensor.data = dirty_memory(m, weft_operand_bytes(output));
        has_work = has_work || count_of(output) > 0;
    }
    executor->scratch = dirty_memory(m, executor->scratch_bytes);
    if (has_work && m->device.driver)
        return run_on_copies(&m->device, &executor, 1);
    return has_work ? executor->kernel->run(executor) : NULL;
}

weft_operand in_layout(machine *m, const weft_operand *x, const weft_layout *layout) {
    weft_operand from = {x->tensor, .kind = x->kind, .capacity = x->capacity, .layout = x->layout},
                 to = from;
    to.layout = layout;
    to.tensor.data = dirty_memory(m, weft_operand_bytes(&to));
    if (layout == x->layout) {
        if (weft_operand_bytes(x))
            memcpy(to.tensor.data, x->tensor.data, weft_operand_bytes(x));
        return to;
    }
    weft_executor copy = {
        .op = &weft_op_copy, .inputs = &from, .outputs = &to, .input_count = 1, .output_count = 1};
    assert_ok(weft_device_attach(&m->device, &copy, &m->arena));
    assert_ok(call_kernel(m, &copy));
    return to;
}

weft_executor *executor_for(machine *m, const weft_node *node, const weft_operand *inputs) {
    weft_executor *executor = machine_alloc(m, 1, sizeof *executor);
    *executor = (weft_executor){
        .op = node->op,
        .attributes = node->attributes,
        .inputs = machine_alloc(m, node->input_count, sizeof(weft_operand)),
        .outputs = machine_alloc(m, node->output_count, sizeof(weft_operand)),
        .input_count = node->input_count,
        .output_count = node->output_count,
    };
    for (int i = 0; i < node->input_count; i++) {
        executor->inputs[i] =
            (weft_operand){inputs[i].tensor, .kind = inputs[i].kind, .capacity = inputs[i].capacity,
                           .layout = inputs[i].layout};
        executor->inputs[i].tensor.data = NULL;
        executor->inputs[i].is_variable = node->inputs[i]->role == WEFT_VARIABLE;
    }
    for (int i = 0; i < node->output_count; i++)
        executor->outputs[i] =
            (weft_operand){{.dtype = node->outputs[i]->dtype, .shape = node->outputs[i]->shape},
                           .kind = node->outputs[i]->kind,
                           .capacity = node->outputs[i]->capacity};
    if (node->op == &weft_op_copy)
        executor->outputs[0].layout = inputs[0].layout;
    return executor;
}

weft_status try_executor(machine *m, weft_executor *executor, const weft_operand *inputs,
                         int overwritten) {
    for (int i = 0; i < executor->input_count; i++)
        executor->inputs[i].tensor = in_layout(m, &inputs[i], executor->inputs[i].layout).tensor;
    for (int i = 0; i < executor->output_count; i++)
        if (executor->outputs[i].request == WEFT_IN_PLACE)
            executor->outputs[i].tensor.data = executor->inputs[overwritten].tensor.data;
    return call_kernel(m, executor);
}

static weft_executor *attach_and_run(machine *m, weft_executor *executor,
                                     const weft_operand *inputs) {
    assert_ok(weft_device_attach(&m->device, executor, &m->arena));
    assert_ok(try_executor(m, executor, inputs, 0));
    return executor;
}

weft_executor *run_alone(machine *m, const weft_node *node, const weft_operand *inputs) {
    return attach_and_run(m, executor_for(m, node, inputs), inputs);
}

const weft_node *node_for(machine *m, const weft_op_def *op, const void *attributes,
                          const weft_shape *shape, const weft_operand *inputs, int count) {
    weft_graph graph = {.arena = &m->arena};
    weft_value **values = machine_alloc(m, count, sizeof *values);
    weft_builder b;
    weft_builder_start(&b, &graph, NULL);
    for (int i = 0; i < count; i++) {
        values[i] = weft_variable(&b, "x", inputs[i].tensor.dtype, inputs[i].tensor.shape,
                                  (weft_source){0});
        values[i]->kind = inputs[i].kind;
        values[i]->capacity = inputs[i].capacity;
    }
    weft_emit(&b, op, attributes, shape, values, count);
    assert_ok(weft_builder_finish(&b));
    return graph.nodes[0];
}

weft_executor *run_op(machine *m, const weft_op_def *op, const void *attributes,
                      const weft_operand *inputs, int count) {
    return run_alone(m, node_for(m, op, attributes, NULL, inputs, count), inputs);
}

weft_operand *inputs_of(machine *m, const weft_node *node, const weft_operand *values) {
    weft_operand *inputs = machine_alloc(m, node->input_count, sizeof *inputs);
    for (int i = 0; i < node->input_count; i++) {
        const weft_value *x = node->inputs[i];
        weft_tensor constant = {.data = (void *)x->data, .dtype = x->dtype, .shape = x->shape};
        inputs[i] = x->role == WEFT_CONSTANT ? (weft_operand){.tensor = constant} : values[x->id];
    }
    return inputs;
}

weft_executor **run_graph(machine *m, const weft_graph *graph, weft_operand *values) {
    weft_executor **executors = machine_alloc(m, graph->node_count, sizeof *executors);
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        const weft_operand *inputs = inputs_of(m, node, values);
        weft_executor *executor = executor_for(m, node, inputs);
        executor->forward = node->forward ? executors[node->forward->id] : NULL;
        for (int later = n + 1; later < graph->node_count; later++)
            executor->has_backward |= graph->nodes[later]->forward == node;
        for (int i = node->output_count - node->op->saved; i < node->output_count; i++)
            executor->outputs[i].only_for_backward = true;
        executors[n] = attach_and_run(m, executor, inputs);
        for (int i = 0; i < node->output_count; i++)
            values[node->outputs[i]->id] = executor->outputs[i];
        for (int i = 0; i < node->input_count; i++)
            if (weft_op_mutates(node->op, i))
                values[node->inputs[i]->id] = executor->inputs[i];
    }
    return executors;
}

void assert_close(const char *what, const double *found, const double *expected, int64_t count,
                  double tolerance) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(expected[i]) ? fmax(largest, fabs(expected[i])) : largest;
    for (int64_t i = 0; i < count; i++)
        if (found[i] != expected[i] && !(isnan(found[i]) && isnan(expected[i])) &&
            !(fabs(found[i] - expected[i]) <= tolerance * largest))
            give_up("%s: element %lld is %.17g, expected %.17g", what, (long long)i, found[i],
                    expected[i]);
}

void assert_numbers(machine *m, const char *what, const weft_operand *x, const double *expected,
                    int count) {
    assert_int_equal(count_of(x), count);
    assert_close(what, to_doubles(m, x), expected, count,
                 x->tensor.dtype == WEFT_F32 ? 1e-6 : 1e-8);
}
