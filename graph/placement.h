/* Where a value lives on an axis of the rank mesh: whole on every rank, split, or as partial sums.
 */
#ifndef WEFT_GRAPH_PLACEMENT_H
#define WEFT_GRAPH_PLACEMENT_H

#include "core/arena.h"
#include "core/shape.h"
#include "core/share.h"
#include "graph/mesh.h"

typedef enum weft_placement_kind {
    WEFT_REPLICATED, /* every rank holds the value */
    WEFT_SPLIT,      /* every rank holds a share, perhaps an empty one */
    WEFT_PARTIAL,    /* the value is the sum of what the ranks hold */
    /* Every rank holds a flat shard: one run of the elements in the order of their memory, cut by
     * weft_flat_start. Only on the data axis, for the gradient and the state of a sharded update,
     * which do not care which element is which. Its only other field is `parts`. */
    WEFT_FLAT,
} weft_placement_kind;

/* A split views tensor axis `axis` as outer x extent x inner, where extent = bounds[parts]. The
 * rank at coordinate c holds [bounds[c], bounds[c + 1]) of the middle factor. */
typedef struct weft_placement {
    weft_placement_kind kind;
    int axis, parts;
    int64_t outer, inner;
    const int64_t *bounds;
} weft_placement;

/* Splits all of an axis as evenly as can be, larger shares first: 5 on 3 ranks is 2, 2, 1. */
WEFT_CHECKED weft_status weft_split_evenly(weft_arena *arena, int axis, int64_t size, int parts,
                                           weft_placement *placement);

/* Whether each rank holds the same under both. */
bool weft_placement_equal(const weft_placement *a, const weft_placement *b);

/* Whether a value of this shape can have this placement. */
bool weft_placement_fits(const weft_placement *placement, const weft_shape *shape);

/* Whether a value can have both placements, on two axes of the mesh. They may split one tensor
 * axis, if they cut different factors of it. */
bool weft_placements_agree(const weft_placement *a, const weft_placement *b);

/* The part of a split's middle factor that the rank at `coordinate` holds. */
int64_t weft_split_start(const weft_placement *split, int coordinate);
int64_t weft_split_held(const weft_placement *split, int coordinate);

/* Where flat shard `part` of `count` elements starts, or with `part` = `parts` where the last ends.
 * Shards are about equal, the larger first, and start on cache lines, so some may be empty. */
int64_t weft_flat_start(int64_t count, int parts, int part);

/* `placements` has one for each placed axis of the mesh. A flat shard has the shape [n, 1, ...].
 * Which elements it has depends on a layout, so its share is that of a replicated value. */
weft_shape weft_local_shape(const weft_shape *global, const weft_placement *placements,
                            const weft_position *position);
weft_share weft_share_of(const weft_shape *global, const weft_placement *placements,
                         const weft_position *position);

/* What the ranks along `axis` hold together of a value that it splits: [runs, extent, unit]. */
void weft_split_factors(const weft_shape *global, const weft_placement *placements,
                        weft_mesh_axis axis, const weft_position *position, int64_t *runs,
                        int64_t *unit);

#endif
