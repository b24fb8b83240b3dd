/* Reading and saving ONNX files. They are written here byte by byte, from the format's field
 * numbers, so that weft's schema is tested too. */
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"
#include "devices/cpu/cpu.h"
#include "onnx/file/file.h"
#include "onnx/import/import.h"
#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "proto/onnx.pb-c.h"
#include "tests/support/wire.h"

/* Each test runs in a temporary folder of its own. */
typedef struct fixture {
    weft_arena arena;
    char folder[32];
} fixture;

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f)
        return -1;
    *f = (fixture){.folder = "/tmp/weft-onnx-XXXXXX"};
    return mkdtemp(f->folder) ? chdir(f->folder) : -1;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int tear_down(void **state) {
    fixture *f = *state;
    weft_arena_release(&f->arena);
    int failed = nftw(f->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(f);
    return failed;
}

#define ENTRY(number, key, value) FIELD(number, TEXT(1, key), TEXT(2, value))

enum {
    FLOAT = 1,
    INT8 = 3,
    STRING = 8,
    BOOL = 9,
    FLOAT16 = 10,
    WIDTH = 300 /* float32s enough for a data file */
};

static weft_bytes vector(weft_arena *a, const char *name, int type, int64_t size, weft_bytes data) {
    return FIELD(5, INT(1, size), INT(2, type), TEXT(8, name), data);
}

static weft_bytes external(weft_arena *a, const char *location, const char *offset) {
    return JOIN(ENTRY(13, "location", location), ENTRY(13, "offset", offset), INT(14, 1));
}

/* A float32 input or output of shape [batch, WIDTH]. */
static weft_bytes port(weft_arena *a, uint64_t number, const char *name) {
    weft_bytes batch = FIELD(1, TEXT(2, "batch")), width = FIELD(1, INT(1, WIDTH));
    weft_bytes shape = FIELD(2, batch, width);
    weft_bytes type = FIELD(1, INT(1, FLOAT), shape);
    type = FIELD(2, type);
    return FIELD(number, TEXT(1, name), type);
}

/* A model from x to y. */
static weft_bytes model_of(weft_arena *a, weft_bytes graph) {
    weft_bytes whole = FIELD(7, graph, port(a, 11, "x"), port(a, 12, "y"));
    weft_bytes opset = FIELD(8, INT(2, 17));
    return JOIN(INT(1, 8), TEXT(2, "maker"), TEXT(3, "1.0"), TEXT(6, "a note"), whole, opset);
}

/* y = x + w, and whatever `rest` adds to the graph. */
static weft_bytes adder(weft_arena *a, weft_bytes rest) {
    weft_bytes node = FIELD(1, TEXT(1, "x"), TEXT(1, "w"), TEXT(2, "y"), TEXT(4, "Add"));
    return model_of(a, JOIN(node, rest));
}

/* y = Dropout(BatchNormalization(x) + a constant) in training mode. Every tensor is in "in.data".
 */
static weft_bytes trainee(weft_arena *a) {
    weft_bytes data = external(a, "in.data", "0");
    weft_bytes value = vector(a, "", FLOAT, WIDTH, data);
    value = FIELD(5, TEXT(1, "value"), INT(20, 4), value);
    weft_bytes mode = FIELD(5, TEXT(1, "training_mode"), INT(20, 2), INT(3, 1));
    weft_bytes parts[] = {
        FIELD(1, TEXT(2, "c"), TEXT(4, "Constant"), value),
        FIELD(1, TEXT(1, "x"), TEXT(1, "w"), TEXT(1, "b"), TEXT(1, "m"), TEXT(1, "v"), TEXT(2, "n"),
              TEXT(2, "new_m"), TEXT(2, "new_v"), TEXT(4, "BatchNormalization"), mode),
        FIELD(1, TEXT(1, "n"), TEXT(1, "c"), TEXT(2, "s"), TEXT(4, "Add"), TEXT(6, "node note")),
        FIELD(1, TEXT(1, "s"), TEXT(1, ""), TEXT(1, "on"), TEXT(2, "y"), TEXT(4, "Dropout")),
        vector(a, "w", FLOAT, WIDTH, data),
        vector(a, "b", FLOAT, WIDTH, data),
        vector(a, "m", FLOAT, WIDTH, data),
        vector(a, "v", FLOAT, WIDTH, data),
        vector(a, "on", BOOL, 1, INT(5, 1)),
    };
    return model_of(a, join(a, parts, WEFT_COUNT_OF(parts)));
}

static void put(const char *path, weft_bytes bytes) {
    FILE *stream = fopen(path, "wb");
    if (!stream || fwrite(bytes.data, 1, bytes.size, stream) != bytes.size || fclose(stream))
        give_up("cannot write %s", path);
}

static weft_status try_reading(weft_arena *a, weft_bytes bytes) {
    weft_onnx_file *file;
    put("in.onnx", bytes);
    WEFT_TRY(weft_onnx_read(a, "in.onnx", &file));
    return weft_intent_decide(a, weft_onnx_file_model(file));
}

static weft_onnx_file *load(weft_arena *a, const char *path) {
    weft_onnx_file *file;
    assert_ok(weft_onnx_read(a, path, &file));
    assert_ok(weft_intent_decide(a, weft_onnx_file_model(file)));
    return file;
}

static weft_onnx_file *load_trainee(weft_arena *a) {
    const float weights[WIDTH] = {7};
    put("in.data", BYTES(weights, sizeof weights));
    put("in.onnx", trainee(a));
    return load(a, "in.onnx");
}

static void tensors_read_alike_in_every_form(void **state) {
    weft_arena *a = *state;
    const float pair[] = {1.5F, -2};
    put("in.data", JOIN(BYTES("abc", 3), BYTES(pair, 8)));
    weft_bytes folded = ENTRY(4, "pkg.onnxscript.optimizer.folded_from", "['fc.weight']");
    weft_bytes parts[] = {
        vector(a, "w", FLOAT, 2, FIELD(9, BYTES(pair, 8))),
        vector(a, "typed", FLOAT, 2, FIELD(4, BYTES(pair, 8))),
        vector(a, "outside", FLOAT, 2, external(a, "in.data", "3")),
        vector(a, "half", FLOAT16, 1, INT(5, 0xc000)),
        vector(a, "byte", INT8, 1, INT(5, -3)),
        port(a, 11, "w"),
        FIELD(13, TEXT(1, "w"), folded),
        ENTRY(16, "pkg.torch.export.ExportedProgram.graph_signature",
              "p: PARAMETER target='fc.weight'"),
    };
    put("in.onnx", adder(a, join(a, parts, WEFT_COUNT_OF(parts))));
    const weft_onnx_model *model = weft_onnx_file_model(load(a, "in.onnx"));
    const weft_onnx_initializer *tensors = model->initializers;
    for (int i = 0; i < 3; i++)
        assert_memory_equal(tensors[i].data, pair, sizeof pair);
    assert_true(tensors[2].source.kind == WEFT_FROM_FILE && tensors[2].source.offset == 3);
    assert_memory_equal(tensors[3].data, "\x00\xc0", 2);
    assert_memory_equal(tensors[4].data, "\xfd", 1);
    assert_true(tensors[0].use == WEFT_ONNX_PARAMETER && tensors[1].use == WEFT_ONNX_CONSTANT);
    assert_string_equal(tensors[0].original_name, "fc.weight");
    assert_string_equal(model->producer, "maker 1.0");
    assert_true(model->opset == 17 && model->input_count == 1);
    assert_string_equal(WEFT_SHAPE_TEXT(&model->inputs->shape), "[?, 300]");
    assert_string_equal(model->inputs->axis_names[0], "batch");
}

static void large_weights_stay_in_the_model_file(void **state) {
    weft_arena *a = *state;
    const size_t size = 1 << 20;
    uint8_t *numbers = weft_arena_alloc(a, 1, size + 1);
    for (size_t i = 0; i <= size; i++)
        numbers[i] = (uint8_t)(i % 251);
    weft_bytes large = FIELD(9, BYTES(numbers, size)), small = FIELD(9, BYTES("ab", 2));
    weft_bytes first = JOIN(vector(a, "small", INT8, 2, JOIN(large, small)),
                            vector(a, "w", INT8, (int64_t)size, JOIN(large, TEXT(12, "a note"))));
    /* A field may come twice: the later number counts, and graphs are merged. */
    weft_bytes second = vector(a, "other", INT8, (int64_t)size, FIELD(9, BYTES(numbers + 1, size)));
    put("in.onnx", JOIN(adder(a, first), FIELD(7, second)));
    const weft_onnx_initializer *tensors = weft_onnx_file_model(load(a, "in.onnx"))->initializers;
    assert_true(!tensors[0].mapped && tensors[1].mapped && tensors[2].mapped);
    assert_memory_equal(tensors[0].data, "ab", 2);
    assert_memory_equal(tensors[1].data, numbers, size);
    assert_memory_equal(tensors[2].data, numbers + 1, size);

    weft_bytes whole = adder(a, first);
    assert_refused(try_reading(a, BYTES(whole.data, whole.size - size / 2)), "truncated");
    assert_refused(try_reading(a, adder(a, vector(a, "w", INT8, 5, large))), "holds 1048576 bytes");
}

static void bad_files_are_refused(void **state) {
    weft_arena *a = *state;
    weft_bytes w = vector(a, "w", INT8, 1, INT(5, 0));
    const struct {
        weft_bytes file;
        const char *words;
    } cases[] = {
        {BYTES("", 0), "in.onnx: is empty"},
        {BYTES("PK\x03\x04....", 8), "zip archive"},
        {BYTES("version https://git-lfs.example", 31), "Git LFS pointer"},
        {BYTES("label,pixel\n", 12), "is not an ONNX model"},
        {adder(a, BYTES("", 0)), "Add node y: reads \"w\", which no input"},
        {adder(a, JOIN(w, w)), "\"w\" is defined twice"},
        {model_of(a, w), "nothing defines the output \"y\""},
        {adder(a, vector(a, "w", FLOAT, 2, TEXT(9, "1234"))), "4 bytes, but float32 [2] takes 8"},
        {adder(a, vector(a, "w", INT8, 2, INT(5, 0))), "holds 1 numbers"},
        {adder(a, vector(a, "w", INT8, -1, INT(5, 0))), "initializer \"w\""},
        {adder(a, vector(a, "w", FLOAT, INT64_MAX, INT(5, 0))), "initializer \"w\""},
        {adder(a, vector(a, "w", BOOL, 1, TEXT(9, "2"))), "is bool"},
        {adder(a, vector(a, "w", STRING, 1, TEXT(6, "a"))), "element type string"},
    };
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++)
        assert_refused(try_reading(a, cases[i].file), cases[i].words);
}

static void data_files_must_be_whole_and_beside_the_model(void **state) {
    fixture *f = *state;
    weft_arena *a = &f->arena;
    put("outside", BYTES("12345678", 8));
    assert_int_equal(mkdir("model", 0700) || chdir("model") || symlink("../outside", "link"), 0);
    put("short", BYTES("1234", 4));
    const char *const cases[][3] = {
        {"../outside", "0", "inside the model's folder"},
        {weft_arena_printf(a, "%s/outside", f->folder), "0", "inside the model's folder"},
        {"link", "0", "inside the model's folder"},
        {"missing", "0", "must be kept with the model"},
        {"short", "1", "truncated"},
        {"short", "99999999999999999999999", "truncated"},
        {"short", "-1", "not a number of bytes"},
    };
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        weft_bytes w = vector(a, "w", FLOAT, 1, external(a, cases[i][0], cases[i][1]));
        assert_refused(try_reading(a, adder(a, w)), cases[i][2]);
    }
}

static weft_status lower(weft_arena *a, const weft_onnx_model *model) {
    WEFT_TRY(weft_onnx_check_support(model));
    weft_graph graph = {.arena = a};
    weft_builder b;
    weft_builder_start(&b, &graph, weft_cpu_evaluate);
    weft_value *x = weft_input(&b, "x", WEFT_F32, WEFT_SHAPE(2, WIDTH));
    weft_onnx_import import = {model, (weft_value *[]){x, x}, .training = true,
                               .random_key = weft_scalar(&b, WEFT_U64, 0)};
    weft_onnx_lower(&b, &import);
    return weft_builder_finish(&b);
}

static void damage_is_refused_or_harmless(void **state) {
    weft_arena *a = *state;
    assert_ok(lower(a, weft_onnx_file_model(load_trainee(a))));
    weft_bytes whole = trainee(a);
    for (size_t at = 0; at < whole.size; at++) {
        weft_arena scratch = {0};
        assert_refused(try_reading(&scratch, BYTES(whole.data, at)), "in.onnx: ");
        for (int bit = 0; bit < 8; bit++) {
            weft_onnx_file *file;
            uint8_t flipped = (uint8_t)(whole.data[at] ^ 1 << bit);
            put("in.onnx", JOIN(BYTES(whole.data, at), BYTES(&flipped, 1),
                                BYTES(whole.data + at + 1, whole.size - at - 1)));
            weft_status status = weft_onnx_read(&scratch, "in.onnx", &file);
            status = status ? status : lower(&scratch, weft_onnx_file_model(file));
            assert_int_not_equal(weft_status_code(status), WEFT_FAILED);
            weft_status_free(status);
        }
        weft_arena_release(&scratch);
    }
}

static void deep_nesting_does_not_overflow_the_stack(void **state) {
    weft_arena *a = *state;
    /* The headers of graph.node, node.attribute and attribute.g, from the inside out. */
    enum {
        HEADERS = 3 * 20000
    };
    weft_bytes *headers = weft_arena_alloc(a, HEADERS, sizeof *headers);
    size_t size = 0;
    for (int i = HEADERS - 1; i >= 0; i--) {
        headers[i] = JOIN(BYTES(&"\x32\x0a\x2a"[i % 3], 1), varint(a, size));
        size += headers[i].size;
    }
    weft_bytes branch = FIELD(5, TEXT(1, "then_branch"), INT(20, 5), join(a, headers, HEADERS));
    weft_bytes model = model_of(a, FIELD(1, TEXT(1, "x"), TEXT(2, "y"), TEXT(4, "If"), branch));
    assert_refused(try_reading(a, model), "nested more than 16 deep");
}

/* Gives every element the byte at `context`, or fails if there is none. */
static weft_status fill(void *context, const weft_onnx_initializer *initializer,
                        const weft_chunk *chunk) {
    (void)initializer;
    if (!context)
        return weft_fail("no weights");
    memset(chunk->data, *(char *)context, weft_chunk_bytes(chunk));
    return NULL;
}

/* As another runtime sees the file. weft's reader gives the nodes their training form again. */
static void assert_in_evaluation_mode(weft_arena *a, const char *path) {
    weft_bytes bytes;
    assert_ok(weft_file_map(a, path, &bytes));
    Weft__Onnxpb__Model *model = weft__onnxpb__model__unpack(NULL, bytes.size, bytes.data);
    Weft__Onnxpb__Node **nodes = model->graph->nodes;
    assert_true(nodes[1]->n_outputs == 1 && nodes[3]->n_inputs == 2);
    assert_int_equal(nodes[1]->attributes[0]->integer, 0);
    weft__onnxpb__model__free_unpacked(model, NULL);
}

static void assert_saved(weft_arena *a, char byte, const char *data_file) {
    const weft_onnx_model *saved = weft_onnx_file_model(load(a, "out.onnx"));
    const float seven = 7;
    assert_int_equal(((const char *)saved->initializers[0].data)[4 * WIDTH - 1], byte);
    assert_memory_equal(saved->initializers[1].data, &seven, sizeof seven); /* frozen */
    assert_int_equal(*(const char *)saved->initializers[3].data, byte);
    assert_memory_equal(saved->nodes[0].attributes->data, &seven, sizeof seven);
    assert_true(saved->nodes[1].output_count > 1 && saved->nodes[3].input_count == 3);
    assert_int_equal(*(const int64_t *)saved->nodes[1].attributes->data, 1);
    assert_in_evaluation_mode(a, "out.onnx");
    glob_t beside = {0};
    (void)glob("out.onnx?*", 0, NULL, &beside);
    assert_int_equal(beside.gl_pathc, data_file != NULL);
    if (data_file)
        assert_string_equal(beside.gl_pathv[0], data_file);
    globfree(&beside);
}

static void saving_replaces_the_model_and_its_data(void **state) {
    weft_arena *a = *state;
    weft_onnx_file *file = load_trainee(a);
    weft_strings frozen = {(const char *[]){"b"}, 1};
    assert_ok(weft_intent_choose_parameters(weft_onnx_file_model(file), frozen, (weft_strings){0}));
    assert_int_equal(unlink("in.data"), 0); /* the saved model must not need it */
    assert_ok(weft_onnx_save(file, "out.onnx", 0, fill, "a"));
    assert_saved(a, 'a', "out.onnx.1.data");
    assert_error(weft_onnx_save(file, "out.onnx", 0, fill, NULL), WEFT_FAILED, "no weights");
    assert_saved(a, 'a', "out.onnx.1.data");
    assert_ok(weft_onnx_save(file, "out.onnx", 0, fill, "b"));
    assert_saved(a, 'b', "out.onnx.2.data");
    assert_ok(weft_onnx_save(file, "out.onnx", SIZE_MAX, fill, "c"));
    assert_saved(a, 'c', NULL);

    weft_bytes saved;
    assert_ok(weft_file_map(a, "out.onnx", &saved));
    assert_non_null(memmem(saved.data, saved.size, "a note", 6));
    assert_non_null(memmem(saved.data, saved.size, "node note", 9));
    assert_int_equal(*(const int64_t *)weft_onnx_file_model(file)->nodes[1].attributes->data, 1);
}

static void saving_spares_the_files_that_were_read(void **state) {
    weft_arena *a = *state;
    weft_onnx_file *file = load_trainee(a);
    assert_refused(weft_onnx_save(file, "./in.onnx", 0, fill, "a"), "would overwrite");
    assert_refused(weft_onnx_save(file, "in.data", 0, fill, "a"), "would overwrite");
    assert_ok(weft_onnx_save(file, "out.onnx", 0, fill, "a"));
    assert_int_equal(rename("out.onnx", "kept.onnx"), 0);
    assert_ok(weft_onnx_save(load(a, "kept.onnx"), "out.onnx", 0, fill, "b"));
    assert_int_equal(access("out.onnx.1.data", R_OK), 0);
}

static void a_data_file_that_was_written_over_is_not_saved_from(void **state) {
    weft_arena *a = *state;
    weft_onnx_file *file = load_trainee(a);
    weft_strings frozen = {(const char *[]){"b"}, 1};
    assert_ok(weft_intent_choose_parameters(weft_onnx_file_model(file), frozen, (weft_strings){0}));
    const float others[WIDTH + 1] = {8};
    put("in.data", BYTES(others, sizeof others));
    assert_ok(weft_onnx_save(file, "out.onnx", 0, fill, "a"));
    assert_saved(a, 'a', "out.onnx.1.data"); /* with "b" as it was read */
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(tensors_read_alike_in_every_form),
        TEST(large_weights_stay_in_the_model_file),
        TEST(bad_files_are_refused),
        TEST(data_files_must_be_whole_and_beside_the_model),
        TEST(damage_is_refused_or_harmless),
        TEST(deep_nesting_does_not_overflow_the_stack),
        TEST(saving_replaces_the_model_and_its_data),
        TEST(a_data_file_that_was_written_over_is_not_saved_from),
        TEST(saving_spares_the_files_that_were_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
