/* NumPy's .npy: a magic, a version, a length, a Python dictionary of that length, the values. */
#include <stdio.h>
#include <string.h>

#include "data/format.h"

#define MAGIC "\x93NUMPY"

enum {
    VERSION_AT = 6,
    LENGTH_AT = 8,
    ALIGNMENT = 64
};

/* NumPy has no bfloat16. The ml_dtypes package, which JAX and ONNX use, saves it as "<V2". */
static const char *const type_codes[WEFT_DTYPE_COUNT] = {
    [WEFT_F32] = "f4", [WEFT_F64] = "f8", [WEFT_F16] = "f2",  [WEFT_BF16] = "V2", [WEFT_I8] = "i1",
    [WEFT_I16] = "i2", [WEFT_I32] = "i4", [WEFT_I64] = "i8",  [WEFT_U8] = "u1",   [WEFT_U16] = "u2",
    [WEFT_U32] = "u4", [WEFT_U64] = "u8", [WEFT_BOOL] = "b1",
};

static bool recognises(weft_bytes start) {
    return weft_bytes_start_with(start, MAGIC);
}

static weft_status corrupt(const char *key) {
    return weft_refuse("has a corrupt .npy header, with no readable '%s'; save it again", key);
}

/* The text from a key's value on. Empty if the key is absent. */
static const char *value_of(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    if (!at)
        return "";
    at += strlen(key);
    at += strspn(at, "'\"");
    return at + strspn(at, ": ");
}

static weft_status read_dtype(const char *value, weft_array_part *part) {
    if (*value == '[')
        return weft_refuse("is a structured array; save each field as an array of its own");
    char order[2], code[16];
    if (sscanf(value, "%*1['\"]%1[<>|=]%15[^'\"]", order, code) != 2)
        return corrupt("descr");
    for (weft_dtype dtype = 0; dtype < WEFT_DTYPE_COUNT; dtype++)
        if (!strcmp(code, type_codes[dtype]) && (dtype != WEFT_BF16 || *order == '<')) {
            part->dtype = dtype;
            part->big_endian = *order == '>';
            return NULL;
        }
    if (*code == 'O')
        return weft_refuse("holds Python objects, as a pickle, which weft does not load; make it "
                           "rectangular and numeric, as with numpy.stack or astype('float32'), "
                           "and save a dict with numpy.savez(FILE, **arrays)");
    if (*code == 'U' || *code == 'S')
        return weft_refuse("holds strings; turn them into numbers, as with numpy.unique(..., "
                           "return_inverse=True)");
    return weft_refuse("has the dtype '%s%s', expected floats of up to 64 bits, integers or bools; "
                       "convert it with astype",
                       order, code);
}

static weft_status read_shape(weft_arena *arena, const char *value, weft_shape *shape) {
    const char *end = strchr(value, ')');
    if (*value != '(' || !end)
        return corrupt("shape");
    char *tuple = weft_arena_printf(arena, "%.*s", (int)(end - value + 1), value);
    WEFT_TRY_POINTER(tuple);
    for (char *suffix = tuple; (suffix = strchr(suffix, 'L'));)
        *suffix = ' '; /* Python 2 wrote (60000L, 784L) */
    return weft_shape_parse(tuple, WEFT_ANY_RANK, false, shape);
}

static weft_status read_dictionary(weft_arena *arena, const char *text, weft_array_part *part) {
    WEFT_TRY(read_dtype(value_of(text, "descr"), part));
    const char *fortran = value_of(text, "fortran_order");
    part->fortran_order = !strncmp(fortran, "True", strlen("True"));
    if (!part->fortran_order && strncmp(fortran, "False", strlen("False")) != 0)
        return corrupt("fortran_order");
    return read_shape(arena, value_of(text, "shape"), &part->shape);
}

static weft_status truncated(void) {
    return weft_refuse("is truncated within its .npy header; copy or save it again");
}

static weft_status read_header(weft_arena *arena, weft_bytes file, weft_array_part *part,
                               size_t *values_at) {
    if (!recognises(file))
        return weft_refuse("is not in the .npy format; save it again with numpy.savez");
    if (file.size < LENGTH_AT + sizeof(uint32_t))
        return truncated();
    int version = file.data[VERSION_AT];
    if (version < 1 || version > 3)
        return weft_refuse("has .npy version %d, expected 1 to 3; save it again", version);
    size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    size_t length = weft_little_endian(file.data + LENGTH_AT, length_size);
    *values_at = LENGTH_AT + length_size + length;
    if (file.size < *values_at)
        return truncated();
    /* Only a structured array, which is refused at its start, has a longer dictionary. */
    char *text = weft_arena_printf(arena, "%.*s", (int)(length < UINT16_MAX ? length : UINT16_MAX),
                                   (const char *)file.data + *values_at - length);
    WEFT_TRY_POINTER(text);
    return read_dictionary(arena, text, part);
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    weft_bytes file = member->bytes;
    size_t values_at;
    WEFT_TRY(read_header(arena, file, part, &values_at));
    return weft_part_take_values(part, file.data + values_at, file.size - values_at);
}

weft_status weft_npy_header(weft_arena *arena, const weft_tensor *array, weft_bytes *header) {
    weft_shape_text sizes = weft_shape_format(&array->shape);
    char *dictionary =
        weft_arena_printf(arena, "{'descr': '<%s', 'fortran_order': False, 'shape': (%.*s%s)}",
                          type_codes[array->dtype], (int)strlen(sizes.text) - 2, sizes.text + 1,
                          array->shape.rank == 1 ? "," : "");
    WEFT_TRY_POINTER(dictionary);
    int start = LENGTH_AT + sizeof(uint16_t);
    int size = (start + (int)strlen(dictionary) + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    int length = size - start;
    char *text = weft_arena_printf(arena, MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff, length >> 8,
                                   length - 1, dictionary);
    WEFT_TRY_POINTER(text);
    *header = (weft_bytes){(const uint8_t *)text, (size_t)size};
    return NULL;
}

const weft_format weft_npy_format = {
    .recognises = recognises, .decode = decode, .read_header = read_header};
