/* A caller's tensors that need no conversion: the host computes on them where they lie, and a GPU
 * copies them within its own memory. */
#ifndef WEFT_TRAINER_LOADER_IN_PLACE_H
#define WEFT_TRAINER_LOADER_IN_PLACE_H

#include "trainer/loader/ports.h"

/* On the host: checks the values of such tensors, and lends them to the program. */
WEFT_CHECKED weft_status weft_borrow_inputs(const weft_feed *feed, weft_arena *scratch,
                                            const weft_batch *batch);

/* The host converts, augments and checks ranges, so it fetches the inputs that need any of that
 * from the GPU. The others are noted in *on_gpu, by port, which stays NULL if there are none. */
WEFT_CHECKED weft_status weft_sort_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
                                              const weft_batch *batch, const void ***on_gpu);

/* After the upload: checks the inputs that have stayed on the GPU. */
WEFT_CHECKED weft_status weft_check_gpu_inputs(const weft_feed *feed, weft_arena *scratch,
                                               const weft_batch *batch, const void *const *on_gpu);

#endif
