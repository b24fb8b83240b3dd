/* Which elements of a tensor a rank holds. */
#ifndef WEFT_CORE_SHARE_H
#define WEFT_CORE_SHARE_H

#include <stdint.h>

#include "core/inline.h"

/* Within the whole row-major tensor: `groups` groups, `group_stride` apart, each of `runs` runs,
 * `stride` apart, each of `length` elements. The first is at `offset`. The rank stores them in that
 * order. All fields are 8 bytes, so that it can be part of op attributes. */
typedef struct weft_share {
    int64_t groups, group_stride, runs, stride, length, offset;
} weft_share;

WEFT_INLINE weft_share weft_whole_share(int64_t count) {
    weft_share share = {1, count, 1, count, count, 0};
    return share;
}

WEFT_INLINE int64_t weft_share_count(const weft_share *share) {
    return share->groups * share->runs * share->length;
}

/* Where a run starts in the whole tensor. Runs are counted through the groups. */
WEFT_INLINE int64_t weft_share_run_start(const weft_share *share, int64_t run) {
    return share->offset + run / share->runs * share->group_stride +
           run % share->runs * share->stride;
}

/* Where the share's element `index` lies in the whole tensor. */
WEFT_INLINE int64_t weft_share_index(const weft_share *share, int64_t index) {
    return weft_share_run_start(share, index / share->length) + index % share->length;
}

#endif
