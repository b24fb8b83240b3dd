/* The back end's table of kernels, and its context. */
#include "devices/onednn/onednn.h"

#include "devices/onednn/kernels.h"

static const weft_kernel_def *const kernels[] = {
    &weft_onednn_gemm,
    &weft_onednn_matmul.def,
    &weft_onednn_winograd,
    &weft_onednn_winograd_grad_input,
    &weft_onednn_winograd_grad_weights,
    &weft_onednn_per_tap_f32,
    &weft_onednn_per_tap_f32_grad_input,
    &weft_onednn_per_tap_f32_grad_weights,
    &weft_onednn_per_tap_bf16,
    &weft_onednn_per_tap_bf16_grad_input,
    &weft_onednn_per_tap_bf16_grad_weights,
    &weft_onednn_conv.def,
    &weft_onednn_conv_grad_input.def,
    &weft_onednn_conv_grad_weights.def,
    &weft_onednn_max_pool.def,
    &weft_onednn_max_pool_grad.def,
    &weft_onednn_average_pool.def,
    &weft_onednn_average_pool_grad.def,
    &weft_onednn_batch_norm.def,
    &weft_onednn_batch_norm_grad.def,
    &weft_onednn_layer_norm.def,
    &weft_onednn_layer_norm_grad.def,
    &weft_onednn_softmax.def,
    &weft_onednn_softmax_grad.def,
    &weft_onednn_unary.def,
    &weft_onednn_unary_grad.def,
    &weft_onednn_unary_grad_from_output.def,
    &weft_onednn_sum.def,
    &weft_onednn_regroup,
    &weft_onednn_reorder.def,
    NULL,
};

static void close_library(void *context) {
    weft_onednn *library = context;
    weft_arena_release(&library->arena);
    dnnl_stream_destroy(library->stream);
    dnnl_engine_destroy(library->engine);
}

static weft_status open_library(weft_arena *arena, void **context) {
    weft_onednn *library;
    WEFT_TRY_NEW(arena, library, 1);
    WEFT_TRY(weft_arena_defer(arena, close_library, library));
    *context = library;
    WEFT_TRY(weft_onednn_check(dnnl_engine_create(&library->engine, dnnl_cpu, 0)));
    return weft_onednn_check(
        dnnl_stream_create(&library->stream, library->engine, dnnl_stream_default_flags));
}

weft_status weft_onednn_check_bf16(void) {
    return weft_onednn_has_bf16()
               ? NULL
               : weft_refuse("oneDNN finds neither AVX-512 BF16 nor AMX on this processor");
}

static const char *describe(weft_arena *arena) {
    const dnnl_version_t *version = dnnl_version();
    return weft_arena_printf(arena, "oneDNN %d.%d.%d", version->major, version->minor,
                             version->patch);
}

const weft_backend weft_onednn_backend = {
    .name = "onednn",
    .kernels = kernels,
    .open = open_library,
    .describe = describe,
};
