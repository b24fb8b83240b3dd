/* Greedy packing: largest buffer first, each into the lowest gap between the buffers that are alive
 * at the same time.
 *
 * A segment tree over time holds the addresses that are taken, with neighbouring buffers merged
 * into one range. So placing a buffer looks at O(log n) short lists, and not at every buffer. */
#include "graph/offsets.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A list that grows past this gives up its narrowest gap. That bounds the work for each buffer,
     * and can only waste memory. */
    MAX_RANGES = 512,
    MAX_LISTS = 4 * 32 /* a lifetime meets at most four nodes on each level of the tree */
};

typedef struct range {
    size_t start, end; /* the end is excluded */
} range;

/* Ascending ranges of addresses, with a gap between any two. */
typedef struct range_list {
    range *ranges;
    int count, capacity;
} range_list;

/* The addresses that are taken in a node's period. */
typedef struct tree_node {
    range_list throughout; /* by buffers that span this period, but not the parent's */
    range_list at_times;   /* by those, and by the buffers of all nodes below */
} tree_node;

/* The leaves first to last of the tree, whose node is `index`. Nodes are in preorder. */
typedef struct period {
    int64_t index;
    int first, last;
} period;

typedef struct packer {
    weft_arena arena;
    /* The leaves: the distinct steps at which buffers begin. Two lifetimes that overlap have one of
     * these in common. */
    int *steps;
    tree_node *nodes;
    const weft_lifetime *buffer; /* the one being placed */
    range_list lists[MAX_LISTS]; /* what its contemporaries take */
    int list_count;
} packer;

static size_t end_of(const weft_lifetime *buffer) {
    size_t mask = WEFT_BUFFER_ALIGNMENT - 1;
    return buffer->offset + ((buffer->bytes + mask) & ~mask);
}

/* Replaces `count` ranges from `at` on by one. */
static void splice(range_list *list, int at, int count, range by) {
    range *ranges = list->ranges;
    if (count != 1)
        memmove(ranges + at + 1, ranges + at + count,
                (size_t)(list->count - at - count) * sizeof by);
    ranges[at] = by;
    list->count += 1 - count;
}

static void close_narrowest_gap(range_list *list) {
    const range *r = list->ranges;
    int at = 0;
    for (int i = 1; i + 1 < list->count; i++)
        at = r[i + 1].start - r[i].end < r[at + 1].start - r[at].end ? i : at;
    splice(list, at, 2, (range){r[at].start, r[at + 1].end});
}

/* The index of the first range that ends at or after the address, or else the count. */
static int first_reaching(const range_list *list, size_t address) {
    int low = 0, high = list->count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (list->ranges[middle].end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static weft_status add_range(weft_arena *arena, range_list *list, range added) {
    if (list->count == MAX_RANGES)
        close_narrowest_gap(list);
    if (list->count == list->capacity) {
        range *larger;
        list->capacity = list->capacity ? 2 * list->capacity : 2;
        WEFT_TRY_NEW(arena, larger, list->capacity);
        for (int i = 0; i < list->count; i++)
            larger[i] = list->ranges[i];
        list->ranges = larger;
    }
    int at = first_reaching(list, added.start), end;
    for (end = at; end < list->count && list->ranges[end].start <= added.end; end++) {
        const range *met = &list->ranges[end];
        added.start = met->start < added.start ? met->start : added.start;
        added.end = met->end > added.end ? met->end : added.end;
    }
    splice(list, at, end - at, added);
    return NULL;
}

static period half_of(period whole, bool second) {
    int middle = whole.first + (whole.last - whole.first) / 2;
    return second ? (period){whole.index + 2 * (int64_t)(middle - whole.first + 1), middle + 1,
                             whole.last}
                  : (period){whole.index + 1, whole.first, middle};
}

static bool meets(const packer *p, period at) {
    return p->buffer->first <= p->steps[at.last] && p->steps[at.first] <= p->buffer->last;
}

static bool spans(const packer *p, period at) {
    return p->buffer->first <= p->steps[at.first] && p->steps[at.last] <= p->buffer->last;
}

static void collect_lists(packer *p, period at) {
    if (!meets(p, at))
        return;
    const tree_node *node = &p->nodes[at.index];
    const range_list *list = spans(p, at) ? &node->at_times : &node->throughout;
    if (list->count)
        p->lists[p->list_count++] = *list;
    for (int half = 0; half < 2 && !spans(p, at); half++)
        collect_lists(p, half_of(at, half));
}

static weft_status mark_taken(packer *p, period at) {
    if (!meets(p, at))
        return NULL;
    range taken = {p->buffer->offset, end_of(p->buffer)};
    WEFT_TRY(add_range(&p->arena, &p->nodes[at.index].at_times, taken));
    if (spans(p, at)) /* a leaf's other list is never read */
        return at.first < at.last ? add_range(&p->arena, &p->nodes[at.index].throughout, taken)
                                  : NULL;
    WEFT_TRY(mark_taken(p, half_of(at, false)));
    return mark_taken(p, half_of(at, true));
}

/* Each list in turn pushes the offset past its ranges, until none does. Uses the lists up. */
static size_t lowest_gap(range_list *lists, int count, size_t bytes) {
    size_t offset = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (range_list *list = lists; list < lists + count; list++) {
            for (; list->count && list->ranges->start < offset + bytes; list->count--) {
                size_t end = list->ranges++->end;
                moved = moved || end > offset;
                offset = end > offset ? end : offset;
            }
        }
    }
    return offset;
}

static int ascending(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

static weft_status make_tree(packer *p, weft_lifetime *const *buffers, int count, period *root) {
    WEFT_TRY_NEW(&p->arena, p->steps, count);
    for (int i = 0; i < count; i++)
        p->steps[i] = buffers[i]->first;
    qsort(p->steps, (size_t)count, sizeof *p->steps, ascending);
    *root = (period){0};
    for (int i = 1; i < count; i++)
        if (p->steps[i] != p->steps[root->last])
            p->steps[++root->last] = p->steps[i];
    WEFT_TRY_NEW(&p->arena, p->nodes, 2 * (int64_t)root->last + 1);
    return NULL;
}

static int larger_first(const void *left, const void *right) {
    const weft_lifetime *a = *(weft_lifetime *const *)left, *b = *(weft_lifetime *const *)right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->first != b->first ? a->first - b->first : a->last - b->last;
}

static weft_status pack(packer *p, weft_lifetime *const *buffers, int count, size_t *arena_bytes) {
    period root;
    WEFT_TRY(make_tree(p, buffers, count, &root));
    weft_lifetime **order = weft_arena_copy(&p->arena, buffers, count, sizeof(weft_lifetime *));
    WEFT_TRY_POINTER(order);
    qsort(order, (size_t)count, sizeof(weft_lifetime *), larger_first);
    for (int i = 0; i < count; i++) {
        weft_lifetime *buffer = order[i];
        buffer->offset = 0;
        if (buffer->bytes == 0)
            continue;
        p->buffer = buffer;
        p->list_count = 0;
        collect_lists(p, root);
        buffer->offset = lowest_gap(p->lists, p->list_count, buffer->bytes);
        if (buffer->offset > SIZE_MAX / 2 || buffer->bytes > SIZE_MAX / 4)
            return weft_refuse("a step needs more memory than can be addressed");
        if (end_of(buffer) > *arena_bytes)
            *arena_bytes = end_of(buffer);
        WEFT_TRY(mark_taken(p, root));
    }
    return NULL;
}

weft_status weft_plan_offsets(weft_lifetime *const *buffers, int count, size_t *arena_bytes) {
    packer p = {0};
    *arena_bytes = 0;
    weft_status status = pack(&p, buffers, count, arena_bytes);
    weft_arena_release(&p.arena);
    return status;
}
