/* Writes the source of a fused chain. Sizes and strides are constants in it, so that finding a
 * broadcast input's element takes multiplications and no division. */
#include "devices/cuda/chain_source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/c_locale.h"
#include "devices/cuda/compile.h"

#define WRITE(...) (void)fprintf(out, __VA_ARGS__)

/* Threads go through the first output in its order in memory. */
static weft_walk walk_beside_output(const weft_executor *executor, int i) {
    return weft_cuda_walk(
        (const weft_operand *[]){executor->outputs, weft_executor_operand(executor, i)}, 2);
}

static bool is_packed(const weft_executor *executor, int i) {
    weft_walk walk = walk_beside_output(executor, i);
    return walk.last == 0 && walk.strides[0][1] == 1;
}

/* How the source names an operand's element and pack, and how it converts to and from a register.
 */
typedef struct storage {
    const char *element, *pack, *load, *store;
} storage;

static storage storage_of(const weft_executor *executor, int i) {
    switch (weft_executor_operand(executor, i)->tensor.dtype) {
    case WEFT_BOOL:
        return (storage){"unsigned char", "flags", "", "0 != "};
    case WEFT_BF16:
        return (storage){"unsigned short", "bf16s", "from_bf16", "to_bf16"};
    default:
        return (storage){"real", "reals", "", ""};
    }
}

/* An operand's element, for the output's element `i`, which is number k of the thread's. */
static void write_element(FILE *out, const weft_executor *executor, int operand) {
    if (is_packed(executor, operand)) {
        WRITE("pack%d.at[k]", operand);
        return;
    }
    weft_walk walk = walk_beside_output(executor, operand);
    WRITE("((%s *)p.of[%d])[0", storage_of(executor, operand).element, operand);
    int64_t inner = 1;
    for (int axis = walk.last; axis >= 0; inner *= walk.sizes[axis--])
        if (walk.strides[axis][1])
            WRITE(" + i / (counter)%" PRId64 " %% (counter)%" PRId64 " * (counter)%" PRId64, inner,
                  walk.sizes[axis], walk.strides[axis][1]);
    WRITE("]");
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

static void write_link(FILE *out, const weft_link *link) {
    int64_t a = link->operands[0], b = link->operands[1], c = link->operands[2];
    switch ((weft_link_kind)link->kind) {
    case WEFT_LINK_CONSTANT:
        write_number(out, link->alpha);
        break;
    case WEFT_LINK_UNARY:
        write_unary(out, "weft_unary_value_real", link, a);
        break;
    case WEFT_LINK_UNARY_GRAD:
        write_unary(out, "weft_gate_real(weft_unary_slope_real", link, b);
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

static void write_loop(FILE *out, const weft_executor *executor,
                       const weft_chain_attributes *chain) {
    int inputs = executor->input_count;
    WRITE("#pragma unroll\n    for (int k = 0; k < WIDTH; k++) {\n"
          "        counter i = thread * WIDTH + k;\n");
    for (int r = 0; r < inputs + chain->link_count; r++) {
        WRITE("        real r%d = %s(", r, r < inputs ? storage_of(executor, r).load : "");
        if (r < inputs)
            write_element(out, executor, r);
        else
            write_link(out, &chain->links[r - inputs]);
        WRITE(");\n");
    }
    for (int i = 0; i < executor->output_count; i++) {
        WRITE("        ");
        write_element(out, executor, inputs + i);
        WRITE(" = %s(r%" PRId64 ");\n", storage_of(executor, inputs + i).store, chain->results[i]);
    }
    WRITE("    }\n");
}

static void write_kernel(FILE *out, const weft_executor *executor,
                         const weft_chain_attributes *chain, int width) {
    int inputs = executor->input_count, count = inputs + executor->output_count;
    int64_t elements = weft_count_of(executor->outputs);
    WRITE("#define real %s\n#define counter unsigned%s\n#define WIDTH %d\n#define OPERANDS %d\n",
          chain->dtype == WEFT_F64 ? "double" : "float", elements > INT32_MAX ? " long" : "", width,
          count);
    WRITE("#include \"devices/cuda/kernels/chain.h\"\n\n"
          "WEFT_ENTRY void " WEFT_CHAIN_ENTRY "(operands p) {\n"
          "    counter thread = WEFT_THREAD;\n    if (thread >= %" PRId64 ")\n        return;\n",
          elements / width);
    for (int i = 0; i < count; i++) {
        if (!is_packed(executor, i))
            continue;
        WRITE("    %s pack%d", storage_of(executor, i).pack, i);
        if (i < inputs)
            WRITE(" = ((const %s *)p.of[%d])[thread]", storage_of(executor, i).pack, i);
        WRITE(";\n");
    }
    write_loop(out, executor, chain);
    for (int i = inputs; i < count; i++)
        if (is_packed(executor, i))
            WRITE("    ((%s *)p.of[%d])[thread] = pack%d;\n", storage_of(executor, i).pack, i, i);
    WRITE("}\n");
}

weft_status weft_cuda_write_chain(const weft_executor *executor, const weft_chain_attributes *chain,
                                  int width, char **source) {
    size_t size;
    FILE *out = open_memstream(source, &size);
    WEFT_TRY_POINTER(out);
    write_kernel(out, executor, chain, width);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return NULL;
    free(*source);
    return weft_out_of_memory();
}
