/* Fused chains, and large elementwise primitives as chains of one link: a kernel that is compiled
 * for its formula and its shapes moves memory faster than one that looks them up. */
#include <stdlib.h>

#include "devices/cuda/chain_source.h"
#include "devices/cuda/compile.h"

enum {
    /* Less than this takes about as long as a launch does, and is not worth a compilation. */
    LARGE = 1 << 18,
};

static int width_of(const weft_executor *executor) {
    return weft_count_of(executor->outputs) % WEFT_PACK ? 1 : WEFT_PACK;
}

/* The state is the kernel. */
static weft_status compile(weft_executor *executor, const weft_chain_attributes *chain) {
    char *source;
    CUfunction kernel;
    weft_cuda_lay_out_map(executor);
    if (!weft_count_of(executor->outputs))
        return NULL;
    WEFT_TRY(weft_cuda_write_chain(executor, chain, width_of(executor), &source));
    weft_status status = weft_cuda_compile(weft_cuda_of(executor), source, &kernel);
    free(source);
    executor->state = kernel;
    return status;
}

static weft_status run_chain(weft_executor *executor) {
    void *addresses[WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_OUTPUTS] = {0};
    void *parameters[] = {addresses};
    for (int i = 0; i < executor->input_count; i++)
        addresses[i] = weft_in(executor, i);
    for (int i = 0; i < executor->output_count; i++)
        addresses[executor->input_count + i] = weft_out(executor, i);
    int64_t threads = weft_count_of(executor->outputs) / width_of(executor);
    return weft_driver_check(
        cuLaunchKernel(executor->state, (unsigned)weft_divide_up(threads, WEFT_BLOCK), 1, 1,
                       WEFT_BLOCK, 1, 1, 0, weft_cuda_stream(executor), parameters, NULL),
        "cuLaunchKernel");
}

static weft_status prepare_chain(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    return compile(executor, executor->attributes);
}

/* The last input is one that the primitive computes with, and not a condition. */
static weft_dtype dtype_of(const weft_executor *executor) {
    return weft_arithmetic_dtype(weft_in_dtype(executor, executor->input_count - 1));
}

static bool is_large(const weft_executor *executor) {
    return weft_cuda_of(executor)->libraries && dtype_of(executor) <= WEFT_F64 &&
           weft_count_of(executor->outputs) >= LARGE;
}

static weft_status compile_link(weft_executor *executor, weft_link link) {
    for (int i = 0; i < executor->input_count; i++)
        link.operands[i] = i;
    weft_chain_attributes chain = {dtype_of(executor), 1, {link}, {executor->input_count}};
    return compile(executor, &chain);
}

static weft_status prepare_unary(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_unary_attributes *unary = executor->attributes;
    weft_link_kind kind = executor->input_count == 1 ? WEFT_LINK_UNARY : WEFT_LINK_UNARY_GRAD;
    return compile_link(executor,
                        (weft_link){kind, unary->function, unary->alpha, unary->beta, {0}});
}

static weft_status prepare_binary(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    const weft_binary_attributes *binary = executor->attributes;
    return compile_link(executor,
                        (weft_link){.kind = WEFT_LINK_BINARY, .function = binary->function});
}

static weft_status prepare_select(weft_executor *executor, weft_arena *arena) {
    (void)arena;
    return compile_link(executor, (weft_link){.kind = WEFT_LINK_SELECT});
}

#define COMPILED .takes_layouts = true, .takes_bf16 = true, .run = run_chain

const weft_named_kernel weft_cuda_chains[] = {
    {"chain", {COMPILED, .prepare = prepare_chain}},
    {"unary", {COMPILED, .supports = is_large, .prepare = prepare_unary}},
    {"unary_grad", {COMPILED, .supports = is_large, .prepare = prepare_unary}},
    {"binary", {COMPILED, .supports = is_large, .prepare = prepare_binary}},
    {"select", {COMPILED, .supports = is_large, .prepare = prepare_select}},
    {0},
};
