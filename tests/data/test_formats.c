/* Each format gives the same values, and each wrong or damaged file a refusal that says why. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/data/files.h"
#include "tests/support/results.h"

static const float six[] = {1, 2, 3, 4, 5, 6};

static void check_six(weft_arena *arena, const char *source) {
    const weft_array *array;
    assert_ok(find_x(arena, source, &array));
    assert_true(weft_shape_equal(&array->shape, &WEFT_SHAPE(2, 3)));
    float values[6];
    assert_ok(read_x(arena, source, (weft_column){.dtype = WEFT_F32}, values));
    assert_memory_equal(values, six, sizeof six);
}

static const char *const samples[] = {"x=x.npy",      "x=x.idx",  "x=idx.gz",      "stored.npz",
                                      "deflated.npz", "x=npy.gz", "x.safetensors", "x=x.pb"};

static void put_samples(void) {
    PUT_NPY("x.npy", "<f4", "(2, 3)", float, 1, 2, 3, 4, 5, 6);
    PUT_TEXT("x.idx", "\0\0\x0b\2\0\0\0\2\0\0\0\3\0\1\0\2\0\3\0\4\0\5\0\6");
    PUT_TEXT("x.safetensors", "\x37\0\0\0\0\0\0\0{\"x\":{\"dtype\":\"U8\",\"shape\":[2,3],"
                              "\"data_offsets\":[0,6]}}\1\2\3\4\5\6");
    PUT_TEXT("x.pb", "\x08\2\x08\3\x10\2\x42\1x\x4a\6\1\2\3\4\5\6");
    put_zip("stored.npz", "x.npy", false);
    put_zip("deflated.npz", "x.npy", true);
    put_gzip("idx.gz", "x.idx");
    put_gzip("npy.gz", "x.npy");
}

static void reads_every_format_and_variant(void **state) {
    put_samples();
    for (int i = 0; i < WEFT_COUNT_OF(samples); i++)
        check_six(*state, samples[i]);
    put_npy("a", 2, "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }",
            "\0\1\0\4\0\2\0\5\0\3\0\6", 12);
    check_six(*state, "x=a");
    put_npy("a", 3, "{'shape': (2L, 3L), 'fortran_order': False, 'descr': '<f4'}", six, sizeof six);
    check_six(*state, "x=a");
    PUT_NPY("a", "<f2", "(2, 3)", uint16_t, 0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600);
    check_six(*state, "x=a");
    PUT_NPY("a", "<V2", "(2, 3)", uint16_t, 0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0, 0x40c0);
    check_six(*state, "x=a");
    put_zip("lr=0.1 é.npz", "x.npy", false);
    check_six(*state, "lr=0.1 é.npz");
    check_six(*state, "x=lr=0.1 é.npz");
}

/* A writer of protobuf may pack a repeated field, or not, or do both. */
static void reads_onnx_tensors_however_they_are_packed(void **state) {
    PUT_TEXT("a", "\x0a\2\2\3\x10\7\x3a\4\1\2\3\4\x38\5\x38\6");
    check_six(*state, "x=a");
    PUT_TEXT("a", "\x08\2\x08\3\x10\1\x25\0\0\x80\x3f\x22\x14\0\0\0\x40\0\0\x40\x40"
                  "\0\0\x80\x40\0\0\xa0\x40\0\0\xc0\x40");
    check_six(*state, "x=a");
    int64_t scalar;
    PUT_TEXT("a", "\x10\3\x2a\x0a\xfe\xff\xff\xff\xff\xff\xff\xff\xff\1");
    assert_ok(read_x(*state, "x=a", (weft_column){.dtype = WEFT_I64}, &scalar));
    assert_true(scalar == -2);
}

static void check_refused(weft_arena *arena, const char *source, const char *words) {
    const weft_array *array;
    assert_refused(find_x(arena, source, &array), words);
}

static void names_what_a_wrong_file_is(void **state) {
    static const char *const cases[][2] = {
        {"", "a: is empty"},
        {"x,label\n1.5,0\n", "a: is text, such as a CSV"},
        {"version https://git-lfs.example/spec/v1\n", "git lfs pull"},
        {"\x80\x02\x8a\x0a", "PyTorch"},
        {"\x08\x08\x12\7pytorch", "is not an .npz"},
        {"\1\2\3", "is not an .npz"}};
    for (int i = 0; i < WEFT_COUNT_OF(cases); i++) {
        put_file("a", cases[i][0], strlen(cases[i][0]));
        check_refused(*state, "a", cases[i][1]);
    }
    assert_int_equal(mkdir("archive", 0700), 0);
    check_refused(*state, "archive", "'archive/*.npz'");
    put_file("a", (char[512]){'x', [257] = 'u', 's', 't', 'a', 'r'}, 512);
    check_refused(*state, "a", "is a tar archive");
    PUT_TEXT("archive/data.pkl", "\x80\x02");
    put_zip("a.pt", "archive/data.pkl", false);
    check_refused(*state, "a.pt", "a.pt: is a PyTorch file");
    check_refused(*state, "x=absent", "absent: No such file");
    PUT_NPY("y.npy", "|O", "(1,)", char, 0);
    check_refused(*state, "y.npy", "give it as NAME=y.npy");
    check_refused(*state, "x=y.npy", "pickle");
    put_zip("y.npz", "y.npy", false);
    check_refused(*state, "y.npz", "no array \"x\"; it holds \"y\"");
    PUT_TEXT("a", "\x10\x08\x32\1a");
    check_refused(*state, "x=a", "element type string");
    PUT_TEXT("a", "\x10\1\x6a\2\x0a\0");
    check_refused(*state, "x=a", "in another file");
    PUT_NPY("a", "<f4", "(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)", float, 0);
    check_refused(*state, "x=a", "13 axes; the limit is 12");
    PUT_NPY("a", "<c8", "(1,)", float, 0, 0);
    check_refused(*state, "x=a", "dtype '<c8'");
    PUT_NPY("a", "<f4", "(3,)", float, 0, 0);
    check_refused(*state, "x=a", "truncated: float32 [3] takes 12 bytes, but there are 8");
    PUT_NPY("a", "<f4", "(99999999999, 99999999999)", float, 0);
    check_refused(*state, "x=a", "past the limit");
}

/* A cut file is refused. A changed one may be read, but where it has a checksum, only rightly. */
static void survives_every_cut_and_changed_byte(void **state) {
    put_samples();
    for (int i = 0; i < WEFT_COUNT_OF(samples); i++) {
        const char *path = samples[i] + (samples[i][1] == '=' ? 2 : 0);
        weft_bytes whole = bytes_of(*state, path);
        for (size_t at = 0; at < whole.size; at++) {
            weft_arena arena = {0};
            put_file("damaged", whole.data, at);
            check_refused(&arena, "x=damaged", "damaged: ");
            for (int bit = 0; bit < 8; bit++) {
                uint8_t changed[512];
                memcpy(changed, whole.data, whole.size);
                changed[at] ^= (uint8_t)(1 << bit);
                put_file("damaged", changed, whole.size);
                float values[64];
                weft_status status =
                    read_x(&arena, "x=damaged", (weft_column){.dtype = WEFT_F32}, values);
                assert_int_not_equal(weft_status_code(status), WEFT_FAILED);
                if (!status && strchr(path, 'z'))
                    assert_memory_equal(values, six, sizeof six);
                weft_status_free(status);
            }
            weft_arena_release(&arena);
        }
    }
}

static void writes_results_in_every_dtype(void **state) {
    const char *const paths[] = {"out.npz", "out.safetensors"}, *names[] = {"/a \"é\"/", "x"};
    for (int i = 0; i < 2 * WEFT_BOOL; i++) {
        uint64_t values[6];
        weft_tensor arrays[] = {
            {.shape = WEFT_SHAPE(0)},
            {.data = values, .dtype = (weft_dtype)(i / 2), .shape = WEFT_SHAPE(2, 3)}};
        weft_convert(values, arrays[1].dtype, six, WEFT_F32, 6);
        assert_ok(write_results(paths[i % 2], names, arrays, 2));
        check_six(*state, paths[i % 2]);
    }
    weft_tensor empty[] = {{.shape = WEFT_SHAPE(0)}, {.shape = WEFT_SHAPE(0)}};
    assert_refused(write_results(paths[0], (const char *[]){"x", "x"}, empty, 2), "two");
    assert_ok(weft_results_check_path(paths[0]));
    check_six(*state, paths[0]);
    assert_ok(weft_results_check_path("new.npz"));
    assert_int_equal(access("new.npz", F_OK), -1);
    assert_refused(weft_results_check_path("out.csv"), "must end in .npz or .safetensors");
    assert_refused(weft_results_check_path("absent/out.npz"), "No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_format_and_variant),
        cmocka_unit_test(reads_onnx_tensors_however_they_are_packed),
        cmocka_unit_test(names_what_a_wrong_file_is),
        cmocka_unit_test(survives_every_cut_and_changed_byte),
        cmocka_unit_test(writes_results_in_every_dtype),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
