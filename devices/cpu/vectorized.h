/* Marks for loops that the compiler is to vectorise. */
#ifndef WEFT_DEVICES_CPU_VECTORIZED_H
#define WEFT_DEVICES_CPU_VECTORIZED_H

#include <stdint.h> /* which defines __GLIBC__ */

/* The function is compiled for each vector width, and the loader picks the processor's widest.
 * Sanitized loops do not vectorise, so their copies would only be slow to compile. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_ADDRESS__)
#define EVERY_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define EVERY_WIDTH
#endif

/* For a loop that is compiled anew for each constant that its callers pass. */
#define SPECIALIZED static inline __attribute__((always_inline))

#endif
