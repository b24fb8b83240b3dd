/* What a test may ask NCCL's stand-in. */
#ifndef WEFT_TESTS_STREAMS_NCCL_H
#define WEFT_TESTS_STREAMS_NCCL_H

#include "weft/weft.h"

/* By NCCL's name for it, such as "AllGather". */
WEFT_API const char *test_nccl_last_call(void);

#endif
