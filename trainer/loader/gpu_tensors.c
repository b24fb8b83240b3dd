/* Checking that a tensor is where it says, and bringing it to the host. */
#include "trainer/loader/gpu_tensors.h"

#include "trainer/dlpack.h"
#include "worker/run/streams.h"

static weft_status check_device(const weft_device *device, int gpu) {
    if (!device->driver)
        return weft_refuse("it is on a device, GPU %d, but the model runs on the CPU; copy it to "
                           "the host, or open the model with WEFT_DEVICE_CUDA",
                           gpu);
    if (gpu != device->id.index)
        return weft_refuse("it is on GPU %d, but this rank's model is on GPU %d; copy it there",
                           gpu, device->id.index);
    return NULL;
}

static weft_status download(const weft_worker *worker, weft_arena *scratch, const void *from,
                            size_t bytes, void **copy) {
    WEFT_TRY_POINTER(*copy = weft_arena_alloc(scratch, 1, bytes));
    return weft_streams_read(worker->streams, *copy, from, bytes);
}

weft_status weft_take_tensor(const weft_worker *worker, weft_arena *scratch, const DLTensor *given,
                             bool may_stay, weft_tensor *view) {
    const weft_device *device = &worker->device;
    weft_dlpack_extent extent;
    if (!given || given->device.device_type != kDLCUDA)
        return weft_dlpack_read(scratch, given, view);
    WEFT_TRY(check_device(device, given->device.device_id));
    WEFT_TRY(weft_dlpack_measure(given, view, &extent));
    if (!extent.start)
        return NULL;
    if (!device->driver->holds(device->driver_context, extent.start, extent.bytes))
        return weft_refuse("it is on a device by its description, but its elements are not all in "
                           "the memory of GPU %d",
                           device->id.index);
    if (may_stay && extent.is_row_major) {
        view->device = device->id;
        return NULL;
    }
    DLTensor on_host = *given;
    on_host.device = (DLDevice){kDLCPU, 0};
    on_host.byte_offset = (uint64_t)((const char *)view->data - extent.start);
    WEFT_TRY(download(worker, scratch, extent.start, extent.bytes, &on_host.data));
    return weft_dlpack_read(scratch, &on_host, view);
}

weft_status weft_fetch_tensor(const weft_worker *worker, weft_arena *scratch, weft_tensor *view) {
    view->device = (weft_device_id){WEFT_CPU, 0};
    return download(worker, scratch, view->data, weft_tensor_bytes(view), &view->data);
}
