/* Running kernels on a device whose memory the host cannot touch. */
#ifndef WEFT_TESTS_DEVICES_COPIES_H
#define WEFT_TESTS_DEVICES_COPIES_H

#include "devices/device.h"

/* The executors' operands and scratch are the host's. Each is copied to an allocation of its own,
 * and back after the run. More than one executor is given to `run_many`. Returns any fault. */
weft_status run_on_copies(const weft_device *device, weft_executor *const *executors, int count);

#endif
