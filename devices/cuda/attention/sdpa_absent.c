/* In place of sdpa.cpp, in a build without cuDNN's frontend: every form is declined. */
#include "devices/cuda/attention/sdpa.h"

static const weft_sdpa_reason absent = {"this weft was built without cuDNN's frontend"};

weft_sdpa_plan *weft_sdpa_create(const weft_sdpa_target *target, const weft_sdpa_form *form,
                                 int64_t *workspace_bytes, weft_sdpa_reason *reason) {
    (void)target, (void)form;
    *workspace_bytes = 0;
    *reason = absent;
    return NULL;
}

bool weft_sdpa_run(const weft_sdpa_plan *plan, cudnnHandle_t handle, void *const *data,
                   void *workspace, weft_sdpa_reason *reason) {
    (void)plan, (void)handle, (void)data, (void)workspace;
    *reason = absent;
    return false;
}

void weft_sdpa_destroy(weft_sdpa_plan *plan) {
    (void)plan;
}
