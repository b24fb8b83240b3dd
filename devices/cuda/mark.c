/* Naming each node's launches for NVIDIA's profilers. Without one attached, a mark costs nothing.
 */
#include <nvtx3/nvToolsExt.h>

#include "devices/cuda/driver.h"

void weft_cuda_mark(const weft_executor *executor) {
    nvtxMarkA(executor->origin ? executor->origin : executor->op->name);
}
