/* Each slice of a tensor has as its gradient a zero-padded tensor of the full size. Adding those
 * would make a loop over x[:, t] cost the square of its length, so the slices' gradients are
 * concatenated instead. Slices that overlap are sorted into several layers, and each layer is one
 * concat. */
#include "coordinator/step/gradient_sum.h"

#include <stdlib.h>

#include "ops/match.h"

/* So few pieces are joined only if they are all the terms, and lie end to end from 0. */
enum {
    FEW_PIECES = 8
};

typedef struct piece {
    weft_value *part;
    int64_t start, end;
    int layer, term; /* its index among the terms makes the order total */
} piece;

static const weft_slice_attributes *place_of(const weft_value *term) {
    const weft_node *pad = weft_match(term, &weft_op_pad);
    const weft_slice_attributes *place = pad ? pad->attributes : NULL;
    return place && place->step == 1 ? place : NULL;
}

/* The axis on which most of the terms are padded. */
static int commonest_axis(weft_value *const *terms, int count) {
    int votes[WEFT_MAX_RANK] = {0}, axis = 0;
    for (int i = 0; i < count; i++) {
        const weft_slice_attributes *place = place_of(terms[i]);
        if (place && ++votes[place->axis] > votes[axis])
            axis = (int)place->axis;
    }
    return axis;
}

static int by_layer_and_start(const void *left, const void *right) {
    const piece *a = left, *b = right;
    if (a->layer != b->layer)
        return a->layer - b->layer;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start) : a->term - b->term;
}

static bool lie_end_to_end(const piece *pieces, int count) {
    for (int i = 0; i < count; i++)
        if (pieces[i].start != (i ? pieces[i - 1].end : 0))
            return false;
    return true;
}

/* The layers take turns, and a piece that overlaps the layer whose turn it is starts another.
 * `queue` has each layer's last piece, and room for 2 * count. */
static void deal(piece *pieces, int count, const piece **queue) {
    int head = 0, tail = 0, layers = 0;
    for (piece *next = pieces; next < pieces + count; next++) {
        const piece *last = head < tail ? queue[head++] : NULL;
        bool fits = last && last->end <= next->start;
        if (last && !fits)
            queue[tail++] = last;
        next->layer = fits ? last->layer : layers++;
        queue[tail++] = next;
    }
    qsort(pieces, (size_t)count, sizeof *pieces, by_layer_and_start);
}

/* `parts` is room for `count`. */
static weft_value *join(weft_builder *b, const piece *pieces, int count, int axis, int64_t size,
                        weft_value **parts) {
    for (int i = 0; i < count; i++)
        parts[i] =
            weft_pad(b, pieces[i].part, axis, i ? pieces[i].start - pieces[i - 1].end : 0, 0);
    return weft_pad(b, weft_concat(b, parts, count, axis), axis, pieces[0].start,
                    size - pieces[count - 1].end);
}

weft_value *weft_sum_gradients(weft_builder *b, weft_value *const *terms, int count) {
    int axis = commonest_axis(terms, count), cut = 0, kept = 0;
    piece *pieces = weft_builder_alloc(b, count, sizeof *pieces);
    weft_value **whole = weft_builder_alloc(b, count, sizeof(weft_value *));
    if (!pieces || !whole)
        return &b->poison;
    for (int i = 0; i < count; i++) {
        const weft_slice_attributes *at = place_of(terms[i]);
        weft_value *part = at && at->axis == axis ? terms[i]->producer->inputs[0] : NULL;
        if (part)
            pieces[cut++] = (piece){part, at->start, at->start + part->shape.dims[axis], 0, i};
        else
            whole[kept++] = terms[i];
    }
    qsort(pieces, (size_t)cut, sizeof *pieces, by_layer_and_start);
    if (cut <= FEW_PIECES && (kept || !lie_end_to_end(pieces, cut)))
        return weft_sum(b, terms, count);
    const piece **queue = weft_builder_alloc(b, 2 * (int64_t)cut, sizeof(piece *));
    weft_value **parts = weft_builder_alloc(b, cut, sizeof(weft_value *));
    if (!queue || !parts)
        return &b->poison;
    deal(pieces, cut, queue);
    for (int first = 0, end = 1; end <= cut; end++) {
        if (end < cut && pieces[end].layer == pieces[first].layer)
            continue;
        whole[kept++] =
            join(b, pieces + first, end - first, axis, terms[0]->shape.dims[axis], parts);
        first = end;
    }
    return weft_sum(b, whole, kept);
}
