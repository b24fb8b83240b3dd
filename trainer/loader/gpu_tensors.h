/* A caller's tensors that may lie in the memory of the model's GPU. Nothing here is collective. */
#ifndef WEFT_TRAINER_LOADER_GPU_TENSORS_H
#define WEFT_TRAINER_LOADER_GPU_TENSORS_H

#include "weft/tensors.h"
#include "worker/state.h"

/* As weft_dlpack_read, but it takes a tensor on the worker's GPU too, and copies that to the host.
 * If `may_stay`, a row-major one is left where it is, and view->device says so. */
WEFT_CHECKED weft_status weft_take_tensor(const weft_worker *worker, weft_arena *scratch,
                                          const DLTensor *given, bool may_stay, weft_tensor *view);

/* Replaces a view of the GPU's memory by one of a copy in `scratch`. */
WEFT_CHECKED weft_status weft_fetch_tensor(const weft_worker *worker, weft_arena *scratch,
                                           weft_tensor *view);

#endif
