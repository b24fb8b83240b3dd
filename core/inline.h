/* WEFT_INLINE marks a function in a header that GPU kernels call too. */
#ifndef WEFT_CORE_INLINE_H
#define WEFT_CORE_INLINE_H

#ifdef __CUDACC__
#define WEFT_INLINE static __host__ __device__ __forceinline__
#else
#define WEFT_INLINE static inline
#endif

#endif
