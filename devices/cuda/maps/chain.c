/* Fused chains, and large elementwise primitives as short chains: a kernel that is compiled for its
 * formula and its shapes moves memory faster than one that looks them up. */
#include <stdlib.h>

#include "devices/cuda/maps/chain_source.h"
#include "devices/cuda/maps/compile.h"
#include "devices/cuda/reductions/reduce.h"

enum {
    /* Less than this takes about as long as a launch does, and is not worth a compilation. */
    LARGE = 1 << 18,
    /* A taller band leaves fewer partial sums, but fewer threads to keep the memory busy. */
    LEAST_SUMMING_THREADS = 1 << 17,
    TALLEST_BAND = 16,
};

/* Enough for 16 bytes of the narrowest floats, if the elements come out even. */
static weft_chain_grid grid_of(const weft_executor *executor) {
    int64_t count = weft_count_of(executor->outputs);
    int width = WEFT_PACK;
    for (int i = 0; i < executor->input_count + executor->output_count; i++)
        width = weft_is_bf16(weft_executor_operand(executor, i)) ? WEFT_VECTOR : width;
    width = count % width ? 1 : width;
    return (weft_chain_grid){count / width, width, 0};
}

static weft_operand *sums_of(const weft_executor *executor) {
    return &executor->outputs[executor->output_count - 1];
}

static weft_chain_grid summing_grid_of(const weft_executor *executor) {
    weft_chain_grid grid = grid_of(executor);
    int64_t across = weft_count_of(sums_of(executor)) / grid.width;
    grid.band = weft_greatest(2, weft_least(grid.threads / LEAST_SUMMING_THREADS, TALLEST_BAND));
    grid.threads = weft_divide_up(grid.threads / across, grid.band) * across;
    return grid;
}

/* The state is the kernel. */
static weft_status compile(weft_executor *executor, weft_arena *arena,
                           const weft_chain_attributes *chain, weft_chain_grid grid) {
    char *source;
    CUfunction kernel = NULL;
    weft_cuda_lay_out_map(executor);
    if (!grid.threads)
        return NULL;
    WEFT_TRY(weft_cuda_write_chain(executor, chain, grid, &source));
    weft_status status = weft_cuda_compile(weft_cuda_of(executor), arena, source, &kernel);
    free(source);
    executor->state = kernel;
    return status;
}

static weft_status launch(const weft_executor *executor, weft_chain_grid grid, void *last_output) {
    void *addresses[WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_OUTPUTS] = {0};
    void *parameters[] = {addresses};
    int last = executor->input_count + executor->output_count - 1;
    if (weft_cuda_of(executor)->rehearsing)
        return NULL;
    for (int i = 0; i < last; i++)
        addresses[i] = weft_executor_operand(executor, i)->tensor.data;
    addresses[last] = last_output;
    return weft_driver_check(
        cuLaunchKernel(executor->state, (unsigned)weft_divide_up(grid.threads, WEFT_BLOCK), 1, 1,
                       WEFT_BLOCK, 1, 1, 0, weft_cuda_stream(executor), parameters, NULL),
        "cuLaunchKernel");
}

static weft_status prepare_chain(weft_executor *executor, weft_arena *arena) {
    return compile(executor, arena, executor->attributes, grid_of(executor));
}

static weft_status run_chain(weft_executor *executor) {
    return launch(executor, grid_of(executor), weft_out(executor, executor->output_count - 1));
}

static bool has_nvrtc(const weft_executor *executor) {
    return weft_cuda_of(executor)->libraries;
}

static bool can_sum(const weft_executor *executor) {
    return has_nvrtc(executor) && weft_count_of(executor->outputs) >= LARGE &&
           weft_count_of(sums_of(executor)) % WEFT_VECTOR == 0 &&
           ((const weft_chain_attributes *)executor->attributes)->dtype == WEFT_F32;
}

static weft_status prepare_summed_chain(weft_executor *executor, weft_arena *arena) {
    WEFT_TRY(compile(executor, arena, executor->attributes, summing_grid_of(executor)));
    return weft_cuda_rehearse(executor, arena);
}

static weft_status run_summed_chain(weft_executor *executor) {
    weft_scratch scratch = {.executor = executor};
    weft_chain_grid grid = summing_grid_of(executor);
    int64_t count = grid.threads * grid.width, width = weft_count_of(sums_of(executor));
    void *partials = weft_cuda_take(&scratch, count, sizeof(float));
    WEFT_TRY(launch(executor, grid, partials));
    return weft_cuda_sum_columns(&scratch,
                                 (weft_column_sums){.from = {{partials, false}},
                                                    .to = {weft_array_of(sums_of(executor))},
                                                    .count = 1,
                                                    .stack = 1,
                                                    .rows = count / width,
                                                    .width = width});
}

/* The last input is one that the primitive computes with, and not a condition. */
static weft_dtype dtype_of(const weft_executor *executor) {
    return weft_arithmetic_dtype(weft_in_dtype(executor, executor->input_count - 1));
}

static bool is_large(const weft_executor *executor) {
    return has_nvrtc(executor) && dtype_of(executor) <= WEFT_F64 &&
           weft_count_of(executor->outputs) >= LARGE;
}

static weft_status compile_link(weft_executor *executor, weft_arena *arena, weft_link link) {
    for (int i = 0; i < executor->input_count; i++)
        link.operands[i] = i;
    weft_chain_attributes chain = {dtype_of(executor), 1, {link}, {executor->input_count}};
    return compile(executor, arena, &chain, grid_of(executor));
}

static weft_status prepare_unary(weft_executor *executor, weft_arena *arena) {
    const weft_unary_attributes *unary = executor->attributes;
    weft_link_kind kind = executor->input_count == 1 ? WEFT_LINK_UNARY : WEFT_LINK_UNARY_GRAD;
    return compile_link(executor, arena,
                        (weft_link){kind, unary->function, unary->alpha, unary->beta, {0}});
}

static weft_status prepare_binary(weft_executor *executor, weft_arena *arena) {
    const weft_binary_attributes *binary = executor->attributes;
    return compile_link(executor, arena,
                        (weft_link){.kind = WEFT_LINK_BINARY, .function = binary->function});
}

static weft_status prepare_select(weft_executor *executor, weft_arena *arena) {
    return compile_link(executor, arena, (weft_link){.kind = WEFT_LINK_SELECT});
}

/* A copy would move its elements one at a time. */
static bool spreads_along_rows(const weft_executor *executor) {
    const weft_shape *x = weft_in_shape(executor, 0);
    return is_large(executor) && x->dims[x->rank - 1] == 1;
}

static weft_status prepare_broadcast(weft_executor *executor, weft_arena *arena) {
    weft_chain_attributes chain = {dtype_of(executor), .results = {0}};
    return compile(executor, arena, &chain, grid_of(executor));
}

#define COMPILED .takes_layouts = true, .takes_bf16 = true, .run = run_chain

const weft_named_kernel weft_cuda_chains[] = {
    {"chain", {COMPILED, .supports = has_nvrtc, .prepare = prepare_chain}},
    {"summed_chain",
     {.takes_bf16 = true,
      .supports = can_sum,
      .prepare = prepare_summed_chain,
      .run = run_summed_chain}},
    {"unary", {COMPILED, .supports = is_large, .prepare = prepare_unary}},
    {"unary_grad", {COMPILED, .supports = is_large, .prepare = prepare_unary}},
    {"binary", {COMPILED, .supports = is_large, .prepare = prepare_binary}},
    {"select", {COMPILED, .supports = is_large, .prepare = prepare_select}},
    {"broadcast", {COMPILED, .supports = spreads_along_rows, .prepare = prepare_broadcast}},
    {0},
};
