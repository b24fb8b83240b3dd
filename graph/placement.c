/* The arithmetic of splits. */
#include "graph/placement.h"

weft_status weft_split_evenly(weft_arena *arena, int axis, int64_t size, int parts,
                              weft_placement *placement) {
    int64_t *bounds;
    WEFT_TRY_NEW(arena, bounds, (int64_t)parts + 1);
    for (int i = 0; i < parts; i++)
        bounds[i + 1] = bounds[i] + size / parts + (i < size % parts);
    *placement =
        (weft_placement){WEFT_SPLIT, axis, parts, .outer = 1, .inner = 1, .bounds = bounds};
    return NULL;
}

bool weft_placement_equal(const weft_placement *a, const weft_placement *b) {
    if (a->kind != WEFT_SPLIT || b->kind != WEFT_SPLIT)
        return a->kind == b->kind;
    if (a->axis != b->axis || a->parts != b->parts || a->outer != b->outer)
        return false;
    if (a->bounds == b->bounds)
        return a->inner == b->inner;
    for (int i = 1; i <= a->parts; i++)
        if (a->bounds[i] * a->inner != b->bounds[i] * b->inner)
            return false;
    return true;
}

static int64_t extent_of(const weft_placement *split) {
    return split->bounds[split->parts];
}

/* Whether all that `fine` cuts lies within one step of `coarse`. */
static bool lies_within(const weft_placement *fine, const weft_placement *coarse) {
    if (fine->axis != coarse->axis)
        return fine->axis > coarse->axis;
    return extent_of(fine) > 0 && coarse->inner % (extent_of(fine) * fine->inner) == 0;
}

bool weft_placements_agree(const weft_placement *a, const weft_placement *b) {
    return a->kind != WEFT_SPLIT || b->kind != WEFT_SPLIT || lies_within(a, b) || lies_within(b, a);
}

bool weft_placement_fits(const weft_placement *placement, const weft_shape *shape) {
    if (placement->kind != WEFT_SPLIT)
        return placement->kind != WEFT_FLAT || shape->rank > 0;
    int64_t size;
    return placement->axis >= 0 && placement->axis < shape->rank && placement->outer > 0 &&
           placement->inner > 0 &&
           !__builtin_mul_overflow(placement->outer, placement->bounds[placement->parts], &size) &&
           !__builtin_mul_overflow(size, placement->inner, &size) &&
           size == shape->dims[placement->axis];
}

int64_t weft_split_start(const weft_placement *split, int coordinate) {
    return split->bounds[coordinate % split->parts];
}

int64_t weft_split_held(const weft_placement *split, int coordinate) {
    return split->bounds[coordinate % split->parts + 1] - weft_split_start(split, coordinate);
}

/* What a rank holds of `size` elements, of which the split's extent is a factor. */
static int64_t held_of(int64_t size, const weft_placement *split, int coordinate) {
    return size ? size / extent_of(split) * weft_split_held(split, coordinate) : 0;
}

int64_t weft_flat_start(int64_t count, int parts, int part) {
    const int64_t line = 16; /* of float32 */
    int64_t lines = (count + line - 1) / line, extra = lines % parts;
    int64_t start = line * (lines / parts * part + (part < extra ? part : extra));
    return start < count ? start : count;
}

static weft_shape flat_shard_of(weft_shape whole, int parts, int part) {
    int64_t count = weft_shape_count(&whole);
    for (int i = 1; i < whole.rank; i++)
        whole.dims[i] = 1;
    whole.dims[0] = weft_flat_start(count, parts, part + 1) - weft_flat_start(count, parts, part);
    return whole;
}

weft_shape weft_local_shape(const weft_shape *global, const weft_placement *placements,
                            const weft_position *position) {
    weft_shape local = *global;
    for (int i = 0; i < WEFT_PLACED_AXES; i++) {
        const weft_placement *split = &placements[i];
        if (split->kind == WEFT_SPLIT)
            local.dims[split->axis] = held_of(local.dims[split->axis], split, position->on[i]);
    }
    const weft_placement *data = &placements[WEFT_DATA_AXIS];
    return data->kind == WEFT_FLAT
               ? flat_shard_of(local, data->parts, position->on[WEFT_DATA_AXIS] % data->parts)
               : local;
}

static int64_t runs_of(const weft_shape *global, const weft_placement *split) {
    return weft_shape_span(global, 0, split->axis) * split->outer;
}

static int64_t unit_of(const weft_shape *global, const weft_placement *split) {
    return split->inner * weft_shape_span(global, split->axis + 1, global->rank);
}

void weft_split_factors(const weft_shape *global, const weft_placement *placements,
                        weft_mesh_axis axis, const weft_position *position, int64_t *runs,
                        int64_t *unit) {
    const weft_placement *split = &placements[axis], *other = &placements[!axis];
    *runs = runs_of(global, split);
    *unit = unit_of(global, split);
    if (other->kind == WEFT_SPLIT) {
        int64_t *factor = lies_within(other, split) ? unit : runs;
        *factor = held_of(*factor, other, position->on[!axis]);
    }
}

weft_share weft_share_of(const weft_shape *global, const weft_placement *placements,
                         const weft_position *position) {
    weft_share share = weft_whole_share(weft_shape_count(global));
    bool both = placements[0].kind == WEFT_SPLIT && placements[1].kind == WEFT_SPLIT;
    int coarse = both && lies_within(&placements[0], &placements[1]);
    /* Each split, the coarser first, turns the runs so far into groups and cuts them up. */
    for (int i = 0; i < WEFT_PLACED_AXES && share.length; i++) {
        const weft_placement *split = &placements[i ^ coarse];
        int coordinate = position->on[i ^ coarse];
        if (split->kind != WEFT_SPLIT)
            continue;
        int64_t unit = unit_of(global, split), stride = extent_of(split) * unit;
        share = (weft_share){.groups = share.runs,
                             .group_stride = share.stride,
                             .runs = share.length / stride,
                             .stride = stride,
                             .length = weft_split_held(split, coordinate) * unit,
                             .offset = share.offset + weft_split_start(split, coordinate) * unit};
    }
    return share;
}
