/* Telling what a user meant by data that cannot be used, for the refusal's sake only. */
#ifndef WEFT_DATA_ADVICE_H
#define WEFT_DATA_ADVICE_H

#include "data/column.h"

/* Its argument is the name of an array of token ids. */
#define WEFT_SHIFT_TARGETS                                                                         \
    "weft does not shift targets, so to predict each next token take the array \"%s\" as ids, "    \
    "and save label = numpy.pad(ids[:, 1:].astype(int), ((0, 0), (0, 1)), constant_values=-100)"

/* Whether it holds integers, several for each sample. */
bool weft_may_be_token_ids(const weft_array *array);

/* Whether the array's first rows are those of `ids`, wherever they are not negative: a causal
 * model's labels are -100 over prompts and padding. */
bool weft_repeats_token_ids(const weft_array *array, const weft_array *ids);

#endif
