/* Token files: nanoGPT's have no header, llm.c's have one, and Megatron's have an index beside
 * them. All are little-endian. */
#include "data/formats/tokens.h"

#include <inttypes.h>

#define TOKENS_ENDING ".bin"
#define INDEX_ENDING ".idx"

enum {
    /* llm.c's header is 256 numbers of 32 bits: a magic, a version and the count of tokens. */
    LLMC_HEADER_BYTES = 1024,
    LLMC_COUNT_AT = 8,
    LLMC_UINT16_MAGIC = 20240520,
    LLMC_UINT32_MAGIC = 20240801,
    /* Megatron's index has a magic, a version, a type, and the counts of sequences and documents.
     * Each sequence's length follows in 32 bits, and then each one's first byte in 64. */
    INDEX_VERSION_AT = 9,
    INDEX_TYPE_AT = 17,
    INDEX_COUNT_AT = 18,
    INDEX_LENGTHS_AT = 34,
    SNIFFED_PAIRS = 4096
};

static const weft_dtype token_types[] = {WEFT_U8, WEFT_U16, WEFT_U32, WEFT_I16, WEFT_I32, WEFT_I64};

static const struct {
    uint8_t code;
    weft_dtype dtype;
} index_types[] = {{1, WEFT_U8},  {2, WEFT_I8},  {3, WEFT_I16},
                   {4, WEFT_I32}, {5, WEFT_I64}, {8, WEFT_U16}};

weft_status weft_parse_token_type(const char *text, weft_dtype *type) {
    *type = WEFT_DTYPE_COUNT;
    for (int i = 0; text && i < WEFT_COUNT_OF(token_types); i++)
        if (!strcmp(text, weft_dtype_name(token_types[i])))
            *type = token_types[i];
    return text && *type == WEFT_DTYPE_COUNT
               ? weft_refuse("--tokens is \"%s\", expected uint8, uint16, uint32, int16, int32 or "
                             "int64",
                             text)
               : NULL;
}

static weft_status check_size(size_t found, uint64_t promised, const char *by) {
    return found == promised ? NULL
                             : weft_refuse("has %zu bytes of tokens, but %s promises %" PRIu64
                                           "; copy or write it again",
                                           found, by, promised);
}

/* Leaves *type alone if there is no such header. */
static weft_status read_llmc_header(weft_bytes *file, weft_dtype *type) {
    uint64_t magic = file->size >= LLMC_HEADER_BYTES ? weft_little_endian(file->data, 4) : 0;
    if (magic != LLMC_UINT16_MAGIC && magic != LLMC_UINT32_MAGIC)
        return NULL;
    *type = magic == LLMC_UINT16_MAGIC ? WEFT_U16 : WEFT_U32;
    uint64_t count = weft_little_endian(file->data + LLMC_COUNT_AT, 4);
    *file = (weft_bytes){file->data + LLMC_HEADER_BYTES, file->size - LLMC_HEADER_BYTES};
    return check_size(file->size, count * weft_dtype_size(*type), "its header");
}

static weft_status read_index(const char *path, weft_bytes index, size_t size, weft_dtype *type) {
    bool has_header = index.size >= INDEX_LENGTHS_AT;
    uint64_t count = has_header ? weft_little_endian(index.data + INDEX_COUNT_AT, 8) : 0;
    if (!has_header || count > (index.size - INDEX_LENGTHS_AT) / (4 + 8) ||
        weft_little_endian(index.data + INDEX_VERSION_AT, 8) != 1)
        return weft_refuse("its index %s is truncated, or not of version 1; copy or write it again",
                           path);
    for (int i = 0; i < WEFT_COUNT_OF(index_types); i++)
        if (index_types[i].code == index.data[INDEX_TYPE_AT])
            *type = index_types[i].dtype;
    if (*type == WEFT_DTYPE_COUNT)
        return weft_refuse("its index %s has the type code %d, which is none of Megatron's for "
                           "integers; give the file without it, with --tokens",
                           path, index.data[INDEX_TYPE_AT]);
    const uint8_t *starts = index.data + INDEX_LENGTHS_AT + 4 * count;
    uint64_t end = count ? weft_little_endian(starts + 8 * (count - 1), 8) +
                               weft_little_endian(starts - 4, 4) * weft_dtype_size(*type)
                         : 0;
    return check_size(size, end, path);
}

/* Leaves *type alone if there is no such index. */
static weft_status find_index(weft_arena *arena, const char *path, size_t size, weft_dtype *type) {
    const char *beside = weft_arena_printf(arena, "%.*s" INDEX_ENDING,
                                           (int)(strlen(path) - strlen(TOKENS_ENDING)), path);
    WEFT_TRY_POINTER(beside);
    bool exists;
    WEFT_TRY(weft_path_exists(beside, &exists));
    weft_arena scratch = {0};
    weft_bytes index = {0};
    weft_status status = exists ? weft_file_map(&scratch, beside, &index) : NULL;
    if (!status && weft_bytes_start_with(index, WEFT_MEGATRON_INDEX_MAGIC))
        status = read_index(beside, index, size, type);
    weft_arena_release(&scratch);
    return status;
}

/* Read as 16 bits, tokens of 32 are in range, but every second one is a high half: 0 to 3. */
static bool looks_wider(weft_bytes tokens) {
    uint64_t low_bits = 0, high_bits = 0;
    size_t pairs = tokens.size / 4 < SNIFFED_PAIRS ? tokens.size / 4 : SNIFFED_PAIRS;
    for (size_t i = 0; i < pairs; i++) {
        low_bits |= weft_little_endian(tokens.data + 4 * i, 2);
        high_bits |= weft_little_endian(tokens.data + 4 * i + 2, 2);
    }
    return pairs >= 64 && high_bits <= 3 && low_bits > 15;
}

/* Any tokens may start as IDX, an ONNX tensor or a pickle do, so the ending .bin outweighs those.
 */
static bool is_headerless(weft_bytes file, bool has_ending, weft_dtype stated) {
    const weft_format *format = NULL;
    weft_status_free(weft_format_recognise(file, &format));
    if (format == &weft_npy_format || (format && format->list))
        return false;
    bool is_gzip = weft_bytes_start_with(file, WEFT_GZIP_MAGIC);
    return has_ending || (format == &weft_unknown_format && !is_gzip) ||
           (format == &weft_text_format && stated == WEFT_U8);
}

weft_status weft_find_tokens(weft_arena *arena, const char *path, weft_dtype stated,
                             weft_member *file, const weft_format **format) {
    const char *ending = strrchr(path, '.');
    bool has_ending = ending && !strcmp(ending, TOKENS_ENDING);
    weft_dtype type = WEFT_DTYPE_COUNT;
    *format = NULL;
    if (has_ending)
        WEFT_TRY(find_index(arena, path, file->bytes.size, &type));
    if (type == WEFT_DTYPE_COUNT)
        WEFT_TRY(read_llmc_header(&file->bytes, &type));
    if (type == WEFT_DTYPE_COUNT) {
        if (stated == WEFT_DTYPE_COUNT || !is_headerless(file->bytes, has_ending, stated))
            return NULL;
        if (weft_dtype_size(stated) == 2 && looks_wider(file->bytes))
            return weft_refuse("read as %s, every second token is near 0, as the high halves of "
                               "wider ones are; give --tokens uint32, or what it was written as",
                               weft_dtype_name(stated));
        type = stated;
    }
    if (stated != WEFT_DTYPE_COUNT && stated != type)
        return weft_refuse("says that its tokens are %s, but --tokens is %s; leave that out",
                           weft_dtype_name(type), weft_dtype_name(stated));
    file->index = type;
    *format = &weft_tokens_format;
    return NULL;
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    (void)arena;
    part->dtype = (weft_dtype)member->index;
    part->data = member->bytes.data;
    size_t size = weft_dtype_size(part->dtype);
    if (member->bytes.size % size)
        return weft_refuse("has %zu bytes, which is no whole number of %s tokens; check --tokens, "
                           "or copy the file again",
                           member->bytes.size, weft_dtype_name(part->dtype));
    return weft_shape_from((int64_t[]){(int64_t)(member->bytes.size / size)}, 1, &part->shape);
}

const weft_format weft_tokens_format = {.decode = decode};
