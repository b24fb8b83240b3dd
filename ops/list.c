/* Tensor lists and their sum. */
#include "ops/list.h"

#include <string.h>

#include "ops/elementwise.h"

weft_value *weft_list(weft_builder *b, const weft_list_item *items, int count) {
    weft_value *list = weft_builder_alloc(b, 1, sizeof *list);
    weft_list_item *copy = weft_builder_alloc(b, count, sizeof *copy);
    if (!list || !copy || weft_failed(b))
        return &b->poison;
    for (int i = 0; i < count; i++) {
        copy[i] = items[i];
        if (items[i].tensor && items[i].tensor->kind == WEFT_LIST)
            return weft_reject(b, "a list cannot hold a list");
    }
    *list = (weft_value){.id = -1, .kind = WEFT_LIST, .items = copy, .length = count};
    return list;
}

/* Offsets that are only known at run time are equal if they are one value. */
static bool offsets_equal(const weft_value *a, const weft_value *b) {
    if (a == b || !a || !b || a->role != WEFT_CONSTANT || b->role != WEFT_CONSTANT)
        return a == b;
    return a->dtype == b->dtype && weft_shape_equal(&a->shape, &b->shape) &&
           !memcmp(a->data, b->data, weft_bytes_of(a->dtype, &a->shape));
}

/* `terms` is room for `count`. */
static weft_list_item sum_elements(weft_builder *b, weft_value *const *lists, int count, int index,
                                   weft_value **terms) {
    weft_list_item sum = {0};
    int found = 0;
    for (int i = 0; i < count; i++) {
        const weft_list_item *item = index < lists[i]->length ? &lists[i]->items[index] : NULL;
        if (!item || !item->tensor || weft_shape_count(&item->tensor->shape) == 0)
            continue;
        if (found && !offsets_equal(sum.offsets, item->offsets))
            weft_reject(
                b, "element %d of list %d has other sequence offsets than in the lists before it",
                index, i);
        sum.offsets = item->offsets;
        terms[found++] = item->tensor;
    }
    sum.tensor = found ? weft_sum(b, terms, found) : NULL;
    return sum;
}

weft_value *weft_sum_lists(weft_builder *b, weft_value *const *lists, int count) {
    int longest = 0;
    for (int i = 0; i < count; i++) {
        if (lists[i]->kind != WEFT_LIST)
            return weft_reject(b, "cannot add a list and a tensor");
        longest = lists[i]->length > longest ? lists[i]->length : longest;
    }
    weft_list_item *items = weft_builder_alloc(b, longest, sizeof *items);
    weft_value **terms = weft_builder_alloc(b, count, sizeof(weft_value *));
    if (!items || !terms)
        return &b->poison;
    for (int index = 0; index < longest; index++)
        items[index] = sum_elements(b, lists, count, index, terms);
    return weft_list(b, items, longest);
}
