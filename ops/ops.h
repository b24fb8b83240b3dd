/* Every primitive. */
#ifndef WEFT_OPS_OPS_H
#define WEFT_OPS_OPS_H

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "ops/faults.h"
#include "ops/lines.h"
#include "ops/list.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/rows.h"
#include "ops/softmax.h"
#include "ops/training/update.h"
#include "ops/window.h"

/* Ends with NULL. */
extern const weft_op_def *const weft_ops[];

/* NULL if there is none of that name. */
const weft_op_def *weft_op_named(const char *name);

#endif
