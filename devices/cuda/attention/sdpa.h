/* cuDNN's scaled dot-product attention, behind a C interface. sdpa.cpp takes long to compile, so
 * this header includes nothing of weft's. */
#ifndef WEFT_DEVICES_CUDA_ATTENTION_SDPA_H
#define WEFT_DEVICES_CUDA_ATTENTION_SDPA_H

#include <cudnn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The slots of the tensors, in bfloat16 unless noted. For B samples, H heads, M queries and N keys:
 */
enum {
    WEFT_SDPA_Q, /* [B, H, M, D] */
    WEFT_SDPA_K, /* [B, H / G, N, D] */
    WEFT_SDPA_V, /* [B, H / G, N, E] */
    WEFT_SDPA_Y, /* [B, H, M, E] */
    WEFT_SDPA_DQ,
    WEFT_SDPA_DK,
    WEFT_SDPA_DV,
    WEFT_SDPA_DY,           /* makes it the backward pass, which reads Y and LOGSUMEXP */
    WEFT_SDPA_LOGSUMEXP,    /* [B, H, M, 1], float32 and row-major; inference may do without */
    WEFT_SDPA_BIAS,         /* optional: [B or 1, H or 1, M or 1, N] */
    WEFT_SDPA_QUERY_COUNTS, /* optional, with the next: [B, 1, 1, 1], int32 */
    WEFT_SDPA_KEY_COUNTS,   /* later keys are skipped, and their gradients may stay unwritten */
    WEFT_SDPA_KEEP,         /* optional: [B, H, M, N], 0 where dropout drops and otherwise 1 */
    WEFT_SDPA_SLOTS,
};

/* In elements. All zeros for a tensor that is absent. */
typedef struct weft_sdpa_tensor {
    int64_t sizes[4], strides[4];
} weft_sdpa_tensor;

static inline bool weft_sdpa_has(const weft_sdpa_tensor *tensors, int slot) {
    return tensors[slot].sizes[0] > 0;
}

static inline size_t weft_sdpa_element_size(int slot) {
    bool is_count = slot == WEFT_SDPA_QUERY_COUNTS || slot == WEFT_SDPA_KEY_COUNTS;
    return is_count || slot == WEFT_SDPA_LOGSUMEXP ? 4 : 2;
}

/* Has no padding, so its bytes can be a key. */
typedef struct weft_sdpa_form {
    weft_sdpa_tensor tensors[WEFT_SDPA_SLOTS];
    float scale, gain;     /* of q k', and of the probabilities that dropout keeps */
    int32_t diagonal;      /* query i sees keys up to i + diagonal; or -1, and it sees all */
    int32_t deterministic; /* otherwise the backward pass adds to dq atomically */
} weft_sdpa_form;

/* The GPU to plan for. */
typedef struct weft_sdpa_target {
    int capability; /* such as 90 */
    cudnnHandle_t handle;
    const char *properties; /* in place of a handle, for a GPU that is absent: cuDNN's JSON */
} weft_sdpa_target;

typedef struct weft_sdpa_reason {
    char text[400];
} weft_sdpa_reason;

typedef struct weft_sdpa_plan weft_sdpa_plan;

/* NULL, with the reason, if cuDNN declines. It compiles kernels, which takes about a second. */
weft_sdpa_plan *weft_sdpa_create(const weft_sdpa_target *target, const weft_sdpa_form *form,
                                 int64_t *workspace_bytes, weft_sdpa_reason *reason);

/* Appends the pass to the handle's stream. `data` has a pointer for each slot. The workspace and
 * each row of bfloat16 are aligned to 16 bytes. Returns false, with the reason, if it fails. */
bool weft_sdpa_run(const weft_sdpa_plan *plan, cudnnHandle_t handle, void *const *data,
                   void *workspace, weft_sdpa_reason *reason);

void weft_sdpa_destroy(weft_sdpa_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
