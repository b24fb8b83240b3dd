/* Parsing the printed forms of torch.export's graph signature and of torch.fx's nodes. */
#include "onnx/intent/pytorch/record.h"

#include <math.h>

#include "core/c_locale.h"
#include "onnx/model/node.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define DIGITS "0123456789"
#define IDENTIFIER CAPITALS DIGITS "abcdefghijklmnopqrstuvwxyz"

/* The operators whose result holds each element of its inputs at most once, so that training the
 * result is training those. "val" is the exporter's name for a step inside a call. */
#define MOVERS                                                                                     \
    "_to_copy _unsafe_view alias cat chunk clone contiguous detach detach_ flatten flip getitem "  \
    "narrow permute reshape select slice split split_with_sizes squeeze stack sym_size_int t to "  \
    "transpose type_as unbind unflatten unsqueeze val view"

bool weft_next_quoted(const char **cursor, weft_word *name) {
    const char *open = *cursor ? strpbrk(*cursor, "'\"") : NULL;
    const char *close = open ? strchr(open + 1, *open) : NULL;
    if (!close)
        return false;
    *cursor = close + 1;
    *name = (weft_word){open + 1, (size_t)(close - open - 1)};
    return true;
}

static char *copy_of(weft_arena *arena, weft_word word) {
    return weft_arena_printf(arena, "%.*s", (int)word.length, word.start);
}

static weft_status add_entry(weft_arena *arena, weft_record_table *record, weft_word kind,
                             weft_word placeholder, weft_word target) {
    weft_recorded *entry = weft_table_word(&record->by_name, target);
    if (entry && weft_is_among(kind.start, kind.length, "BUFFER_MUTATION PARAMETER_MUTATION"))
        entry->is_mutated = true;
    if (!weft_is_among(kind.start, kind.length, "BUFFER PARAMETER"))
        return NULL;
    WEFT_TRY_NEW(arena, entry, 1);
    WEFT_TRY_POINTER(entry->target = copy_of(arena, target));
    WEFT_TRY_POINTER(entry->placeholder = copy_of(arena, placeholder));
    entry->is_parameter = *kind.start == 'P';
    WEFT_TRY_APPEND(arena, record->tensors, record->count, entry);
    WEFT_TRY(weft_table_name(arena, &record->by_name, entry->target, entry));
    return weft_table_name(arena, &record->by_placeholder, entry->placeholder, entry);
}

/* From PyTorch 2.8 on, a line for each: `p_fc_weight: PARAMETER target='fc.weight'`. */
static weft_status read_lines(weft_arena *arena, const char *line, weft_record_table *record) {
    for (; *line; line += strcspn(line, "\n"), line += *line != 0) {
        weft_word placeholder = {line, strspn(line, IDENTIFIER)}, target;
        if (!weft_starts_with(line + placeholder.length, ": "))
            continue;
        const char *start = line + placeholder.length + strlen(": ");
        weft_word kind = {start, strspn(start, CAPITALS)};
        const char *rest = start + kind.length;
        record->present |= kind.length > 0;
        if (weft_is_among(kind.start, kind.length, "USER_OUTPUT"))
            WEFT_TRY_APPEND(arena, record->outputs, record->output_count, placeholder);
        if (weft_starts_with(rest, " target='") && weft_next_quoted(&rest, &target)) {
            WEFT_TRY(add_entry(arena, record, kind, placeholder, target));
            line = rest;
        }
    }
    return NULL;
}

/* Before that, the dataclasses' own form: `InputSpec(kind=<InputKind.PARAMETER: 2>,
 * arg=TensorArgument(name='p_fc_weight'), target='fc.weight', persistent=None)`. */
static weft_status read_specs(weft_arena *arena, const char *cursor, weft_record_table *record) {
    while ((cursor = strstr(cursor, "putKind."))) {
        cursor += strlen("putKind.");
        weft_word kind = {cursor, strspn(cursor, CAPITALS)}, placeholder, target;
        record->present = true;
        if (!weft_next_quoted(&cursor, &placeholder))
            break;
        if (weft_is_among(kind.start, kind.length, "USER_OUTPUT"))
            WEFT_TRY_APPEND(arena, record->outputs, record->output_count, placeholder);
        if (weft_starts_with(cursor, "), target=") &&
            strspn(cursor + strlen("), target="), "'\"") && weft_next_quoted(&cursor, &target))
            WEFT_TRY(add_entry(arena, record, kind, placeholder, target));
    }
    return NULL;
}

typedef struct reading {
    weft_arena *arena;
    weft_record_table *record;
} reading;

static weft_status note_results(void *context, const weft_onnx_node *node) {
    const reading *r = context;
    for (int i = 0; i < node->output_count; i++)
        WEFT_TRY(weft_table_name(r->arena, &r->record->unfolded, node->outputs[i], r->record));
    return NULL;
}

weft_status weft_record_read(weft_arena *arena, const weft_onnx_model *model,
                             weft_record_table *record) {
    const char *text = model->signature;
    *record = (weft_record_table){.present = text && !*text}; /* a draft without parameters */
    if (!text)
        return NULL;
    WEFT_TRY(weft_starts_with(text, "ExportGraphSignature(") ? read_specs(arena, text, record)
                                                             : read_lines(arena, text, record));
    for (int i = 0; i < model->input_count; i++)
        WEFT_TRY(weft_table_name(arena, &record->unfolded, model->inputs[i].name, record));
    return weft_onnx_visit(model->nodes, model->node_count, note_results,
                           &(reading){arena, record});
}

bool weft_is_named_after(weft_word name, const char *operators) {
    size_t length = name.length;
    while (length && strchr(DIGITS, name.start[length - 1]))
        length--;
    bool numbered = length && length < name.length && name.start[length - 1] == '_';
    return weft_is_among(name.start, numbered ? length - 1 : name.length, operators);
}

/* A value that is still in the graph gave only its shape or its type. A lookup moves each element
 * once if its ids are a plain range, as those of positions are. */
weft_folding weft_folding_of(const weft_record_table *record,
                             const weft_onnx_initializer *initializer) {
    weft_word name = {initializer->name, strlen(initializer->name)};
    const weft_recorded *own = weft_table_word(&record->by_name, name);
    if (own || !initializer->folded_from)
        return (weft_folding){.parameter = own && own->is_parameter ? own : NULL};
    weft_folding folding = {0};
    bool looks_up = false, counts_up = false;
    const char *cursor = initializer->folded_from;
    do {
        const weft_recorded *source = weft_table_word(&record->by_name, name);
        bool is_lookup = weft_is_named_after(name, "embedding");
        bool is_range = weft_is_named_after(name, "arange");
        if (source && source->is_parameter)
            folding.parameter = folding.parameter ? folding.parameter : source;
        else if (!is_lookup && !is_range && !weft_table_word(&record->unfolded, name))
            folding.computed |= source || !weft_is_named_after(name, MOVERS);
        folding.detached |= weft_is_named_after(name, "detach detach_");
        looks_up |= is_lookup;
        counts_up |= is_range;
    } while (weft_next_quoted(&cursor, &name));
    folding.computed |= looks_up && !counts_up;
    return folding;
}

weft_status weft_find_held(weft_arena *arena, const weft_onnx_model *model, weft_table *names) {
    for (int i = 0; i < model->initializer_count; i++) {
        weft_word name = {model->initializers[i].name, strlen(model->initializers[i].name)};
        const char *cursor = model->initializers[i].folded_from;
        do
            WEFT_TRY(weft_table_put(arena, names, name.start, name.length, names));
        while (weft_next_quoted(&cursor, &name));
    }
    return NULL;
}

weft_word weft_call_name(const weft_onnx_node *node) {
    const char *call = node ? node->traced_call : NULL;
    return call && *call == '%' ? (weft_word){call + 1, strspn(call + 1, IDENTIFIER)}
                                : (weft_word){"", 0};
}

/* The text of the node's call after `mark`, or NULL. */
static const char *after(const weft_onnx_node *node, const char *mark) {
    const char *found = node->traced_call ? strstr(node->traced_call, mark) : NULL;
    return found ? found + strlen(mark) : NULL;
}

bool weft_call_is(const weft_onnx_node *node, const char *operators) {
    const char *name = after(node, "[target=torch.ops.aten.");
    return name && weft_is_among(name, strspn(name, IDENTIFIER), operators);
}

/* The item after this one in a list, past any lists within it. NULL after the last. */
static const char *next_item(const char *item) {
    for (int depth = 0; *item && depth >= 0; item++) {
        if (*item == ',' && depth == 0)
            return item[1] == ' ' ? item + 2 : NULL;
        depth += (strchr("([{", *item) != NULL) - (strchr(")]}", *item) != NULL);
    }
    return NULL;
}

const char *weft_call_argument(const weft_onnx_node *node, int position, const char *keyword) {
    const char *item = after(node, "](args = (");
    for (int i = 0; item && i < position; i++)
        item = next_item(item);
    if (item)
        return item;
    for (item = after(node, "), kwargs = {"); item; item = next_item(item))
        if (weft_starts_with(item, keyword) && weft_starts_with(item + strlen(keyword), ": "))
            return item + strlen(keyword) + strlen(": ");
    return NULL;
}

double weft_call_number(const weft_onnx_node *node, int position, const char *keyword) {
    const char *text = weft_call_argument(node, position, keyword);
    if (!text || weft_starts_with(text, "None") || weft_starts_with(text, "False"))
        return 0;
    if (weft_starts_with(text, "True"))
        return 1;
    char *end;
    double number = weft_strtod(text, &end);
    return end == text ? NAN : number;
}

bool weft_call_next_value(const weft_onnx_node *node, const char **cursor, weft_word *name) {
    const char *from = *cursor ? *cursor : after(node, "](args = (");
    const char *mark = from ? strchr(from, '%') : NULL;
    if (!mark)
        return false;
    *name = (weft_word){mark + 1, strspn(mark + 1, IDENTIFIER)};
    *cursor = name->start + name->length;
    return true;
}
