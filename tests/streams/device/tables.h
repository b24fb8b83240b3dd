/* Plain readings of the kernels on a table's share, which only a device with streams needs. */
#ifndef WEFT_TESTS_STREAMS_DEVICE_TABLES_H
#define WEFT_TESTS_STREAMS_DEVICE_TABLES_H

#include "devices/kernel.h"

extern const weft_kernel_def test_gather_share, test_take_rows;

#endif
