/* The limits of docs/limits.md on a model: what is at one is taken, and what is past it refused. */
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cpu/cpu.h"
#include "onnx/file/file.h"
#include "onnx/import/import.h"
#include "tests/support/building.h"
#include "tests/support/wire.h"

#define NODE(type, x, y, ...) FIELD(1, TEXT(4, type), TEXT(1, x), TEXT(2, y), __VA_ARGS__)
#define NOTHING BYTES("", 0)

static weft_bytes repeated(weft_arena *a, weft_bytes part, size_t times) {
    weft_bytes half = times > 1 ? repeated(a, part, times / 2) : NOTHING;
    return JOIN(half, half, times % 2 ? part : NOTHING);
}

static weft_bytes port(weft_arena *a, uint64_t number, const char *name, size_t rank) {
    weft_bytes shape = field(a, 2, repeated(a, field(a, 1, INT(1, 1)), rank));
    return FIELD(number, TEXT(1, name), field(a, 2, FIELD(1, INT(1, 1), shape)));
}

static weft_bytes scalar(weft_arena *a, const char *name, int64_t value) {
    return FIELD(5, TEXT(8, name), INT(2, 7), INT(7, value));
}

static weft_bytes graph_attribute(weft_arena *a, const char *name, weft_bytes graph) {
    return FIELD(5, TEXT(1, name), INT(20, 5), field(a, 6, graph));
}

/* From a float32 x of `rank` axes to y. */
static weft_bytes model_of(weft_arena *a, size_t rank, weft_bytes graph, weft_bytes functions) {
    weft_bytes whole = FIELD(7, graph, port(a, 11, "x", rank), port(a, 12, "y", 0));
    return JOIN(whole, field(a, 8, INT(2, 11)), functions);
}

/* The file is `size` bytes long, with zeros after these. */
static weft_status read_padded(weft_arena *a, weft_bytes bytes, size_t size,
                               weft_onnx_file **file) {
    int descriptor = memfd_create("model", 0);
    assert_int_equal(write(descriptor, bytes.data, bytes.size), bytes.size);
    assert_false(ftruncate(descriptor, (off_t)size));
    weft_status status =
        weft_onnx_read(a, weft_arena_printf(a, "/proc/self/fd/%d", descriptor), file);
    close(descriptor);
    return status;
}

static weft_status import(weft_builder *b, weft_bytes bytes) {
    weft_onnx_file *file;
    WEFT_TRY(read_padded(b->graph->arena, bytes, bytes.size, &file));
    const weft_onnx_model *model = weft_onnx_file_model(file);
    weft_value *x = float_input(b, "x", model->inputs->shape);
    b->evaluate = weft_cpu_evaluate;
    weft_onnx_lower(b, &(weft_onnx_import){.model = model, .inputs = &x});
    return weft_builder_finish(b);
}

static void axes(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    weft_bytes first = FIELD(5, TEXT(1, "axes"), INT(20, 7), INT(8, 0));
    weft_bytes widen = NODE("Unsqueeze", "x", "y", first), negate = NODE("Neg", "x", "y", NOTHING);
    weft_bytes weight = FIELD(5, TEXT(8, "w"), INT(2, 7), repeated(a, INT(1, 1), 13), INT(7, 0));
    assert_ok(import(b, model_of(a, 12, negate, NOTHING)));
    assert_ok(import(b, model_of(a, 11, widen, NOTHING)));
    assert_refused(import(b, model_of(a, 13, negate, NOTHING)), "13 axes, but the limit is 12");
    assert_refused(import(b, model_of(a, 12, widen, NOTHING)), "limit of 12 axes");
    assert_refused(import(b, model_of(a, 1, JOIN(negate, weight), NOTHING)), "the limit is 12");
}

static void the_size_of_a_file(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    weft_onnx_file *file;
    assert_refused(read_padded(a, INT(1, 8), (size_t)1 << 31, &file), "ends at 2 GiB");
    weft_bytes names = repeated(a, TEXT(1, ""), 1 << 24);
    assert_refused(import(b, field(a, 7, field(a, 1, names))), "limit of 16777216 names");
}

static void nodes_count_wherever_they_are(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    weft_bytes many = repeated(a, TEXT(1, ""), 1 << 20), one = NODE("Neg", "x", "y", NOTHING);
    weft_bytes branch = NODE("If", "x", "y", graph_attribute(a, "then_branch", many));
    weft_bytes function = field(a, 25, repeated(a, TEXT(7, ""), 1 << 20));
    const char *words = "limit of 1048576 nodes";
    assert_refused(import(b, model_of(a, 1, JOIN(one, many), NOTHING)), words);
    assert_refused(import(b, model_of(a, 1, branch, NOTHING)), words);
    assert_refused(import(b, model_of(a, 1, one, function)), words);
}

/* y is what `body` makes of x after so many runs. The body goes from h to k. */
static weft_bytes loop(weft_arena *a, const char *x, const char *y, int64_t runs, weft_bytes body) {
    body = JOIN(body, port(a, 11, "i", 0), port(a, 11, "go", 0), port(a, 11, "h", 0),
                port(a, 12, "go", 0), port(a, 12, "k", 0));
    return JOIN(scalar(a, "runs", runs),
                NODE("Loop", "runs", y, TEXT(1, ""), TEXT(1, x), graph_attribute(a, "body", body)));
}

static weft_bytes nested_loops(weft_arena *a, int depth) {
    weft_bytes body = NODE("Neg", "h", "k", NOTHING);
    for (int i = 1; i < depth; i++)
        body = loop(a, "h", "k", 1, body);
    return model_of(a, 1, loop(a, "x", "y", 1, body), NOTHING);
}

/* Each function calls the next `calls` times, and the last sums `terms` copies of its input. */
static weft_bytes nested_calls(weft_arena *a, int depth, int calls, size_t terms) {
    weft_bytes functions = NOTHING;
    for (int i = 1; i <= depth; i++) {
        const char *next = i < depth ? weft_arena_printf(a, "F%d", i + 1) : "Sum";
        weft_bytes call = JOIN(TEXT(4, next), repeated(a, TEXT(1, "x"), i < depth ? 1 : terms));
        weft_bytes body =
            JOIN(FIELD(7, call, TEXT(2, "y")), repeated(a, field(a, 7, call), calls > 1));
        weft_bytes name = TEXT(1, weft_arena_printf(a, "F%d", i));
        functions = JOIN(functions, FIELD(25, name, TEXT(4, "x"), TEXT(5, "y"), body));
    }
    return model_of(a, 1, NODE("F1", "x", "y", NOTHING), functions);
}

static void nesting(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    assert_ok(import(b, nested_loops(a, 16)));
    assert_refused(import(b, nested_loops(a, 17)), "nested more than 16 deep");
    assert_ok(import(b, nested_calls(a, 32, 1, 1)));
    assert_refused(import(b, nested_calls(a, 33, 1, 1)), "nested more than 32 deep");
}

static void bulky_nodes_count_as_several(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    assert_refused(import(b, nested_calls(a, 10, 2, 8192)), "limit of 262144 nodes");
    weft_bytes letters = repeated(a, BYTES("n", 1), 1 << 16);
    weft_bytes named = NODE("Identity", "h", "k", field(a, 3, letters));
    weft_bytes wide = NODE("Sum", "h", "k", repeated(a, TEXT(1, "x"), 8191));
    assert_ok(import(
        b, model_of(a, 1, loop(a, "x", "y", 4096, NODE("Neg", "h", "k", NOTHING)), NOTHING)));
    assert_refused(import(b, model_of(a, 1, loop(a, "x", "y", 4096, named), NOTHING)),
                   "limit of 131072 nodes");
    assert_refused(import(b, model_of(a, 1, loop(a, "x", "y", 256, wide), NOTHING)),
                   "limit of 131072 nodes");
}

/* These two start near their limits, which take gigabytes to reach. */
static void tensors(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    weft_bytes body = NODE("Neg", "h", "k", NOTHING);
    assert_int_equal(b->values_left, 2097152);
    b->values_left = 300; /* a run makes its number, and k */
    assert_ok(import(b, model_of(a, 1, loop(a, "x", "y", 100, body), NOTHING)));
    assert_refused(import(b, model_of(a, 1, loop(a, "x", "y", 100, body), NOTHING)),
                   "limit of 2097152 tensors");
}

static void constants(void **state) {
    weft_builder *b = *state;
    weft_arena *a = b->graph->arena;
    weft_constant(b, WEFT_U8, WEFT_SHAPE((INT64_C(2) << 30) + 1), NULL);
    assert_refused(weft_builder_finish(b), "limit of 2 GiB");
    weft_bytes table = JOIN(scalar(a, "zero", 0), scalar(a, "one", 1), scalar(a, "end", 4096),
                            NODE("Range", "zero", "table", TEXT(1, "end"), TEXT(1, "one")));
    weft_bytes folds = JOIN(table, loop(a, "table", "y", 20, NODE("Neg", "h", "k", NOTHING)));
    b->bytes_left = 1 << 20; /* a run folds 32 KiB */
    assert_ok(import(b, model_of(a, 1, folds, NOTHING)));
    assert_refused(import(b, model_of(a, 1, folds, NOTHING)), "limit of 2 GiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        builder_test(axes),
        builder_test(the_size_of_a_file),
        builder_test(nodes_count_wherever_they_are),
        builder_test(nesting),
        builder_test(bulky_nodes_count_as_several),
        builder_test(tensors),
        builder_test(constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
