/* Arranging rows in a device's memory by ids that the host has, and whose number is known only at
 * run time.
 *
 * A mover serves one executor, whose context is the worker. Each `prepare` is called from that
 * executor's own, and adds to its scratch. */
#ifndef WEFT_WORKER_BIND_ROW_MOVER_H
#define WEFT_WORKER_BIND_ROW_MOVER_H

#include "devices/kernel.h"

typedef struct weft_row_mover weft_row_mover;

/* Adds to the executor's scratch, and returns the offset of the new bytes. */
size_t weft_reserve_scratch(weft_executor *executor, size_t bytes);
void *weft_scratch_at(const weft_executor *executor, size_t offset);

/* Row k of `to` becomes row ids[k] of `from`. Rows are as wide as those of `like`. `from` has
 * `height` of them, and all `most` rows of `to` may be overwritten. */
WEFT_CHECKED weft_status weft_prepare_gather(weft_executor *executor, weft_arena *arena,
                                             const weft_operand *like, int64_t height, int64_t most,
                                             weft_row_mover **mover);
WEFT_CHECKED weft_status weft_run_gather(const weft_executor *executor, weft_row_mover *mover,
                                         void *from, const int64_t *ids, int64_t count, void *to);

/* Makes `sum` the selected rows that have row k of `from` at ids[k]. Rows of one id are added in
 * order. All `most` rows of `from` may be overwritten. */
WEFT_CHECKED weft_status weft_prepare_scatter(weft_executor *executor, weft_arena *arena,
                                              const weft_operand *sum, int64_t most,
                                              weft_row_mover **mover);
WEFT_CHECKED weft_status weft_run_scatter(const weft_executor *executor, weft_row_mover *mover,
                                          void *from, const int64_t *ids, int64_t count,
                                          const weft_rows *sum);

/* As weft_spread_rows. The counts and ids of both views are the host's memory. */
WEFT_CHECKED weft_status weft_prepare_spread(weft_executor *executor, weft_arena *arena,
                                             const weft_operand *own, const weft_operand *merged,
                                             weft_row_mover **mover);
WEFT_CHECKED weft_status weft_run_spread(const weft_executor *executor, weft_row_mover *mover,
                                         const weft_rows *own, const weft_rows *merged);

#endif
