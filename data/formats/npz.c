/* NumPy's .npz: a zip archive of .npy files. */
#include <string.h>
#include <zip.h>
#include <zlib.h>

#include "core/clock.h"
#include "data/format.h"

/* So that start-up does not grow with the number of files. */
#define MOST_CHECKSUMMED_BYTES (2 * WEFT_QUICK_BYTES)

#define CRC_BLOCK_BYTES ((size_t)4 << 20)

typedef struct archive {
    zip_t *zip;
    zip_source_t *source; /* the zip's own */
} archive;

static bool recognises(weft_bytes start) {
    return weft_bytes_start_with(start, "PK\x03\x04") || weft_bytes_start_with(start, "PK\x05\x06");
}

static weft_status unreadable(const char *cause) {
    return weft_refuse("is truncated or corrupt (%s); copy or save it again", cause);
}

static void discard_zip(void *zip) {
    zip_discard(zip);
}

static weft_status open_archive(weft_arena *arena, weft_bytes file, archive *opened) {
    zip_error_t error;
    zip_error_init(&error);
    WEFT_TRY_POINTER(opened->source = zip_source_buffer_create(file.data, file.size, 0, &error));
    opened->zip = zip_open_from_source(opened->source, ZIP_RDONLY, &error);
    if (opened->zip)
        return weft_arena_defer(arena, discard_zip, opened->zip);
    weft_status status = unreadable(zip_error_strerror(&error));
    zip_error_fini(&error);
    zip_source_free(opened->source);
    return status;
}

static bool ends_with(const char *text, const char *ending) {
    size_t length = strlen(text), size = strlen(ending);
    return length >= size && !strcmp(text + length - size, ending);
}

static weft_status list(weft_arena *arena, weft_bytes file, weft_members *members) {
    archive *opened;
    WEFT_TRY_NEW(arena, opened, 1);
    WEFT_TRY(open_archive(arena, file, opened));
    zip_uint64_t count = (zip_uint64_t)zip_get_num_entries(opened->zip, 0);
    for (zip_uint64_t i = 0; i < count; i++) {
        zip_stat_t facts;
        if (zip_stat_index(opened->zip, i, 0, &facts) || !facts.name)
            return unreadable(zip_strerror(opened->zip));
        const char *entry = facts.name;
        if (ends_with(entry, "/data.pkl"))
            return weft_refuse("is a PyTorch file, which is a pickle; load it in Python and save "
                               "its tensors with numpy.savez or safetensors.torch.save_file");
        if (!ends_with(entry, WEFT_NPZ_MEMBER_ENDING))
            continue;
        char *name = weft_arena_printf(
            arena, "%.*s", (int)(strlen(entry) - strlen(WEFT_NPZ_MEMBER_ENDING)), entry);
        WEFT_TRY_POINTER(name);
        size_t inflated = facts.comp_method == ZIP_CM_STORE ? 0 : facts.size;
        WEFT_TRY_APPEND(arena, members->items, members->count,
                        (weft_member){name, file, opened, i, .inflated = inflated});
    }
    if (count && !members->count)
        return weft_refuse("is a zip archive with no .npy file in it; unpack it, or save arrays "
                           "with numpy.savez");
    return NULL;
}

/* libzip has no call for where a member lies, but reading its first byte leaves the archive's
 * source just past that byte. */
static weft_status map_stored(const weft_member *member, zip_file_t *stream,
                              const zip_stat_t *facts, weft_bytes *bytes, weft_array_part *part) {
    const archive *opened = member->handle;
    uint8_t first;
    if (zip_fread(stream, &first, 1) != 1)
        return unreadable("the member is empty or misplaced");
    size_t offset = (size_t)(zip_source_tell(opened->source) - 1);
    if (offset >= member->bytes.size || facts->size > member->bytes.size - offset)
        return unreadable("the member ends past the end of the file");
    *bytes = (weft_bytes){member->bytes.data + offset, facts->size};
    part->unverified = *bytes;
    part->stated_crc = facts->crc;
    if (bytes->size > WEFT_QUICK_BYTES ||
        bytes->size > MOST_CHECKSUMMED_BYTES - member->effort->checksummed)
        return NULL;
    member->effort->checksummed += bytes->size;
    part->unverified.size = 0;
    return crc32_z(0, bytes->data, bytes->size) == facts->crc ? NULL : unreadable("CRC error");
}

static weft_status inflate_member(weft_arena *arena, const weft_member *member, zip_file_t *stream,
                                  const zip_stat_t *facts, weft_bytes *bytes) {
    size_t size = facts->size, done = 0;
    uint8_t *data, more;
    /* Other methods, which NumPy never writes, are held to deflate's best too. */
    if (size / WEFT_DEFLATE_RATIO > member->bytes.size)
        return unreadable("the member states a size that the file cannot hold");
    WEFT_TRY(weft_inflate_buffer(arena, member->effort, size, &data));
    /* Asking for a byte more reaches the end, which is where libzip compares the checksum. */
    for (zip_int64_t got = 1; got && done <= size; done += (size_t)got) {
        size_t room = size - done < INT32_MAX ? size - done : INT32_MAX;
        got = room ? zip_fread(stream, data + done, room) : zip_fread(stream, &more, 1);
        if (got < 0)
            return unreadable(zip_file_strerror(stream));
    }
    *bytes = (weft_bytes){data, size};
    return done == size ? NULL : unreadable("the member inflates to another size than it states");
}

static weft_status decode(weft_arena *arena, const weft_member *member, weft_array_part *part) {
    zip_t *zip = ((const archive *)member->handle)->zip;
    zip_stat_t facts;
    if (zip_stat_index(zip, member->index, 0, &facts))
        return unreadable(zip_strerror(zip));
    zip_file_t *stream = zip_fopen_index(zip, member->index, 0);
    if (!stream)
        return weft_refuse("cannot be unpacked (%s); save it again with numpy.savez",
                           zip_strerror(zip));
    weft_member npy = {0};
    weft_status status = facts.comp_method == ZIP_CM_STORE
                             ? map_stored(member, stream, &facts, &npy.bytes, part)
                             : inflate_member(arena, member, stream, &facts, &npy.bytes);
    (void)zip_fclose(stream);
    return status ? status : weft_npy_format.decode(arena, &npy, part);
}

weft_status weft_npz_verify(weft_array_part *part, double deadline) {
    weft_bytes *left = &part->unverified;
    while (left->size && weft_now() <= deadline) {
        size_t size = left->size < CRC_BLOCK_BYTES ? left->size : CRC_BLOCK_BYTES;
        part->crc = (uint32_t)crc32_z(part->crc, left->data, size);
        weft_file_forget(left->data, size);
        *left = (weft_bytes){left->data + size, left->size - size};
        if (!left->size && part->crc != part->stated_crc)
            return unreadable("CRC error");
    }
    return NULL;
}

const weft_format weft_npz_format = {.recognises = recognises,
                                     .list = list,
                                     .decode = decode,
                                     .ending = ".npz",
                                     .lay_out = weft_npz_lay_out,
                                     .finish = weft_npz_finish};
