/* Every option of every row's placement rules: what three ranks compute on what they hold must be
 * their part of what one computes on the whole. */
#include <math.h>

#include "graph/placement_rule.h"
#include "tests/devices/rows.h"

#define RANKS 3
#define MAX_OPERANDS (MAX_ROW_INPUTS + WEFT_MAX_OUTPUTS)

typedef struct subject {
    machine *m;
    const weft_node *node;
    const weft_operand *inputs, *outputs; /* whole */
    double tolerance;
    int options; /* found so far */
} subject;

/* Drops the elements of x that another rank holds. Independent of weft_share_of, which cuts the
 * inputs. */
static double *share_by_definition(machine *m, const weft_operand *x, const weft_placement *split,
                                   int rank) {
    double *numbers = to_doubles(m, x);
    const weft_shape *shape = &x->tensor.shape;
    for (int64_t i = 0, kept = 0; split->kind == WEFT_SPLIT && i < count_of(x); i++) {
        int64_t index = i / weft_shape_span(shape, split->axis + 1, shape->rank);
        int64_t middle = index / split->inner % split->bounds[RANKS];
        if (middle >= split->bounds[rank] && middle < split->bounds[rank + 1])
            numbers[kept++] = numbers[i];
    }
    return numbers;
}

/* One of RANKS unlike terms that add up to x. */
static weft_operand term_of(machine *m, const weft_operand *x, int rank) {
    double *numbers = to_doubles(m, x);
    for (int64_t i = 0; i < count_of(x); i++) {
        double first = (double)(i % 3) * numbers[i], second = round(numbers[i] / 2);
        numbers[i] = rank == 0 ? first : rank == 1 ? second : numbers[i] - first - second;
    }
    weft_operand term = from_doubles(m, x->tensor.dtype, x->tensor.shape, numbers);
    return x->kind == WEFT_ROWS ? as_rows(m, &term, x->capacity) : term;
}

/* A node as the rank sees it. The placements are its operands'. */
static weft_node local_node(machine *m, const weft_node *node, const weft_placement *placements,
                            int rank) {
    int count = node->input_count + node->output_count;
    weft_node local = *node;
    local.inputs = machine_alloc(m, count, sizeof *local.inputs);
    local.outputs = local.inputs + node->input_count;
    for (int i = 0; i < count; i++) {
        local.inputs[i] = machine_alloc(m, 1, sizeof(weft_value));
        *local.inputs[i] = *weft_node_operand(node, i);
        local.inputs[i]->placements[WEFT_DATA_AXIS] = placements[i];
        assert_true(weft_placement_fits(&placements[i], &local.inputs[i]->shape));
    }
    void *attributes = weft_arena_copy(&m->arena, node->attributes, 1, node->op->attributes_size);
    if (node->op->localize)
        node->op->localize(&local, &(weft_position){{rank}}, attributes);
    local.attributes = attributes;
    for (int i = 0; i < count; i++)
        local.inputs[i]->shape = weft_local_shape(
            &local.inputs[i]->shape, local.inputs[i]->placements, &(weft_position){{rank}});
    return local;
}

static weft_operand held_by(machine *m, const weft_operand *x, const weft_placement *placement,
                            int rank) {
    if (placement->kind == WEFT_PARTIAL)
        return term_of(m, x, rank);
    if (placement->kind == WEFT_REPLICATED)
        return *x;
    if (x->kind == WEFT_ROWS) { /* take_share cuts dense values only */
        weft_shape shape = weft_local_shape(&x->tensor.shape, (weft_placement[2]){*placement},
                                            &(weft_position){{rank}});
        weft_operand dense =
            from_doubles(m, x->tensor.dtype, shape, share_by_definition(m, x, placement, rank));
        return as_rows(m, &dense, x->capacity < shape.dims[0] ? x->capacity : shape.dims[0]);
    }
    weft_value value = {.dtype = x->tensor.dtype, .shape = x->tensor.shape}, *operand = &value;
    weft_node cut = {.op = &weft_op_take_share,
                     .attributes = &(weft_take_share_attributes){.mesh_axis = WEFT_DATA_AXIS},
                     .inputs = &operand,
                     .outputs = &operand,
                     .input_count = 1,
                     .output_count = 1};
    cut = local_node(m, &cut, (weft_placement[]){{.kind = WEFT_REPLICATED}, *placement}, rank);
    return run_alone(m, &cut, x)->outputs[0];
}

static void check_option(const subject *s, const weft_placement *placements, const char *what) {
    machine *m = s->m;
    const weft_operand *results[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        weft_operand inputs[MAX_ROW_INPUTS];
        for (int i = 0; i < s->node->input_count; i++)
            inputs[i] = held_by(m, &s->inputs[i], &placements[i], rank);
        weft_node local = local_node(m, s->node, placements, rank);
        results[rank] = run_alone(m, &local, inputs)->outputs;
    }
    for (int i = 0; i < s->node->output_count; i++) {
        const weft_placement *placement = &placements[s->node->input_count + i];
        const weft_operand *whole = &s->outputs[i];
        double *sum = machine_alloc(m, count_of(whole), sizeof *sum);
        for (int rank = 0; rank < RANKS; rank++) {
            const double *found = to_doubles(m, &results[rank][i]);
            int64_t count = count_of(&results[rank][i]);
            if (placement->kind != WEFT_PARTIAL)
                assert_close(what, found, share_by_definition(m, whole, placement, rank), count,
                             s->tolerance);
            for (int64_t k = 0; k < count; k++)
                sum[k] += found[k];
        }
        if (placement->kind == WEFT_PARTIAL)
            assert_close(what, sum, to_doubles(m, whole), count_of(whole), s->tolerance);
    }
}

static bool try_placement(subject *s, int operand, const weft_placement *given) {
    weft_placement placements[MAX_OPERANDS] = {0};
    if (!weft_place_node(s->node, operand, given, placements))
        return false;
    assert_true(weft_placement_equal(&placements[operand], given));
    check_option(s, placements,
                 weft_arena_printf(
                     &s->m->arena, "%s with operand %d %s (axis %d, outer %d, inner %d)",
                     s->node->op->name, operand, given->kind == WEFT_SPLIT ? "split" : "partial",
                     given->axis, (int)given->outer, (int)given->inner));
    s->options++;
    return true;
}

/* Returns whether the whole axis can be split. The factors are tried with an empty middle rank. */
static bool try_axis(subject *s, int operand, int axis) {
    int64_t size = weft_node_operand(s->node, operand)->shape.dims[axis];
    for (int64_t outer = 1; outer <= 3; outer++) {
        for (int64_t inner = 1; inner <= 3; inner++) {
            int64_t extent = size / (outer * inner), third = (extent + 2) / 3;
            const int64_t bounds[] = {0, third, third, extent};
            if (outer * extent * inner == size)
                try_placement(s, operand,
                              &(weft_placement){WEFT_SPLIT, axis, RANKS, outer, inner, bounds});
        }
    }
    weft_placement even;
    assert_ok(weft_split_evenly(&s->m->arena, axis, size, RANKS, &even));
    return try_placement(s, operand, &even);
}

static void check_node(subject *s, const row *r, const weft_value *result) {
    const weft_node *node = s->node;
    for (int operand = 0; operand < node->input_count + node->output_count; operand++) {
        const weft_value *value = weft_node_operand(node, operand);
        bool is_result = value == result && operand >= node->input_count;
        try_placement(s, operand, &(weft_placement){.kind = WEFT_PARTIAL});
        for (int axis = 0; axis < value->shape.rank; axis++)
            if (!try_axis(s, operand, axis) && is_result && value->shape.dims[axis] > 1 &&
                !(r->whole_axes >> axis & 1))
                give_up("%s has no option that splits axis %d of its result", node->op->name, axis);
    }
    if (node->op->place && s->options == 0 && weft_shape_count(&node->outputs[0]->shape) > 1)
        give_up("%s has no option at all", node->op->name);
}

static void check_row(const row *r, weft_dtype real, bool portable) {
    machine *reference = open_machine(1, true);
    const trial *t = start_trial(reference, r, real);
    run_graph(reference, &t->graph, t->values);
    for (int n = 0; n < t->graph.node_count; n++) {
        const weft_node *node = t->graph.nodes[n];
        const weft_operand *inputs = inputs_of(reference, node, t->values);
        const weft_operand *outputs = run_alone(reference, node, inputs)->outputs;
        subject s = {open_machine(1, portable), node, inputs, outputs, tolerance_of(real), 0};
        check_node(&s, r, t->result);
        close_machine(s.m);
    }
    close_machine(reference);
}

static void options_give_the_whole_result(void **state) {
    check_row(*state, WEFT_F64, true);
    /* This also hands the tuned kernels odd and empty shapes. */
    check_row(*state, WEFT_F32, false);
}

static bool has_rules(const row *r) {
    return !r->large && (!r->op || r->op->place);
}

int main(void) {
    return check_rows("placements", options_give_the_whole_result, has_rules) != 0;
}
