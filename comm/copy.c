/* Copies by the host, or by a device's driver. */
#include "comm/copy.h"

#include <string.h>

#include "comm/transport.h"

weft_status weft_comm_copy(const weft_comm *comm, weft_copy_runs copy) {
    if (!copy.length || !copy.runs || copy.to == copy.from)
        return NULL;
    if (comm->device.driver)
        return comm->device.driver->copy(comm->device.compute, &copy);
    for (size_t run = 0; run < copy.runs; run++)
        memmove((char *)copy.to + run * copy.to_stride,
                (const char *)copy.from + run * copy.from_stride, copy.length);
    return NULL;
}

weft_status weft_comm_copy_bytes(const weft_comm *comm, void *to, const void *from, size_t bytes) {
    return weft_comm_copy(comm, (weft_copy_runs){to, from, bytes, .runs = 1});
}
