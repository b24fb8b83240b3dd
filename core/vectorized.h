/* A function marked WEFT_VECTORIZED is compiled for each vector width, and the loader picks the
 * processor's widest. So one binary serves a mixed cluster. */
#ifndef WEFT_CORE_VECTORIZED_H
#define WEFT_CORE_VECTORIZED_H

#include <stdint.h> /* for __GLIBC__ */

/* Sanitized loops do not vectorise, so their copies would only be slow to compile. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_ADDRESS__)
#define WEFT_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WEFT_VECTORIZED
#endif

/* For a part of such a function, which is compiled anew for each constant that its callers pass. */
#define SPECIALIZED static inline __attribute__((always_inline))

#endif
