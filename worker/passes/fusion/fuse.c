/* Fusing elementwise nodes into chains, on a rank's own graph.
 *
 * Nodes gather in groups, and a group becomes one node where its last member stood. So a group is
 * closed as soon as another node reads one of its results. Ranks with different shares may fuse
 * differently, but must start and wait for exchanges in one order, so no group reaches across the
 * start of an exchange or the first read of its result. */
#include <string.h>

#include "graph/edit.h"
#include "ops/fused/chain.h"
#include "ops/match.h"
#include "ops/movement.h"
#include "worker/passes/passes.h"
#include "worker/passes/reshapes.h"

enum {
    MAX_MEMBERS = WEFT_CHAIN_MAX_LINKS,
    /* A longer sum is better accumulated as its terms are made. */
    MAX_TERMS = 3,
};

/* Each member comes after those that it reads. */
typedef struct group {
    weft_node *members[MAX_MEMBERS];
    int count;
    bool closed;
    /* Or NULL: a node that sums the columns of a member's result, which the chain does too. */
    const weft_node *column_sum;
} group;

typedef struct fuser {
    const weft_device *device;
    weft_edit edit;
    weft_arena scratch;
    int *registers; /* by value, while a group is compiled */
    group **groups; /* by node */
    bool *awaited;  /* by node */
    int last_fence; /* the node before which all groups are closed */
} fuser;

typedef struct chain {
    weft_chain_attributes attributes;
    weft_value *inputs[WEFT_CHAIN_MAX_INPUTS], *outputs[WEFT_CHAIN_MAX_OUTPUTS];
    int input_count, output_count;
    bool typed, impossible;
} chain;

static bool is_elementwise(const weft_node *node) {
    const weft_op_def *op = node->op;
    bool fits = op == &weft_op_unary || op == &weft_op_unary_grad || op == &weft_op_binary ||
                op == &weft_op_select || op == &weft_op_cast || op == &weft_op_broadcast ||
                (op == &weft_op_sum && node->input_count <= MAX_TERMS);
    for (int i = 0; fits && i < node->input_count + node->output_count; i++) {
        const weft_value *x = weft_node_operand(node, i);
        weft_dtype dtype = weft_arithmetic_dtype(x->dtype);
        fits = x->kind == WEFT_DENSE && weft_shape_count(&x->shape) > 0 &&
               (dtype == WEFT_F32 || dtype == WEFT_F64 || dtype == WEFT_BOOL);
    }
    return fits;
}

/* Whether a kernel may add one term to another as it makes it, so that the sum needs no pass. */
static bool may_vanish(const fuser *f, const weft_node *node) {
    const weft_value *latest = NULL;
    for (int i = 0; node->op == &weft_op_sum && i < node->input_count; i++) {
        const weft_value *term = node->inputs[i];
        if (term->producer && (!latest || term->producer->id > latest->producer->id))
            latest = term;
    }
    return latest && weft_edit_reads(&f->edit, latest) == 1 &&
           weft_device_adds(f->device, latest->producer->op);
}

static bool is_literal(const weft_value *x) {
    return x->role == WEFT_CONSTANT && weft_shape_count(&x->shape) == 1;
}

static bool has_member(const group *g, const weft_node *node) {
    for (int m = 0; m < g->count; m++)
        if (g->members[m] == node)
            return true;
    return false;
}

static void note_dtype(chain *c, const weft_value *x) {
    weft_dtype dtype = weft_arithmetic_dtype(x->dtype);
    if (dtype == WEFT_BOOL)
        return;
    c->impossible = c->impossible || (c->typed && c->attributes.dtype != dtype);
    c->attributes.dtype = dtype;
    c->typed = true;
}

static void note_input(fuser *f, chain *c, weft_value *x) {
    int i = 0;
    while (i < c->input_count && c->inputs[i] != x)
        i++;
    if (i == WEFT_CHAIN_MAX_INPUTS) {
        c->impossible = true;
        return;
    }
    c->inputs[i] = x;
    c->input_count += i == c->input_count;
    f->registers[x->id] = i;
}

/* Returns its register. */
static int add_link(chain *c, weft_link link) {
    if (c->attributes.link_count == WEFT_CHAIN_MAX_LINKS)
        c->impossible = true;
    else
        c->attributes.links[c->attributes.link_count++] = link;
    return c->input_count + (int)c->attributes.link_count - 1;
}

static int add_constant(chain *c, double value) {
    return add_link(c, (weft_link){WEFT_LINK_CONSTANT, .alpha = value});
}

static int register_of(const fuser *f, chain *c, const weft_value *x) {
    double value;
    if (!is_literal(x))
        return f->registers[x->id];
    weft_convert(&value, WEFT_F64, x->data, x->dtype, 1);
    return add_constant(c, value);
}

static int add_node(const fuser *f, chain *c, const weft_node *node) {
    const weft_op_def *op = node->op;
    weft_link link = {WEFT_LINK_SELECT, .function = 0};
    for (int i = 0; i < node->input_count; i++)
        link.operands[i] = register_of(f, c, node->inputs[i]);
    if (op == &weft_op_unary || op == &weft_op_unary_grad) {
        const weft_unary_attributes *a = node->attributes;
        link.kind = op == &weft_op_unary ? WEFT_LINK_UNARY : WEFT_LINK_UNARY_GRAD;
        link.function = a->function;
        link.alpha = a->alpha;
        link.beta = a->beta;
    } else if (op == &weft_op_binary) {
        link.kind = WEFT_LINK_BINARY;
        link.function = ((const weft_binary_attributes *)node->attributes)->function;
    } else if (op == &weft_op_cast && node->outputs[0]->dtype == WEFT_BOOL) {
        link.operands[1] = add_constant(c, 1);
        link.operands[2] = add_constant(c, 0);
    } else if (op != &weft_op_select) { /* the sum of its inputs, of which most have just one */
        int total = (int)link.operands[0];
        for (int i = 1; i < node->input_count; i++)
            total = add_link(
                c, (weft_link){WEFT_LINK_BINARY, WEFT_ADD, .operands = {total, link.operands[i]}});
        return total;
    }
    return add_link(c, link);
}

static void note_output(const fuser *f, const group *g, chain *c, weft_value *y) {
    int outside = weft_edit_reads(&f->edit, y);
    for (int m = 0; m < g->count; m++)
        for (int i = 0; i < g->members[m]->input_count; i++)
            outside -= g->members[m]->inputs[i] == y;
    if (outside && c->output_count == WEFT_CHAIN_MAX_OUTPUTS) {
        c->impossible = true;
    } else if (outside) {
        c->attributes.results[c->output_count] = f->registers[y->id];
        c->outputs[c->output_count++] = y;
    }
}

static void note_column_sum(const fuser *f, const weft_node *sum, chain *c) {
    if (c->output_count == WEFT_CHAIN_MAX_OUTPUTS) {
        c->impossible = true;
        return;
    }
    c->attributes.results[c->output_count] = f->registers[weft_without_views(sum->inputs[0])->id];
    c->outputs[c->output_count++] = sum->outputs[0];
}

static const weft_op_def *op_of(const group *g) {
    return g->column_sum ? &weft_op_summed_chain : &weft_op_chain;
}

/* A chain rounds only what it stores, so a cast that is there to round must end its chain. */
/* Returns whether the group can be one chain. */
static bool compile(fuser *f, const group *g, chain *c) {
    *c = (chain){.attributes.dtype = WEFT_F32};
    for (int m = 0; m < g->count; m++) {
        const weft_node *node = g->members[m];
        note_dtype(c, node->outputs[0]);
        for (int i = 0; i < node->input_count; i++) {
            weft_value *x = node->inputs[i];
            note_dtype(c, x);
            if (has_member(g, x->producer))
                c->impossible = c->impossible || weft_is_rounding(x->producer);
            else if (!is_literal(x))
                note_input(f, c, x);
        }
    }
    for (int m = 0; m < g->count; m++) {
        weft_value *y = g->members[m]->outputs[0];
        f->registers[y->id] = add_node(f, c, g->members[m]);
        note_output(f, g, c, y);
    }
    if (g->column_sum)
        note_column_sum(f, g->column_sum, c);
    weft_node node = {.op = op_of(g),
                      .attributes = &c->attributes,
                      .inputs = c->inputs,
                      .outputs = c->outputs,
                      .input_count = c->input_count,
                      .output_count = c->output_count};
    return !c->impossible && c->input_count && c->output_count &&
           weft_has_kernel_for(f->device, &node);
}

static group *open_group_of(const fuser *f, const weft_value *x) {
    group *g = x->producer ? f->groups[x->producer->id] : NULL;
    return g && !g->closed && g->members[g->count - 1]->id >= f->last_fence ? g : NULL;
}

/* Open groups do not read each other, so `earlier` can go before all of `own`. */
static bool try_to_merge(fuser *f, group *own, const group *earlier) {
    group merged = *earlier;
    chain c;
    if (earlier->count + own->count > MAX_MEMBERS ||
        !weft_shape_equal(&earlier->members[0]->outputs[0]->shape,
                          &own->members[0]->outputs[0]->shape))
        return false;
    for (int m = 0; m < own->count; m++)
        merged.members[merged.count++] = own->members[m];
    if (!compile(f, &merged, &c))
        return false;
    *own = merged;
    for (int m = 0; m < own->count; m++)
        f->groups[own->members[m]->id] = own;
    return true;
}

/* How many exchanges the node is the first to read. */
static int count_waits(fuser *f, const weft_node *node) {
    int waits = 0;
    for (int i = 0; i < node->input_count; i++) {
        const weft_node *producer = node->inputs[i]->producer;
        if (producer && producer->op->exchanges && !f->awaited[producer->id]) {
            f->awaited[producer->id] = true;
            waits++;
        }
    }
    return waits;
}

static weft_status visit(fuser *f, weft_node *node) {
    group *own = NULL;
    int waits = count_waits(f, node);
    if (waits || node->op->exchanges || node->op->mutates ||
        (node->id && f->edit.graph->nodes[node->id - 1]->section != node->section))
        f->last_fence = node->id;
    if (waits <= 1 && is_elementwise(node) && !may_vanish(f, node)) {
        WEFT_TRY_NEW(&f->scratch, own, 1);
        own->members[own->count++] = node;
        f->groups[node->id] = own;
    }
    for (int i = 0; i < node->input_count; i++) {
        group *earlier = open_group_of(f, node->inputs[i]);
        if (earlier && earlier != own && !(own && try_to_merge(f, own, earlier)))
            earlier->closed = true;
    }
    return NULL;
}

/* Once the groups are complete: has one of them take over a bias's gradient, or the like. */
static void try_to_sum(fuser *f, const weft_node *sum) {
    const weft_node *producer = weft_without_views(sum->inputs[0])->producer;
    group *g = producer ? f->groups[producer->id] : NULL;
    chain c;
    if (!g || g->column_sum || weft_is_rounding(producer) || producer->section != sum->section ||
        g->members[g->count - 1]->id > sum->id)
        return;
    g->column_sum = sum;
    if (!compile(f, g, &c))
        g->column_sum = NULL;
}

static bool is_fused(const fuser *f, const weft_node *node) {
    const group *g = f->groups[node->id];
    return g && (g->count > 1 || g->column_sum);
}

/* Lists where the members come from, each place once. A sum of gradients may bear any node's name,
 * so sums count only if there is nothing else. NULL on exhaustion. */
static const char *origin_of(weft_arena *arena, const group *g) {
    const char *list = NULL;
    for (int m = 0; m < g->count; m++) {
        const char *origin = g->members[m]->origin;
        bool is_new = g->members[m]->op != &weft_op_sum;
        for (int i = 0; is_new && i < m; i++)
            is_new =
                g->members[i]->op == &weft_op_sum || strcmp(g->members[i]->origin, origin) != 0;
        if (!is_new)
            continue;
        list = list ? weft_arena_printf(arena, "%s; %s", list, origin) : origin;
        if (!list)
            return NULL;
    }
    return list ? list : g->members[g->count - 1]->origin;
}

/* Makes the group's last member the chain, and drops the others. */
static weft_status replace(fuser *f, const group *g, weft_node *last) {
    chain c;
    compile(f, g, &c);
    weft_node like = *last;
    WEFT_TRY_POINTER(like.origin = origin_of(f->edit.graph->arena, g));
    like.op = op_of(g);
    like.attributes = &c.attributes;
    like.forward = NULL;
    like.inputs = c.inputs;
    like.outputs = c.outputs;
    like.input_count = c.input_count;
    like.output_count = c.output_count;
    for (int m = 0; m < g->count - 1; m++)
        weft_edit_drop(&f->edit, g->members[m]);
    if (g->column_sum) {
        weft_edit_drop(&f->edit, g->column_sum);
        weft_drop_unread(&f->edit, g->column_sum->inputs[0]);
    }
    weft_edit_rewrite(&f->edit, last, &like);
    return NULL;
}

static weft_status fuse(fuser *f, weft_graph *graph) {
    int count = graph->node_count;
    WEFT_TRY(weft_edit_start(&f->scratch, graph, &f->edit));
    WEFT_TRY_NEW(&f->scratch, f->registers, graph->value_count);
    WEFT_TRY_NEW(&f->scratch, f->groups, count);
    WEFT_TRY_NEW(&f->scratch, f->awaited, count);
    for (int n = 0; n < count; n++)
        WEFT_TRY(visit(f, graph->nodes[n]));
    for (int n = 0; n < count; n++)
        if (weft_sums_columns(graph->nodes[n]))
            try_to_sum(f, graph->nodes[n]);
    for (int n = 0; n < count; n++)
        if (graph->nodes[n]->forward && is_fused(f, graph->nodes[n]->forward))
            graph->nodes[n]->forward = NULL;
    for (int n = 0; n < count; n++) {
        weft_node *node = graph->nodes[n];
        const group *g = f->groups[n];
        if (is_fused(f, node) && g->members[g->count - 1] == node)
            WEFT_TRY(replace(f, g, node));
    }
    return weft_edit_finish(&f->edit);
}

weft_status weft_fuse(const weft_device *device, weft_graph *graph) {
    fuser f = {.device = device};
    weft_status status = weft_device_has_kernel(device, &weft_op_chain) ? fuse(&f, graph) : NULL;
    weft_arena_release(&f.scratch);
    return status;
}
