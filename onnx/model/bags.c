/* Recognising EmbeddingBag by its structure, and the inputs that only bags read. */
#include "onnx/model/bags.h"

#include <math.h>
#include <string.h>

#include "onnx/model/pattern.h"

static bool reduces(const weft_onnx_match *m, int64_t keepdims, weft_onnx_bag *bag) {
    static const char *const types[] = {
        [WEFT_BAG_SUM] = "ReduceSum", [WEFT_BAG_MEAN] = "ReduceMean", [WEFT_BAG_MAX] = "ReduceMax"};
    const weft_onnx_node *node = weft_onnx_bound(m, "reduced")->node;
    for (bag->mode = WEFT_BAG_SUM; bag->mode <= WEFT_BAG_MAX; bag->mode++)
        if (!strcmp(node->type, types[bag->mode]))
            return weft_node_integer(node, "keepdims", 1) == keepdims;
    return false;
}

/* With dynamo=False: a Loop that stacks reduce(table[ids[bounds[i] : bounds[i + 1]]]). */
static bool is_traced_bag(weft_onnx_match *m, weft_onnx_bag *bag) {
    if (!(weft_onnx_is(m, "result", "Loop(Gather(Shape($ends),0),1)") &&
          weft_onnx_enters(m, "result", "body", "$i,_", "1,$reduced") &&
          (weft_onnx_is(m, "reduced",
                        "*(Mul($rows,Unsqueeze(Slice($weights,$from,$to,[0]),[1])),[0])") ||
           weft_onnx_is(m, "reduced", "*($rows,[0])")) &&
          weft_onnx_is(m, "rows", "Gather($table,Slice($ids,$from,$to,[0]))") &&
          weft_onnx_is(m, "from", "Unsqueeze(Gather($bounds,$i),[0])") &&
          weft_onnx_is(m, "to", "Unsqueeze(Gather($ends,$i),[0])") &&
          weft_onnx_is(m, "ends", "Slice($bounds,[1],[9223372036854775807],[0],[1])")))
        return false;
    bag->ends_with_ids =
        weft_onnx_is(m, "bounds", "Concat($offsets,Unsqueeze(Gather(Shape($ids),0),[0]))");
    bag->last_offset = !bag->ends_with_ids && weft_onnx_is(m, "bounds", "$offsets");
    return reduces(m, 0, bag);
}

/* The default exporter orders a Loop's two carried values by chance. */
static bool walks_ids(weft_onnx_match *m) {
    if (weft_onnx_is(m, "places", "Loop#1(~,Less($from,$to),$from,[])"))
        return weft_onnx_enters(m, "places", "body", "_,_,$j,$kept",
                                "Less($after,$to),$after,$grown");
    return weft_onnx_is(m, "places", "Loop(~,Less($from,$to),[],$from)") &&
           weft_onnx_enters(m, "places", "body", "_,_,$kept,$j", "Less($after,$to),$grown,$after");
}

static bool walks_bags(weft_onnx_match *m) {
    if (weft_onnx_is(m, "loop", "Loop#1(~,Less(0,$count),0,SequenceEmpty())"))
        return weft_onnx_enters(m, "loop", "body", "_,_,$i,$list",
                                "Less($next,$count),$next,SequenceInsert($list,$row)");
    return weft_onnx_is(m, "loop", "Loop(~,Less(0,$count),SequenceEmpty(),0)") &&
           weft_onnx_enters(m, "loop", "body", "_,_,$list,$i",
                            "Less($next,$count),SequenceInsert($list,$row),$next");
}

/* An inner Loop, which lists the places from $from to $to whose ids are not the padding. */
static bool lists_places(weft_onnx_match *m, weft_onnx_bag *bag) {
    if (!(walks_ids(m) && weft_onnx_is(m, "after", "Add($j,1)") &&
          weft_onnx_is(m, "grown", "If(Not(Equal(Gather($ids,$j),$padding)))") &&
          weft_onnx_enters(m, "grown", "then_branch", "", "Concat($kept,Reshape($j,[-1]))") &&
          weft_onnx_enters(m, "grown", "else_branch", "", "$kept")))
        return false;
    const weft_onnx_term *padding = weft_onnx_bound(m, "padding");
    bag->padded = padding->uniform && padding->shape.rank == 0 && fabs(padding->number) < 0x1p53;
    bag->padding = bag->padded ? (int64_t)padding->number : 0;
    return bag->padded;
}

static bool is_row_of_zeros(weft_onnx_match *m) {
    const weft_onnx_term *row = weft_onnx_bound(m, "empty");
    if (row->uniform)
        return row->number == 0 && row->shape.rank == 2 && row->shape.dims[0] == 1;
    return weft_onnx_is(m, "empty", "Expand([0],Concat([1],_))");
}

/* All the ids' rows, each times its weight, which is 1 unless the model gave some. */
static bool weighs_rows(weft_onnx_match *m, weft_onnx_bag *bag) {
    bag->as_float = weft_onnx_is(m, "rows", "Cast($uncast)");
    if (bag->as_float && weft_node_integer(weft_onnx_bound(m, "rows")->node, "to", 0) != 1)
        return false;
    return weft_onnx_is(m, bag->as_float ? "uncast" : "rows",
                        "Mul(Gather($table,$ids),Unsqueeze($factors,[1]))") &&
           (weft_onnx_is(m, "factors", "Expand([1],Shape($ids))") ||
            weft_onnx_is(m, "factors", "Cast(Expand([1],Shape($ids)))") ||
            weft_onnx_is(m, "factors", "CastLike(Expand([1],Shape($ids)),_)") ||
            weft_onnx_is(m, "factors", "$weights"));
}

/* The default exporter: a Loop that appends each bag's row to a sequence, which is then joined. */
static bool is_scripted_bag(weft_onnx_match *m, weft_onnx_bag *bag) {
    if (!(weft_onnx_is(m, "result", "ConcatFromSequence($loop)") && walks_bags(m) &&
          weft_onnx_is(m, "next", "Add($i,1)") &&
          weft_onnx_is(m, "row", "If(Equal(Size($places),0))") &&
          weft_onnx_enters(m, "row", "then_branch", "", "$empty") && is_row_of_zeros(m) &&
          weft_onnx_enters(m, "row", "else_branch", "", "$reduced") &&
          weft_onnx_is(m, "reduced", "*(Gather($rows,$places),[0])") && reduces(m, 1, bag) &&
          lists_places(m, bag) && weighs_rows(m, bag) &&
          weft_onnx_is(m, "from", "Gather($bounds,$i)") &&
          weft_onnx_is(m, "to", "Gather($bounds,Add($i,1))")))
        return false;
    bag->ends_with_ids = true;
    bag->last_offset = weft_onnx_is(m, "count", "Sub(Size($offsets),1)");
    if (bag->last_offset)
        return weft_onnx_is(m, "bounds", "ScatterElements($offsets,[-1],Reshape(Size($ids),[-1]))");
    return weft_onnx_is(m, "count", "Size($offsets)") &&
           weft_onnx_is(m, "bounds", "Concat($offsets,Reshape(Size($ids),[-1]))");
}

static bool is_bag(const weft_table *definitions, const weft_onnx_node *node, weft_onnx_bag *bag) {
    static const char *const names[WEFT_BAG_INPUT_COUNT] = {"table", "ids", "offsets", "weights"};
    weft_onnx_match m = {.definitions = definitions};
    if (node->output_count != 1 || !weft_onnx_starts(&m, node->outputs[0], "$result") ||
        weft_onnx_bound(&m, "result")->node != node ||
        !(strcmp(node->type, "Loop") ? is_scripted_bag : is_traced_bag)(&m, bag))
        return false;
    for (int i = 0; i < WEFT_BAG_INPUT_COUNT; i++) {
        const weft_onnx_term *input = weft_onnx_bound(&m, names[i]);
        if (input ? input->graph != NULL : i != WEFT_BAG_WEIGHTS)
            return false;
        bag->inputs[i] = input ? input->name : "";
    }
    return true;
}

/* The offsets by which a bag cuts its ids and weights, if all of these are inputs of the model. */
static weft_onnx_port *cutting_input(const weft_table *ports, const weft_onnx_bag *bag) {
    const char *weights = bag->inputs[WEFT_BAG_WEIGHTS];
    bool direct = weft_table_find(ports, bag->inputs[WEFT_BAG_IDS]) &&
                  (!*weights || weft_table_find(ports, weights));
    return direct ? weft_table_find(ports, bag->inputs[WEFT_BAG_OFFSETS]) : NULL;
}

static void note_reads(const weft_table *ports, const weft_onnx_node *node) {
    const weft_onnx_port *offsets = node->bag ? cutting_input(ports, node->bag) : NULL;
    for (int i = 0; i < node->input_count; i++) {
        weft_onnx_port *port = weft_table_find(ports, node->inputs[i]);
        if (!port)
            continue;
        weft_onnx_ragged *use = &port->ragged;
        bool cut = offsets && i != WEFT_BAG_TABLE;
        if (cut && !use->offsets) {
            use->offsets = offsets;
            use->last_offset = node->bag->last_offset;
        }
        if (!strcmp(node->type, "Shape") || !strcmp(node->type, "Size"))
            use->measurer = node;
        else if (!cut || use->offsets != offsets || use->last_offset != node->bag->last_offset ||
                 (port == offsets) != (i == WEFT_BAG_OFFSETS))
            use->reader = node;
    }
}

static weft_status find_ragged_inputs(weft_arena *scratch, weft_onnx_model *model) {
    weft_table ports = {0};
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(weft_table_name(scratch, &ports, model->inputs[i].name, &model->inputs[i]));
    for (int i = 0; i < model->node_count; i++)
        if (!model->nodes[i].unused)
            note_reads(&ports, &model->nodes[i]);
    return NULL;
}

static weft_status recognise(weft_arena *arena, weft_arena *scratch, weft_onnx_model *model) {
    weft_table definitions = {0};
    for (int n = 0; n < model->node_count; n++) {
        weft_onnx_node *node = &model->nodes[n];
        weft_onnx_bag bag = {0};
        if (strcmp(node->type, "Loop") != 0 && strcmp(node->type, "ConcatFromSequence") != 0)
            continue;
        if (!definitions.count)
            WEFT_TRY(weft_onnx_list_definitions(scratch, model, &definitions));
        if (!is_bag(&definitions, node, &bag))
            continue;
        WEFT_TRY_POINTER(node->bag = weft_arena_copy(arena, &bag, 1, sizeof bag));
        node->type = WEFT_ONNX_BAG_TYPE;
        node->inputs = node->bag->inputs;
        node->input_count = WEFT_BAG_INPUT_COUNT;
        node->attribute_count = 0;
    }
    WEFT_TRY(weft_onnx_ask_for_everything(model));
    return find_ragged_inputs(scratch, model);
}

weft_status weft_onnx_recognise_bags(weft_arena *arena, weft_onnx_model *model) {
    weft_arena scratch = {0};
    weft_status status = recognise(arena, &scratch, model);
    weft_arena_release(&scratch);
    return status;
}
