/* A chain of elementwise functions, in tiles: each link goes over a tile while the registers that
 * it reads are in the first cache. */
#include "devices/cpu/elementwise/map.h"
#include "devices/cpu/support/walk.h"

enum {
    TILE = 512,
    MAX_REGISTERS = WEFT_CHAIN_MAX_INPUTS + WEFT_CHAIN_MAX_LINKS,
    /* With more elements, a function that has no vector loop here is left to a kernel that may. */
    MOST_SCALAR_ELEMENTS = 1024,
};

/* How an input gets into its register. */
typedef enum source {
    CONTIGUOUS, /* read where it lies, or widened from bfloat16 */
    ONE_NUMBER, /* spread over the register once */
    GATHERED,   /* copied tile by tile, with broadcasting */
} source;

typedef struct chain_plan {
    source sources[WEFT_CHAIN_MAX_INPUTS];
    weft_walk *walks; /* by input: over the outputs and it */
    size_t tile_bytes;
} chain_plan;

#define LOOPS "devices/cpu/elementwise/chain_loops.h"
#include "devices/cpu/support/for_floats.h"

static bool supports_chain(const weft_executor *executor) {
    const weft_chain_attributes *chain = executor->attributes;
    bool vectorized = true;
    for (int k = 0; k < chain->link_count; k++)
        vectorized = vectorized && weft_map_is_vectorized(&chain->links[k]);
    return vectorized || chain->dtype != WEFT_F32 ||
           weft_shape_count(weft_out_shape(executor, 0)) <= MOST_SCALAR_ELEMENTS;
}

static int register_count(const weft_executor *executor) {
    return executor->input_count +
           (int)((const weft_chain_attributes *)executor->attributes)->link_count;
}

/* An input that is also a result is copied, since another output may overwrite it first. */
static source source_of(const weft_executor *executor, int input) {
    const weft_chain_attributes *chain = executor->attributes;
    int64_t count = weft_shape_count(weft_in_shape(executor, input));
    if (count == 1)
        return ONE_NUMBER;
    for (int i = 0; i < executor->output_count; i++)
        if (chain->results[i] == input)
            return GATHERED;
    bool whole = count == weft_shape_count(weft_out_shape(executor, 0));
    return whole && weft_in_dtype(executor, input) != WEFT_BOOL ? CONTIGUOUS : GATHERED;
}

static weft_status prepare_chain(weft_executor *executor, weft_arena *arena) {
    const weft_chain_attributes *chain = executor->attributes;
    chain_plan *plan;
    WEFT_TRY_NEW(arena, plan, 1);
    WEFT_TRY_NEW(arena, plan->walks, executor->input_count);
    weft_cpu_share_memory_order(executor);
    weft_shape y = weft_shape_in_memory(executor, executor->outputs);
    for (int i = 0; i < executor->input_count; i++) {
        weft_shape x = weft_shape_in_memory(executor, &executor->inputs[i]);
        plan->walks[i] = weft_walk_broadcasting((const weft_shape *[]){&y, &x}, 2, y.rank);
        plan->sources[i] = source_of(executor, i);
    }
    plan->tile_bytes = TILE * weft_dtype_size((weft_dtype)chain->dtype);
    executor->state = plan;
    weft_cpu_reserve_per_thread(executor, (size_t)register_count(executor) * plan->tile_bytes);
    return NULL;
}

static void *element_at(const weft_operand *x, int64_t index) {
    return (char *)x->tensor.data + (size_t)index * weft_dtype_size(x->tensor.dtype);
}

/* Computes `length` elements from `first` on. A link writes straight into an output, unless that
 * is the memory of an input which a later link may read. */
static void run_tile(const weft_executor *executor, void **registers, int64_t first,
                     int64_t length) {
    const weft_chain_attributes *chain = executor->attributes;
    const chain_plan *plan = executor->state;
    weft_dtype dtype = (weft_dtype)chain->dtype;
    for (int i = 0; i < executor->input_count; i++) {
        if (plan->sources[i] == CONTIGUOUS)
            registers[i] = weft_load_tile(&executor->inputs[i], first, length, registers[i]);
        else if (plan->sources[i] == GATHERED)
            BY_FLOAT(dtype, load)(executor, i, registers[i], first, length);
    }
    for (int k = 0; k < chain->link_count; k++) {
        const weft_link *link = &chain->links[k];
        int own = executor->input_count + k;
        if (link->kind == WEFT_LINK_CONSTANT)
            continue;
        for (int i = 0; i < executor->output_count; i++) {
            const weft_operand *y = &executor->outputs[i];
            if (chain->results[i] == own && y->tensor.dtype == dtype &&
                (y->request != WEFT_IN_PLACE || k == chain->link_count - 1))
                registers[own] = element_at(y, first);
        }
        weft_strip run = {length, .y = registers[own]};
        for (int i = 0; i < WEFT_COUNT_OF(run.operands); i++)
            run.operands[i] = registers[link->operands[i]];
        weft_map(dtype, link, &run);
    }
    for (int i = 0; i < executor->output_count; i++) {
        const weft_operand *y = &executor->outputs[i];
        const void *result = registers[chain->results[i]];
        if (weft_is_bf16(y))
            weft_store_tile(y, first, length, result);
        else if (y->tensor.dtype != dtype)
            BY_FLOAT(dtype, store_bools)(element_at(y, first), result, length);
        else if (result != element_at(y, first))
            memcpy(element_at(y, first), result, (size_t)length * weft_dtype_size(dtype));
    }
}

static void run_tiles(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const weft_chain_attributes *chain = executor->attributes;
    const chain_plan *plan = executor->state;
    weft_dtype dtype = (weft_dtype)chain->dtype;
    char *scratch = weft_cpu_thread_scratch(executor);
    void *registers[MAX_REGISTERS];
    int64_t longest = weft_least(TILE, end - first);
    for (int r = 0; r < MAX_REGISTERS; r++)
        registers[r] = scratch + (r < register_count(executor) ? (size_t)r * plan->tile_bytes : 0);
    for (int i = 0; i < executor->input_count; i++)
        if (plan->sources[i] == ONE_NUMBER)
            BY_FLOAT(dtype, load)(executor, i, registers[i], first, longest);
    for (int k = 0; k < chain->link_count; k++)
        if (chain->links[k].kind == WEFT_LINK_CONSTANT)
            weft_map(dtype, &chain->links[k],
                     &(weft_strip){longest, .y = registers[executor->input_count + k]});
    for (; first < end; first += TILE)
        run_tile(executor, registers, first, weft_least(TILE, end - first));
}

static weft_status run_chain(weft_executor *executor) {
    const weft_chain_attributes *chain = executor->attributes;
    weft_cpu_parallel(executor, run_tiles, executor, weft_shape_count(weft_out_shape(executor, 0)),
                      1 + chain->link_count);
    return NULL;
}

const weft_kernel_def weft_cpu_chain = {
    .op = &weft_op_chain,
    .takes_layouts = true,
    .takes_bf16 = true,
    .supports = supports_chain,
    .prepare = prepare_chain,
    .run = run_chain,
};
