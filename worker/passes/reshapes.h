/* Looking through reshapes, for passes that join nodes whose kernels do not mind the shapes. */
#ifndef WEFT_WORKER_PASSES_RESHAPES_H
#define WEFT_WORKER_PASSES_RESHAPES_H

#include "graph/edit.h"

/* How many reads x and its reshapes have, but for those of the reshapes themselves. */
int weft_reads_through_reshapes(const weft_edit *edit, const weft_value *x);

typedef bool weft_reader_test(const weft_node *reader);

/* A reader of x, or of a reshape of x, that passes the test. May be NULL. */
weft_node *weft_find_reader(const weft_edit *edit, const weft_value *x, weft_reader_test *test);

/* Whether the node sums its input over some leading axes, down to one row, as for a bias. */
bool weft_sums_columns(const weft_node *node);

/* Drops the view or slice that makes x if nothing reads x any more, and so on backwards. */
void weft_drop_unread(weft_edit *edit, const weft_value *x);

#endif
