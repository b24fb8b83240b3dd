/* Scatters, and sums and shares of selected rows. The counts of rows stay on the GPU: each launch
 * is as large as the capacity, and its threads look at the count. */
#include "devices/cuda/maps/elementwise.h"
#include "devices/cuda/reductions/lines.h"
#include "devices/cuda/tables/lookups.h"

/* Lines of tagged ids on their way to becoming selected rows. See segments.h. */
typedef struct summing {
    weft_scratch *scratch;
    weft_dtype dtype;
    weft_tagged_id *tagged;
    weft_segments segments;
    weft_segment_sums sums;
} summing;

/* Adds a line whose result is `rows`. */
static weft_line_terms *add_line(summing *s, const weft_rows *rows) {
    weft_segment_sums *sums = &s->sums;
    int line = weft_add_tensor(&sums->items, sums->outer * rows->capacity *
                                                 weft_pieces_of_row(sums->width, sums->packed));
    s->segments.heads[line] = rows->count;
    sums->lines[line] =
        (weft_line_terms){.head = rows->count, .sums = rows->values, .capacity = rows->capacity};
    return &sums->lines[line];
}

/* Sorts the lines, which come in sorted runs of `run`, and gives each its count and distinct ids.
 */
static weft_status find_segments(summing *s, int64_t run) {
    const weft_executor *executor = s->scratch->executor;
    weft_segments *a = &s->segments;
    int64_t lines = s->sums.items.count, length = a->length = s->sums.length;
    for (int line = 0; !length && line < lines; line++)
        WEFT_TRY(weft_cuda_clear(executor, a->heads[line], sizeof(int64_t)));
    WEFT_TRY(weft_cuda_sort(s->scratch, &s->tagged, lines, length, run));
    s->sums.sorted = a->sorted = s->tagged;
    /* A warp goes through its chunk, and through the tallies of the chunks before it. */
    a->chunk = WEFT_WARP * (1 + (int64_t)sqrt((double)length) / (2 * WEFT_WARP));
    a->chunks = weft_divide_up(length, a->chunk);
    a->tallies = weft_cuda_take(s->scratch, lines * a->chunks, sizeof(int64_t));
    s->sums.ends = a->ends = weft_cuda_take(s->scratch, lines * length, sizeof(int64_t));
    WEFT_TRY(weft_launch_count_segments(executor, a, lines * a->chunks, WEFT_WARP));
    return weft_launch_number_segments(executor, a, lines * a->chunks, WEFT_WARP);
}

static weft_status sum_blocks(summing *s, int64_t size, void **block_sums) {
    weft_segment_sums *a = &s->sums;
    int64_t blocks = a->items.count * a->outer * (a->length / size);
    *block_sums = weft_cuda_take(s->scratch, blocks * a->width, weft_dtype_size(s->dtype));
    a->block = size;
    return weft_launch_sum_blocks(s->scratch->executor, s->dtype, a,
                                  blocks * weft_pieces_of_row(a->width, a->packed), WEFT_ALONE);
}

static weft_status sum_segments(summing *s) {
    return weft_launch_sum_segments(s->scratch->executor, s->dtype, &s->sums,
                                    weft_item_count(&s->sums.items), WEFT_ALONE);
}

/* ---- Scatters ---- */

/* Fills the lines with the ids of the lists. */
static weft_status tag_lookups(summing *s, weft_tagging *a) {
    const weft_executor *executor = s->scratch->executor;
    int lines = s->sums.items.count;
    a->length = s->sums.length;
    a->tagged = s->tagged = weft_cuda_take(s->scratch, lines * a->length, sizeof *a->tagged);
    for (int line = 0; line < lines; line++)
        a->most_bags = weft_greatest(a->most_bags, a->lists.of[line].bag_count);
    WEFT_TRY(weft_launch_tag_lookups(executor, a, lines * a->length, WEFT_ALONE));
    if (!a->most_bags)
        return NULL;
    a->bags = weft_cuda_take(s->scratch, lines * a->length, sizeof *a->bags);
    for (int line = 0; line < lines; line++)
        if (a->lists.of[line].spans)
            s->sums.lines[line].bags =
                weft_cuda_offset(a->bags, line * a->length * (int64_t)sizeof *a->bags);
    WEFT_TRY(weft_cuda_check_bags(executor, &a->lists, lines));
    return weft_launch_tag_bags(executor, a, lines * a->most_bags,
                                weft_cuda_lanes(a->length / a->most_bags));
}

/* Adds up the terms of each part, whose inputs start at `inputs`, into its rows. */
static weft_status scatter(summing *s, weft_tables_attributes tables, const weft_operand *inputs,
                           const weft_rows *rows) {
    weft_tagging tagging = {.lists.fault = weft_cuda_of(s->scratch->executor)->fault,
                            .dtype = s->dtype = rows->dtype};
    int64_t together = s->sums.width = rows->width;
    for (const weft_table_part *part = tables.parts; part < tables.parts + tables.count; part++) {
        together |= part->terms.offset | part->terms.stride;
        s->sums.length = weft_greatest(s->sums.length, part->length);
    }
    s->sums.packed = together % WEFT_PACK == 0;
    for (int i = 0; i < tables.count; inputs += tables.parts[i++].input_count) {
        const weft_table_part *part = &tables.parts[i];
        weft_line_terms *line = add_line(s, &rows[i]);
        tagging.lists.of[i] = weft_cuda_id_list(part, inputs, rows[i].height);
        line->terms = weft_cuda_offset(inputs->tensor.data,
                                       part->terms.offset * (int64_t)weft_dtype_size(s->dtype));
        line->stride = part->terms.stride;
        line->weights = tagging.lists.of[i].weights;
    }
    WEFT_TRY(tag_lookups(s, &tagging));
    WEFT_TRY(find_segments(s, 1));
    WEFT_TRY(sum_blocks(s, WEFT_SMALL_BLOCK, &s->sums.small_sums));
    WEFT_TRY(sum_blocks(s, WEFT_LARGE_BLOCK, &s->sums.large_sums));
    return sum_segments(s);
}

static weft_status run_scatter(weft_executor *executor) {
    int axis = (int)((const weft_axis_attributes *)executor->attributes)->axis;
    const weft_operand *y = executor->outputs;
    weft_shape table = weft_shape_flat_3d(&y->tensor.shape, axis, axis + 1);
    weft_table_part part = weft_cuda_lone_part(executor, table.dims[2]);
    summing s = {&(weft_scratch){.executor = executor},
                 .sums = {.outer = table.dims[0], .height = table.dims[1]}};
    weft_rows rows = {y->tensor.dtype, table.dims[1], table.dims[2],
                      weft_least(part.length, table.dims[1]), .values = y->tensor.data};
    rows.count = weft_cuda_take(s.scratch, 1 + rows.capacity, sizeof(int64_t));
    if (y->request != WEFT_ADD_TO)
        WEFT_TRY(weft_cuda_clear(executor, y->tensor.data, weft_operand_bytes(y)));
    return scatter(&s, (weft_tables_attributes){1, &part}, executor->inputs, &rows);
}

static weft_status scatter_tables(weft_executor *executor, weft_tables_attributes tables) {
    weft_scratch scratch = {.executor = executor};
    const weft_operand *inputs = executor->inputs;
    for (int first = 0; first < tables.count; first += WEFT_MOST_TABLES) {
        weft_tables_attributes some = {weft_least(WEFT_MOST_TABLES, tables.count - first),
                                       tables.parts + first};
        weft_rows rows[WEFT_MOST_TABLES];
        for (int i = 0; i < some.count; i++)
            rows[i] = weft_operand_rows(&executor->outputs[first + i]);
        WEFT_TRY(scatter(&(summing){&scratch, .sums.outer = 1}, some, inputs, rows));
        for (int i = 0; i < some.count; i++)
            inputs += some.parts[i].input_count;
    }
    return NULL;
}

static weft_status run_scatter_rows(weft_executor *executor) {
    weft_table_part part =
        weft_cuda_lone_part(executor, weft_operand_rows(executor->outputs).width);
    return scatter_tables(executor, (weft_tables_attributes){1, &part});
}

static weft_status run_scatter_tables(weft_executor *executor) {
    return scatter_tables(executor, *(const weft_tables_attributes *)executor->attributes);
}

/* ---- Sums ---- */

static bool has_rows(const weft_operand *term) {
    return term->kind == WEFT_ROWS && weft_count_of(term) > 0;
}

static int64_t pieces_of(const weft_rows *rows) {
    return rows->capacity * weft_pieces_of_row(rows->width, rows->width % WEFT_PACK == 0);
}

/* Gives each term a run of the one line. Tags count from `base`, wherever the terms lie. */
static weft_status tag_terms(summing *s, int64_t run, const void *base) {
    const weft_executor *executor = s->scratch->executor;
    weft_row_terms a = {.tagged = s->tagged, .run = run, .width = s->sums.width};
    for (int next = 0; next < executor->input_count;) {
        int count = 0;
        for (; count < WEFT_MOST_TENSORS && next < executor->input_count; next++) {
            if (!has_rows(&executor->inputs[next]))
                continue;
            weft_rows term = weft_operand_rows(&executor->inputs[next]);
            a.terms[count].head = term.count;
            a.terms[count++].start = (int64_t)((uintptr_t)term.values - (uintptr_t)base) /
                                     (int64_t)weft_dtype_size(s->dtype);
        }
        WEFT_TRY(weft_launch_tag_rows(executor, &a, count * run, WEFT_ALONE));
        a.tagged = weft_cuda_offset(a.tagged, count * run * (int64_t)sizeof *a.tagged);
    }
    return NULL;
}

/* The terms' ids are sorted already, so they are only merged. A row is summed term by term. */
static weft_status sum_to_rows(weft_executor *executor) {
    weft_rows sum = weft_operand_rows(executor->outputs);
    summing s = {&(weft_scratch){.executor = executor}, sum.dtype,
                 .sums = {.width = sum.width, .packed = sum.width % WEFT_PACK == 0, .outer = 1}};
    weft_line_terms *line = add_line(&s, &sum);
    int64_t run = 1, terms = 0;
    for (const weft_operand *x = executor->inputs; x < executor->inputs + executor->input_count;
         x++) {
        if (!has_rows(x))
            continue;
        run = weft_greatest(run, x->capacity);
        line->terms = weft_operand_rows(x).values;
        terms++;
    }
    line->stride = 1;
    s.sums.length = terms * run;
    s.tagged = weft_cuda_take(s.scratch, s.sums.length, sizeof *s.tagged);
    WEFT_TRY(tag_terms(&s, run, line->terms));
    WEFT_TRY(find_segments(&s, run));
    return sum_segments(&s);
}

/* A sum that overwrites its only dense term touches just the selected rows. */
static weft_status sum_to_dense(weft_executor *executor) {
    const weft_operand *y = executor->outputs, *end = executor->inputs + executor->input_count;
    int dense_terms = 0;
    for (const weft_operand *x = executor->inputs; x < end; x++)
        dense_terms += x->kind == WEFT_DENSE && weft_count_of(x) > 0;
    if (dense_terms > 1 || y->request != WEFT_IN_PLACE)
        WEFT_TRY(weft_cuda_sum_dense_terms(executor));
    for (const weft_operand *x = executor->inputs; x < end; x++) {
        if (!has_rows(x))
            continue;
        weft_row_move move = {weft_operand_rows(x), .to.values = y->tensor.data};
        WEFT_TRY(weft_launch_add_rows(executor, y->tensor.dtype, &move, pieces_of(&move.from),
                                      WEFT_ALONE));
    }
    return NULL;
}

static weft_status prepare_sum_rows(weft_executor *executor, weft_arena *arena) {
    bool dense = executor->outputs[0].kind == WEFT_DENSE;
    return dense ? weft_cuda_prepare_sum(executor, arena) : weft_cuda_rehearse(executor, arena);
}

static weft_status run_sum_rows(weft_executor *executor) {
    return executor->outputs[0].kind == WEFT_DENSE ? sum_to_dense(executor) : sum_to_rows(executor);
}

/* ---- Shares ---- */

static weft_status run_take_rows(weft_executor *executor) {
    const weft_share *share = &((const weft_take_share_attributes *)executor->attributes)->share;
    weft_row_move move = {weft_operand_rows(executor->inputs), weft_operand_rows(executor->outputs),
                          0};
    move.first = share->offset / move.to.width;
    return weft_launch_take_rows(executor, move.to.dtype, &move,
                                 weft_greatest(1, pieces_of(&move.to)), WEFT_ALONE);
}

#define COMPUTES .supports = weft_cuda_computes
#define REHEARSES .prepare = weft_cuda_rehearse

const weft_named_kernel weft_cuda_rows[] = {
    {"scatter", {COMPUTES, REHEARSES, .adds = true, .run = run_scatter}},
    {"scatter_rows", {COMPUTES, REHEARSES, .on_rows = true, .run = run_scatter_rows}},
    {"scatter_tables", {COMPUTES, REHEARSES, .on_rows = true, .run = run_scatter_tables}},
    {"sum", {COMPUTES, .on_rows = true, .prepare = prepare_sum_rows, .run = run_sum_rows}},
    {"take_share", {COMPUTES, .on_rows = true, .run = run_take_rows}},
    {0},
};
