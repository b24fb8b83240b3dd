/* Renames, folders, token files, and the commands that refusals print. */
#include <stdio.h>
#include <sys/stat.h>

#include "tests/data/files.h"

#define STRINGS(...)                                                                               \
    { (const char *[]){__VA_ARGS__}, (int)(sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)) }
#define OPTIONS(...) (&(weft_data_options){__VA_ARGS__})
#define HOLDS(dataset, name, ...)                                                                  \
    holds(dataset, name, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static weft_dataset *open_data(void **state, const weft_data_options *options) {
    weft_dataset *dataset;
    assert_ok(weft_dataset_open(*state, options, &dataset));
    return dataset;
}

static const weft_array *holds(weft_dataset *dataset, const char *name, const int64_t *expected,
                               size_t size) {
    weft_column column = {.dtype = WEFT_I64};
    int64_t values[16];
    assert_ok(weft_dataset_find(dataset, name, &column.array));
    assert_int_equal(weft_bytes_of(WEFT_I64, &column.array->shape), size);
    assert_ok(weft_column_read(&column, 0, column.array->shape.dims[0], values));
    assert_memory_equal(values, expected, size);
    return column.array;
}

static weft_status use(void **state, const weft_data_options *options, const char *name) {
    weft_dataset *dataset;
    const weft_array *array;
    WEFT_TRY(weft_dataset_open(*state, options, &dataset));
    WEFT_TRY(weft_dataset_check_options(dataset, NULL));
    return weft_dataset_find(dataset, name, &array);
}

static void check_refused(void **state, const weft_data_options *options, const char *words) {
    assert_refused(use(state, options, "label"), words);
}

static uint64_t fingerprint_of(void **state, const weft_data_options *options) {
    const weft_data_file *files;
    int count;
    assert_ok(weft_dataset_files(open_data(state, options), &files, &count));
    return files[count - 1].fingerprint;
}

static void renames_arrays(void **state) {
    assert_int_equal(mkdir("plain", 0700), 0);
    PUT_NPY("plain/a.npy", "<i4", "(2,)", int32_t, 1, 2);
    PUT_NPY("plain/a.offsets.npy", "<i4", "(2,)", int32_t, 0, 2);
    PUT_NPY("plain/b.npy", "<i4", "(1,)", int32_t, 3);
    PUT_TEXT("plain/._b.npy", "what macOS leaves");
    weft_strings plain = STRINGS("plain"), swap = STRINGS("a=b", "b=a");
    weft_dataset *swapped = open_data(state, OPTIONS(plain, .renames = swap));
    HOLDS(swapped, "a", 3);
    HOLDS(swapped, "b", 1, 2);
    HOLDS(swapped, "b.offsets", 0, 2);
    assert_false(weft_dataset_has(swapped, "a.offsets"));
    HOLDS(open_data(state, OPTIONS(.sources = STRINGS("x=plain:a"))), "x.offsets", 0, 2);

    uint64_t of_swap = fingerprint_of(state, OPTIONS(plain, .renames = swap));
    assert_int_not_equal(of_swap, fingerprint_of(state, OPTIONS(.sources = plain)));
    assert_int_equal(of_swap,
                     fingerprint_of(state, OPTIONS(plain, .renames = STRINGS("b=a", "a=b"))));

    check_refused(state, OPTIONS(plain, .renames = STRINGS("a=b")), "name \"b\" to both \"a\"");
    check_refused(state, OPTIONS(plain, .renames = STRINGS("a=x", "b=x")), "name \"x\" to both");
    check_refused(state, OPTIONS(plain, .renames = STRINGS("a=x", "a=y")), "gives \"a\" twice");
    check_refused(state, OPTIONS(plain, .renames = STRINGS("c=x")), "has no array \"c\"; it holds");
    check_refused(state, OPTIONS(plain, .renames = STRINGS("a=")), "expected FROM=TO");

    weft_strings each = STRINGS("b=x", "c=x");
    assert_ok(weft_dataset_check_options(
        open_data(state, OPTIONS(plain, .renames = each)),
        open_data(state, OPTIONS(STRINGS("c=plain/b.npy"), .renames = each))));
}

/* TensorFlow's inputs have such names. */
static void takes_names_with_colons(void **state) {
    assert_int_equal(mkdir("images", 0700), 0);
    PUT_NPY("images/a.npy", "<i4", "(1,)", int32_t, 7);
    HOLDS(open_data(state, OPTIONS(.sources = STRINGS("images:0=images/a.npy"))), "images:0", 7);
    HOLDS(open_data(state, OPTIONS(.sources = STRINGS("images:0=images:a"))), "images:0", 7);
}

static void put_prepared(const char *folder, int label, const char *record) {
    char path[64];
    assert_int_equal(mkdir(folder, 0700), 0);
    (void)snprintf(path, sizeof path, "%s/label.npy", folder);
    PUT_NPY(path, "<i4", "(1,)", int32_t, label);
    (void)snprintf(path, sizeof path, "%s/stale.npy", folder);
    PUT_NPY(path, "<i4", "(1,)", int32_t, label);
    (void)snprintf(path, sizeof path, "%s/prepared.json", folder);
    put_file(path, record, strlen(record));
}

#define RECORD(label) "{\"version\": 1, \"rows\": 1, \"arrays\": {\"label\": {" label "}}}"
#define TWO_COLUMNS "\"columns\": [\"age\", \"hue\"], \"column_classes\": "

static void reads_prepared_folders(void **state) {
    put_prepared("my pets", 0, RECORD("\"classes\": [\"cat\", \"dog\"], \"columns\": [\"kind\"]"));
    put_prepared("alike", 1, RECORD("\"classes\": [\"cat\", \"dog\"]"));
    put_prepared("dogs", 0, RECORD("\"classes\": [\"dog\"]"));
    put_prepared("ages", 0, RECORD("\"columns\": [\"age\"]"));
    put_prepared("newer", 0, "{\"version\": 2}");
    put_prepared("broken", 0, "{\"version\": 1");
    weft_dataset *pets = open_data(state, OPTIONS(.sources = STRINGS("my pets", "alike/")));
    HOLDS(pets, "label", 0, 1);
    assert_false(weft_dataset_has(pets, "stale"));
    check_refused(state, OPTIONS(.sources = STRINGS("my pets", "dogs")),
                  "dogs: class 0 of \"label\" is \"dog\", but \"cat\" in my pets; prepare both "
                  "alike, with: weft prepare SOURCE --like 'my pets' --out DIR");
    weft_dataset *ages = open_data(state, OPTIONS(.sources = STRINGS("ages")));
    HOLDS(ages, "label", 0);
    assert_refused(weft_dataset_check_alike(pets, ages), "column 0 of \"label\" is \"age\"");
    put_prepared("numbers", 0, RECORD("\"columns\": [\"kind\"]"));
    check_refused(state, OPTIONS(.sources = STRINGS("my pets", "numbers")),
                  "is absent, but \"cat\"");
    put_prepared("red", 0, RECORD(TWO_COLUMNS "{\"hue\": [\"red\"]}"));
    put_prepared("blue", 0, RECORD(TWO_COLUMNS "{\"hue\": [\"blue\", \"red\"]}"));
    assert_ok(use(state, OPTIONS(.sources = STRINGS("blue", "blue")), "label"));
    check_refused(state, OPTIONS(.sources = STRINGS("blue", "red")),
                  "red: in the column \"hue\", class 0 of \"label\" is \"red\", but \"blue\"");
    check_refused(state, OPTIONS(.sources = STRINGS("newer")), "has version 2");
    check_refused(state, OPTIONS(.sources = STRINGS("broken")), "prepared.json: cannot be read");
}

static void prints_the_command_that_prepares(void **state) {
    PUT_TEXT("it's.csv", "a,b\n1,2\n");
    put_gzip("-t.tsv.gz", "it's.csv");
    PUT_TEXT("t", "PAR1\1");
    PUT_TEXT("book.txt", "It was a dark night");
    assert_false(mkdir("pets", 0700) || mkdir("pets/cat", 0700));
    PUT_TEXT("pets/cat/1.PNG", "\x89PNG");
    assert_int_equal(mkdir("parts", 0700), 0);
    PUT_TEXT("parts/1.csv", "a\n1\n");
    PUT_TEXT("parts/2.csv", "a\n2\n");
    check_refused(state, OPTIONS(.sources = STRINGS("parts/2.csv", "book.txt", "parts/1.csv")),
                  ": weft prepare parts/2.csv parts/1.csv --array");
    static const char *const cases[][2] = {
        {"parts/*.csv", ": weft prepare 'parts/*.csv' --array"},
        {"parts", ": weft prepare FILES --array"},
        {"it's.csv",
         ": weft prepare 'it'\\''s.csv' --array 'my x'='COLUMNS' --array label=COLUMN --out DIR"},
        {"-t.tsv.gz", ": weft prepare ./-t.tsv.gz --array"},
        {"t", ": weft prepare t --array"},
        {"book.txt", ": weft prepare book.txt --tokenizer NAME --out DIR"},
        {"pets", ": weft prepare pets --array 'my x'=image --array label=class --out DIR"}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++)
        check_refused(state, OPTIONS({cases[i], 1}, .inputs = STRINGS("my x")), cases[i][1]);
}

static void check_windows(void **state, const char *source, const char *type) {
    weft_dataset *dataset =
        open_data(state, OPTIONS({&source, 1}, .window = 2, .token_type = type));
    assert_int_equal(HOLDS(dataset, "input_ids", 8, 2, 50000, 4)->shape.dims[1], 2);
    HOLDS(dataset, "label", 2, 50000, 4, 5);
}

static void cuts_tokens_into_windows(void **state) {
    const uint16_t tokens[] = {8, 2, 50000, 4, 5, 6}; /* which start as an ONNX tensor does */
    put_file("nano.bin", tokens, sizeof tokens);
    check_windows(state, "nano.bin", "uint16");
    PUT_NPY("ids.npy", "<i4", "(5,)", int32_t, 8, 2, 50000, 4, 5);
    check_windows(state, "ids.npy", NULL);
    uint32_t llmc[256 + 5] = {20240801, 7, 5, [256] = 8, 2, 50000, 4, 5};
    put_file("llmc.bin", llmc, sizeof llmc);
    check_windows(state, "llmc.bin", NULL);
    put_file("mega.bin", tokens, sizeof tokens);
    PUT_TEXT("mega.idx", "MMIDIDX\0\0\1\0\0\0\0\0\0\0\x08\2\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                         "\4\0\0\0\2\0\0\0\0\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0");
    check_windows(state, "mega.bin", NULL);

    weft_strings mega = STRINGS("mega.bin"), nano = STRINGS("nano.bin"), ids = STRINGS("ids.npy");
    weft_dataset *shards =
        open_data(state, OPTIONS(STRINGS("x=mega.bin", "x=llmc.bin"), .window = 3));
    HOLDS(shards, "x", 8, 2, 50000, 8, 2, 50000);
    HOLDS(shards, "label", 2, 50000, 4, 2, 50000, 4);
    uint64_t first = fingerprint_of(state, OPTIONS(nano, .window = 2, .token_type = "uint16"));
    assert_int_not_equal(first,
                         fingerprint_of(state, OPTIONS(nano, .window = 1, .token_type = "uint16")));
    assert_int_not_equal(first,
                         fingerprint_of(state, OPTIONS(nano, .window = 2, .token_type = "int16")));

    check_refused(state, OPTIONS(nano, .window = 2), "as in --tokens uint16 --window 1024");
    check_refused(state, OPTIONS(nano, .token_type = "uint16"), "--tokens needs --window");
    check_refused(state, OPTIONS(nano, .window = 2, .token_type = "u2"), "expected uint8, uint16");
    check_refused(state, OPTIONS(nano, .window = 1, .token_type = "int64"), "no whole number");
    check_refused(state, OPTIONS(.sources = STRINGS("input_ids=ids.npy")), "with --window 1024");
    check_refused(state, OPTIONS(.sources = mega), "as in --window 1024");
    check_refused(state, OPTIONS(mega, .window = 6), "has 6 tokens, but a window of 6");
    check_refused(state, OPTIONS(mega, .window = 2, .token_type = "uint32"), "tokens are uint16");
    check_refused(state, OPTIONS(ids, .window = 2, .token_type = "uint16"), "states its own type");
    check_refused(state, OPTIONS(STRINGS("ids.npy", "label=ids.npy"), .window = 2), "makes the");
    put_file("mega.bin", tokens, sizeof tokens - 2);
    check_refused(state, OPTIONS(mega, .window = 2),
                  "10 bytes of tokens, but mega.idx promises 12");
    uint32_t wide[100] = {70000, 300};
    put_file("nano.bin", wide, sizeof wide);
    check_refused(state, OPTIONS(nano, .window = 2, .token_type = "uint16"), "--tokens uint32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renames_arrays),
        cmocka_unit_test(takes_names_with_colons),
        cmocka_unit_test(reads_prepared_folders),
        cmocka_unit_test(prints_the_command_that_prepares),
        cmocka_unit_test(cuts_tokens_into_windows),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
