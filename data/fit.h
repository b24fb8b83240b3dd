/* Matching an array's shape to a model's input. */
#ifndef WEFT_DATA_FIT_H
#define WEFT_DATA_FIT_H

#include "data/array.h"

/* The shape under which an array feeds an input that is declared so, where a negative size is
 * free. It gains or loses axes of size one as needed. If `samples`, axis 0 counts samples: it stays
 * first, and any declared size fits it. A refusal gives both shapes. */
WEFT_CHECKED weft_status weft_array_fit(const weft_array *array, const weft_shape *declared,
                                        bool samples, weft_shape *shape);

#endif
