/* The GPU's form of weft's own kernels: their entry points, their launcher, and the little that
 * their threads do together. Their bodies are in kernels/. */
#include "devices/cuda/kernels/bodies.h"

template <typename number> WEFT_BODY number combine(number a, number b, bool largest) {
    return !largest ? a + b : a > b || a != a ? a : b;
}

/* A butterfly leaves the same bits in every lane, since each step is commutative. */
template <typename number> WEFT_BODY number across(weft_thread t, number x, bool largest) {
    __shared__ number of_warp[WEFT_BLOCK / WEFT_WARP];
    if (t.lanes == WEFT_ALONE)
        return x;
    for (int distance = WEFT_WARP / 2; distance > 0; distance /= 2)
        x = combine(x, __shfl_xor_sync(0xffffffff, x, distance), largest);
    if (t.lanes == WEFT_WARP)
        return x;
    __syncthreads(); /* all have read the last call's results */
    if (t.lane % WEFT_WARP == 0)
        of_warp[t.lane / WEFT_WARP] = x;
    __syncthreads();
    x = of_warp[0];
    for (int warp = 1; warp < WEFT_BLOCK / WEFT_WARP; warp++)
        x = combine(x, of_warp[warp], largest);
    return x;
}

WEFT_BODY double weft_across(weft_thread t, double x, bool largest) {
    return across(t, x, largest);
}

WEFT_BODY float weft_across_f32(weft_thread t, float x, bool largest) {
    return across(t, x, largest);
}

WEFT_BODY void weft_barrier(void) {
    __syncthreads();
}

WEFT_BODY bool weft_claim(int *flag) {
    return !*(volatile int *)flag && atomicCAS(flag, 0, 1) == 0;
}

WEFT_BODY void weft_publish(void) {
    __threadfence_system();
}

/* A team has 2^shift neighbouring threads, so it lies within a block, and leaves as a whole. */
#define WEFT_KERNEL(name, type)                                                                    \
    static_assert(sizeof(type) + 2 * sizeof(int64_t) <= 4096, "too many arguments");               \
    static __global__ void __launch_bounds__(WEFT_BLOCK)                                           \
        name##_kernel(const __grid_constant__ type arguments, int64_t items, int shift) {          \
        int64_t thread = (int64_t)blockIdx.x * WEFT_BLOCK + threadIdx.x;                           \
        weft_thread t = {thread >> shift, (int)threadIdx.x & ((1 << shift) - 1), 1 << shift};      \
        if (t.item < items)                                                                        \
            weft_##name(&arguments, t);                                                            \
    }
WEFT_ALL_KERNELS
#undef WEFT_KERNEL

cudaError_t weft_cuda_enqueue(weft_kernel_number kernel, const void *arguments, size_t,
                              int64_t items, int lanes, cudaStream_t stream) {
#define WEFT_KERNEL(name, type) (const void *)name##_kernel,
    static const void *const entries[] = {WEFT_ALL_KERNELS};
    int64_t blocks = weft_divide_up(items, WEFT_BLOCK / lanes);
    if (blocks > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    int shift = __builtin_ctz((unsigned)lanes);
    void *parameters[] = {(void *)arguments, &items, &shift};
    return cudaLaunchKernel(entries[kernel], dim3((unsigned)blocks), dim3(WEFT_BLOCK), parameters,
                            0, stream);
}
