/* An edit keeps the new order as a linked ring beside the graph's array, and each value's uses as
 * a linked list, so that no change has to search or shift anything. */
#include "graph/edit.h"

typedef struct weft_edit_slot {
    weft_node *node;
    struct weft_edit_slot *next, *previous; /* NULL once the node is dropped */
    weft_use *uses;                         /* by input */
} slot;

typedef struct weft_edit_uses {
    weft_use *first;
    int count;
} use_list;

static weft_status add_use(weft_edit *edit, weft_use *use, const weft_value *x) {
    while (edit->value_count <= x->id)
        WEFT_TRY_APPEND(edit->scratch, edit->uses, edit->value_count, (use_list){0});
    use_list *list = &edit->uses[x->id];
    use->previous = NULL;
    use->next = list->first;
    if (use->next)
        use->next->previous = use;
    list->first = use;
    list->count++;
    return NULL;
}

static void remove_use(weft_edit *edit, const weft_use *use, const weft_value *x) {
    use_list *list = &edit->uses[x->id];
    *(use->previous ? &use->previous->next : &list->first) = use->next;
    if (use->next)
        use->next->previous = use->previous;
    list->count--;
}

static weft_status add_uses(weft_edit *edit, slot *s) {
    if (!edit->tracks_uses)
        return NULL;
    WEFT_TRY_NEW(edit->scratch, s->uses, s->node->input_count);
    for (int i = 0; i < s->node->input_count; i++) {
        s->uses[i] = (weft_use){.node = s->node, .index = i};
        WEFT_TRY(add_use(edit, &s->uses[i], s->node->inputs[i]));
    }
    return NULL;
}

static void remove_uses(weft_edit *edit, slot *s) {
    for (int i = 0; s->uses && i < s->node->input_count; i++)
        remove_use(edit, &s->uses[i], s->node->inputs[i]);
    s->uses = NULL;
}

static slot *slot_of(const weft_edit *edit, const weft_node *node) {
    return node ? edit->slots[node->id - edit->first] : edit->ends;
}

static void link_before(slot *s, slot *next) {
    s->next = next;
    s->previous = next->previous;
    s->previous->next = next->previous = s;
}

static void take_out(slot *s) {
    s->previous->next = s->next;
    s->next->previous = s->previous;
    s->next = s->previous = NULL;
}

static weft_status insert_new_nodes(weft_edit *edit, slot *next) {
    for (int n = edit->first + edit->slot_count; n < edit->graph->node_count; n++) {
        slot *s;
        WEFT_TRY_NEW(edit->scratch, s, 1);
        WEFT_TRY_APPEND(edit->scratch, edit->slots, edit->slot_count, s);
        s->node = edit->graph->nodes[n];
        link_before(s, next);
        WEFT_TRY(add_uses(edit, s));
    }
    return NULL;
}

static weft_status start(weft_edit *edit) {
    WEFT_TRY_NEW(edit->scratch, edit->ends, 1);
    edit->ends->next = edit->ends->previous = edit->ends;
    return insert_new_nodes(edit, edit->ends);
}

weft_status weft_edit_start_at(weft_arena *scratch, weft_graph *graph, int first, weft_edit *edit) {
    *edit = (weft_edit){.graph = graph, .scratch = scratch, .first = first};
    return start(edit);
}

weft_status weft_edit_start(weft_arena *scratch, weft_graph *graph, weft_edit *edit) {
    *edit = (weft_edit){.graph = graph, .scratch = scratch, .tracks_uses = true};
    weft_use *outputs;
    WEFT_TRY_NEW(scratch, outputs, graph->output_count);
    for (int i = 0; i < graph->output_count; i++) {
        outputs[i].index = i;
        WEFT_TRY(add_use(edit, &outputs[i], graph->outputs[i].value));
    }
    return start(edit);
}

weft_status weft_edit_finish(weft_edit *edit) {
    weft_graph *graph = edit->graph;
    weft_edit_insert_before(edit, NULL);
    WEFT_TRY(edit->error);
    for (const slot *s = edit->ends->next; s != edit->ends; s = s->next) {
        const weft_node *forward = s->node->forward;
        if (forward && forward->id >= edit->first && !slot_of(edit, forward)->next)
            s->node->forward = NULL;
    }
    graph->node_count = edit->first;
    for (const slot *s = edit->ends->next; s != edit->ends; s = s->next) {
        s->node->id = graph->node_count;
        graph->nodes[graph->node_count++] = s->node;
    }
    return NULL;
}

const weft_use *weft_edit_uses(const weft_edit *edit, const weft_value *x) {
    return x->id < edit->value_count ? edit->uses[x->id].first : NULL;
}

int weft_edit_reads(const weft_edit *edit, const weft_value *x) {
    return x->id < edit->value_count ? edit->uses[x->id].count : 0;
}

weft_node *weft_only_reader(const weft_edit *edit, const weft_value *x) {
    return weft_edit_reads(edit, x) == 1 ? edit->uses[x->id].first->node : NULL;
}

void weft_edit_set_input(weft_edit *edit, weft_node *node, int input, weft_value *x) {
    if (!edit->error && edit->tracks_uses) {
        weft_use *use = &slot_of(edit, node)->uses[input];
        remove_use(edit, use, node->inputs[input]);
        edit->error = add_use(edit, use, x);
    }
    node->inputs[input] = x;
}

static weft_status rewrite(weft_edit *edit, weft_node *node, weft_node like) {
    WEFT_TRY(weft_node_copy_parts(edit->graph->arena, &like));
    remove_uses(edit, slot_of(edit, node));
    like.id = node->id;
    *node = like;
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i]->producer = node;
    return add_uses(edit, slot_of(edit, node));
}

void weft_edit_rewrite(weft_edit *edit, weft_node *node, const weft_node *like) {
    if (!edit->error)
        edit->error = rewrite(edit, node, *like);
}

void weft_edit_insert_before(weft_edit *edit, const weft_node *anchor) {
    if (!edit->error)
        edit->error = insert_new_nodes(edit, slot_of(edit, anchor));
}

void weft_edit_insert_after(weft_edit *edit, const weft_node *anchor) {
    if (!edit->error)
        edit->error = insert_new_nodes(edit, slot_of(edit, anchor)->next);
}

void weft_edit_move_before(weft_edit *edit, const weft_node *node, const weft_node *anchor) {
    if (edit->error || node == anchor)
        return;
    take_out(slot_of(edit, node));
    link_before(slot_of(edit, node), slot_of(edit, anchor));
}

void weft_edit_drop(weft_edit *edit, const weft_node *node) {
    if (edit->error || !slot_of(edit, node)->next)
        return;
    remove_uses(edit, slot_of(edit, node));
    take_out(slot_of(edit, node));
}

const weft_value *weft_without_views(const weft_value *x) {
    while (x->producer && x->producer->op->is_view)
        x = x->producer->inputs[0];
    return x;
}
