/* A device for tests, which stands in for the CUDA module. The host faults if it touches this
 * device's memory, and nothing is done until the host waits for it, so a missing copy or wait gives
 * a crash or a wrong result. It reads the environment when it is opened:
 *
 *     CUDA_VISIBLE_DEVICES  the devices' numbers, as "0,1"
 *     TEST_DEVICE_ORDER     "lazy" runs a stream only as far as something waits for it, and "hasty"
 *                           runs the side streams as soon as they may. Odd devices default to hasty
 *     TEST_DEVICE_IGNORES   "AB": stream A's waits for stream B are dropped, to show that it
 *                           matters. Streams count from 0 as they are made, and h is the host
 *     TEST_DEVICE_FREE      the MiB that are free on devices 0, 1 and so on, as "2048,1100"
 *     TEST_DEVICE_MIG       if set, all devices are instances of one card
 *     TEST_DEVICE_REPORT    if set, the counts below are printed when it is closed */
#ifndef WEFT_TESTS_STREAMS_DEVICE_H
#define WEFT_TESTS_STREAMS_DEVICE_H

#include "devices/driver.h"

/* Since a device was last opened. */
typedef struct test_counts {
    int launches, replays, host_waits, chains, joined_updates, nccl_launches, nccl_captured;
    int idles; /* the host's waits that left the device's own stream with nothing to do */
} test_counts;

WEFT_API test_counts *test_device_counts(void);

/* Of the device that was last opened. */
WEFT_API uint64_t test_device_pci_address(void);

/* Where the device's own work finds device memory. Any other address ends the process. */
WEFT_API void *test_device_reach(const void *memory);

/* Appends work, which is called until it returns true. The stream frees `job`. */
WEFT_API void test_stream_append(weft_stream *stream, bool (*work)(void *job), void *job);
WEFT_API bool test_stream_is_capturing(const weft_stream *stream);

/* For a breach of the interface: prints it, and ends the process. */
WEFT_API WEFT_PRINTF(1) _Noreturn void test_device_complain(const char *format, ...);

/* Within the module. */
extern const weft_driver test_driver;
weft_status test_allocate(weft_arena *arena, size_t bytes, void **memory);
weft_status test_streams_start(weft_arena *arena, bool hasty, const char *ignored,
                               weft_stream **own);
/* The first fault, until it is taken. */
weft_status *test_device_fault(void);

#endif
