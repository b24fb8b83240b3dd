/* Writes the source of a fused chain. Sizes and strides are constants in it, so that finding a
 * broadcast input's element takes multiplications and no division. */
#include "devices/cuda/maps/chain_source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/c_locale.h"
#include "devices/cuda/maps/compile.h"

#define WRITE(...) (void)fprintf(out, __VA_ARGS__)

/* Threads go through the first output in its order in memory. */
static weft_walk walk_beside_output(const weft_executor *executor, int i) {
    return weft_cuda_walk(
        (const weft_operand *[]){executor->outputs, weft_executor_operand(executor, i)}, 2);
}

/* How a thread reaches its elements of an operand. */
typedef enum reach {
    AS_PACK,
    AS_ONE, /* they are one element, which is broadcast */
    SINGLY,
} reach;

static reach reach_of(const weft_executor *executor, int operand, int width) {
    weft_walk walk = walk_beside_output(executor, operand);
    bool aligned = true;
    for (int axis = 0; axis < walk.last; axis++)
        aligned = aligned && walk.strides[axis][1] % width == 0;
    if (width == 1 || walk.sizes[walk.last] % width)
        return SINGLY;
    int64_t step = walk.strides[walk.last][1];
    return step == 0 ? AS_ONE : step == 1 && aligned ? AS_PACK : SINGLY;
}

/* Starts a call like `load_bf16(p.of[2], offset`, where the offset is that of the operand's element
 * for the output's element `index`. */
static void write_access(FILE *out, const weft_executor *executor, int operand, const char *verb,
                         const char *index) {
    weft_dtype dtype = weft_executor_operand(executor, operand)->tensor.dtype;
    const char *type = dtype == WEFT_BOOL ? "bool" : dtype == WEFT_BF16 ? "bf16" : "real";
    weft_walk walk = walk_beside_output(executor, operand);
    WRITE("%s_%s(p.of[%d], 0", verb, type, operand);
    int64_t inner = 1;
    for (int axis = walk.last; axis >= 0; inner *= walk.sizes[axis--]) {
        if (!walk.strides[axis][1])
            continue;
        WRITE(" + %s / (counter)%" PRId64, index, inner);
        if (axis > 0)
            WRITE(" %% (counter)%" PRId64, walk.sizes[axis]);
        WRITE(" * (counter)%" PRId64, walk.strides[axis][1]);
    }
}

static void write_number(FILE *out, double x) {
    locale_t callers = weft_enter_c_locale();
    if (isfinite(x))
        WRITE("(real)%a", x);
    else
        WRITE("(real)%s", isnan(x) ? "NAN" : x < 0 ? "-INFINITY" : "INFINITY");
    weft_leave_c_locale(callers);
}

static void write_unary(FILE *out, const char *formula, const weft_link *link, int64_t operand) {
    WRITE("%s((weft_unary_function)%" PRId64 ", ", formula, link->function);
    write_number(out, link->alpha);
    WRITE(", ");
    write_number(out, link->beta);
    WRITE(", r%" PRId64 ")", operand);
}

static void write_link(FILE *out, const weft_link *link, bool quick) {
    int64_t a = link->operands[0], b = link->operands[1], c = link->operands[2];
    switch ((weft_link_kind)link->kind) {
    case WEFT_LINK_CONSTANT:
        write_number(out, link->alpha);
        break;
    case WEFT_LINK_UNARY:
        write_unary(out, quick ? "quick_value" : "weft_unary_value_real", link, a);
        break;
    case WEFT_LINK_UNARY_GRAD:
        WRITE("weft_gate_real(");
        write_unary(out, quick ? "quick_slope" : "weft_unary_slope_real", link, b);
        WRITE(", r%" PRId64 ")", a);
        break;
    case WEFT_LINK_BINARY:
        WRITE("weft_binary_value_real((weft_binary_function)%" PRId64 ", r%" PRId64 ", r%" PRId64
              ")",
              link->function, a, b);
        break;
    case WEFT_LINK_SELECT:
        WRITE("r%" PRId64 " != 0 ? r%" PRId64 " : r%" PRId64, a, b, c);
        break;
    }
}

/* The outputs that have an element for each of the chain's. */
static int stored_count(const weft_executor *executor, weft_chain_grid grid) {
    return executor->output_count - (grid.band > 0);
}

static bool rounds_all(const weft_executor *executor, weft_chain_grid grid) {
    for (int i = 0; i < stored_count(executor, grid); i++)
        if (!weft_is_bf16(&executor->outputs[i]))
            return false;
    return true;
}

static void write_loads(FILE *out, const weft_executor *executor, int width) {
    for (int i = 0; i < executor->input_count; i++) {
        reach how = reach_of(executor, i, width);
        if (how == AS_PACK)
            WRITE("    pack in%d = ", i);
        else
            WRITE("    pack in%d;\n    EACH in%d.at[k] = ", i, i);
        write_access(out, executor, i, how == AS_PACK ? "load" : "get",
                     how == SINGLY ? "(first + k)" : "first");
        WRITE(");\n");
    }
}

static void write_links(FILE *out, const weft_executor *executor,
                        const weft_chain_attributes *chain, weft_chain_grid grid) {
    int inputs = executor->input_count;
    WRITE("    pack out[%d];\n    EACH {\n", executor->output_count);
    for (int r = 0; r < inputs; r++)
        WRITE("        real r%d = in%d.at[k];\n", r, r);
    for (int r = inputs; r < inputs + chain->link_count; r++) {
        WRITE("        real r%d = ", r);
        write_link(out, &chain->links[r - inputs], rounds_all(executor, grid));
        WRITE(";\n");
    }
    for (int i = 0; i < executor->output_count; i++)
        WRITE("        out[%d].at[k] = r%" PRId64 ";\n", i, chain->results[i]);
    WRITE("    }\n");
}

static void write_stores(FILE *out, const weft_executor *executor, weft_chain_grid grid) {
    for (int i = 0; i < stored_count(executor, grid); i++) {
        int operand = executor->input_count + i;
        if (!weft_is_wanted(executor, i))
            continue;
        bool packs = reach_of(executor, operand, grid.width) == AS_PACK;
        WRITE("    %s", packs ? "" : "EACH ");
        write_access(out, executor, operand, packs ? "store" : "put",
                     packs ? "first" : "(first + k)");
        WRITE(", out[%d]%s);\n", i, packs ? "" : ".at[k]");
    }
}

/* Neighbouring threads have neighbouring columns of one band. */
static void write_summing(FILE *out, const weft_executor *executor, weft_chain_grid grid) {
    WRITE("    const counter row = %" PRId64 ", band = %" PRId64 " * row, end = %" PRId64 ";\n",
          weft_count_of(&executor->outputs[executor->output_count - 1]), grid.band,
          weft_count_of(executor->outputs));
    WRITE("    counter start = first / row * band + first %% row;\n"
          "    pack total = {{0}};\n"
          "#pragma unroll 1\n"
          "    for (counter at = start; at < start + band && at < end; at += row) {\n"
          "        pack term = map(p, at);\n"
          "        EACH total.at[k] += term.at[k];\n"
          "    }\n"
          "    store_real(p.of[OPERANDS - 1], first, total);\n");
}

/* `map` does the pack from element `first` on, and returns the last output's. */
static void write_kernel(FILE *out, const weft_executor *executor,
                         const weft_chain_attributes *chain, weft_chain_grid grid) {
    bool is_huge = weft_count_of(executor->outputs) * (1 + grid.band) > INT32_MAX;
    WRITE("#define real %s\n#define counter unsigned%s\n#define WIDTH %d\n#define OPERANDS %d\n",
          chain->dtype == WEFT_F64 ? "double" : "float", is_huge ? " long" : "", grid.width,
          executor->input_count + executor->output_count);
    WRITE("#include \"devices/cuda/kernels/maps/chain.h\"\n\n"
          "WEFT_BODY pack map(operands p, counter first) {\n");
    write_loads(out, executor, grid.width);
    write_links(out, executor, chain, grid);
    write_stores(out, executor, grid);
    WRITE("    return out[%d];\n}\n\n", executor->output_count - 1);
    WRITE("WEFT_ENTRY void " WEFT_CHAIN_ENTRY "(operands p) {\n"
          "    if (WEFT_THREAD >= %" PRId64 ")\n        return;\n"
          "    counter first = WEFT_THREAD * WIDTH;\n",
          grid.threads);
    if (grid.band)
        write_summing(out, executor, grid);
    else
        WRITE("    map(p, first);\n");
    WRITE("}\n");
}

weft_status weft_cuda_write_chain(const weft_executor *executor, const weft_chain_attributes *chain,
                                  weft_chain_grid grid, char **source) {
    size_t size;
    FILE *out = open_memstream(source, &size);
    WEFT_TRY_POINTER(out);
    write_kernel(out, executor, chain, grid);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return NULL;
    free(*source);
    return weft_out_of_memory();
}
