/* The table of formats, and telling a file's format, or what else it is, by its content. */
#include "data/format.h"

#include <string.h>

#define SAVE_ARRAYS "save its arrays with numpy.savez"
#define UNPACK_IT "unpack it first"
#define CLASSIC_NETCDF "a classic netCDF file", "make it netCDF-4 with `nccopy -k nc4 IN OUT`"

/* What users bring by mistake. */
static const struct {
    const char *prefix, *kind, *way_out;
} strangers[] = {
    {WEFT_LFS_POINTER, "a Git LFS pointer, not the data", "fetch it with `git lfs pull`"},
    {"\x80\x02", "a pickle or a PyTorch file", "load it in Python and " SAVE_ARRAYS},
    {"\x80\x03", "a pickle", "load it in Python and " SAVE_ARRAYS},
    {"\x80\x04", "a pickle", "load it in Python and " SAVE_ARRAYS},
    {"\x80\x05", "a pickle", "load it in Python and " SAVE_ARRAYS},
    {"CDF\x01", CLASSIC_NETCDF},
    {"CDF\x02", CLASSIC_NETCDF},
    {"CDF\x05", CLASSIC_NETCDF},
    {WEFT_MEGATRON_INDEX_MAGIC, "the index of Megatron's tokens", "give the .bin file alone"},
    {"BZh", "compressed with bzip2", UNPACK_IT},
    {"\xfd\x37zXZ", "compressed with xz", UNPACK_IT},
    {"\x28\xb5\x2f\xfd", "compressed with Zstandard", UNPACK_IT},
};

enum {
    SNIFFED_BYTES = 512,
    TAR_MAGIC_AT = 257
};

uint64_t weft_little_endian(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

static bool is_parquet(weft_bytes start) {
    return weft_bytes_start_with(start, "PAR1");
}

static bool is_picture(weft_bytes start) {
    return weft_bytes_start_with(start, "\x89PNG") ||
           weft_bytes_start_with(start, "\xff\xd8\xff") || weft_bytes_start_with(start, "GIF8");
}

static bool is_text(weft_bytes start) {
    if (weft_bytes_start_with(start, "\xff\xfe") || weft_bytes_start_with(start, "\xfe\xff"))
        return true; /* UTF-16 */
    for (size_t i = 0; i < start.size && i < SNIFFED_BYTES; i++)
        if (start.data[i] < '\t' || (start.data[i] > '\r' && start.data[i] < ' '))
            return false;
    return true;
}

const weft_format weft_parquet_format = {.recognises = is_parquet};
const weft_format weft_picture_format = {.recognises = is_picture};
const weft_format weft_text_format = {.recognises = is_text};
const weft_format weft_unknown_format = {0};

/* safetensors comes first: its only mark is a length, which may look like another format's. */
static const weft_format *const formats[] = {
    &weft_safetensors_format, &weft_npy_format,         &weft_npz_format,     &weft_hdf5_format,
    &weft_idx_format,         &weft_onnx_tensor_format, &weft_parquet_format, &weft_picture_format};

weft_status weft_format_recognise(weft_bytes start, const weft_format **format) {
    if (start.size == 0)
        return weft_refuse("is empty; copy or save it again");
    for (int i = 0; i < WEFT_COUNT_OF(formats); i++)
        if (formats[i]->recognises(start)) {
            *format = formats[i];
            return NULL;
        }
    for (int i = 0; i < WEFT_COUNT_OF(strangers); i++)
        if (weft_bytes_start_with(start, strangers[i].prefix))
            return weft_refuse("is %s; %s", strangers[i].kind, strangers[i].way_out);
    if (start.size >= SNIFFED_BYTES && !memcmp(start.data + TAR_MAGIC_AT, "ustar", strlen("ustar")))
        return weft_refuse("is a tar archive; " UNPACK_IT);
    *format = is_text(start) ? &weft_text_format : &weft_unknown_format;
    return NULL;
}

weft_status weft_format_open(weft_arena *arena, weft_effort *effort, const char *path,
                             weft_bytes *file, const weft_format **format) {
    return weft_within(weft_bytes_start_with(*file, WEFT_GZIP_MAGIC)
                           ? weft_gzip_inflate(arena, effort, path, file, format)
                           : weft_format_recognise(*file, format),
                       "%s", path);
}

weft_status weft_format_for_results(const char *path, const weft_format **format) {
    const char *ending = strrchr(path, '.');
    for (int i = 0; ending && i < WEFT_COUNT_OF(formats); i++)
        if (formats[i]->ending && !strcmp(formats[i]->ending, ending)) {
            *format = formats[i];
            return NULL;
        }
    return weft_refuse("%s: the name of a file of results must end in .npz or .safetensors", path);
}

weft_status weft_part_take_values(weft_array_part *part, const uint8_t *values, size_t size) {
    size_t needed = weft_bytes_of(part->dtype, &part->shape);
    if (size != needed)
        return weft_refuse("is %s: %s %s takes %zu bytes, but there are %zu; copy or save it again",
                           size < needed ? "truncated" : "longer than its header says",
                           weft_dtype_name(part->dtype), WEFT_SHAPE_TEXT(&part->shape), needed,
                           size);
    part->data = values;
    return NULL;
}
