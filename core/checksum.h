/* The checksum of weft's files. Checkpoints store it, so it is part of their format. */
#ifndef WEFT_CORE_CHECKSUM_H
#define WEFT_CORE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* XXH3, 64 bits. */
uint64_t weft_checksum(const void *data, size_t size, uint64_t seed);

#endif
