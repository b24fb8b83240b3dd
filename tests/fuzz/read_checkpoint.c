/* A checkpoint's manifest, beside the parts of a committed checkpoint. The checksums are put right,
 * or the first of them would refuse every change. */
#include <string.h>

#include "checkpoint/read.h"
#include "core/fingerprint.h"
#include "tests/fuzz/readers.h"

#define COMMITTED TESTS "/launch/checkpoint_1/out/checkpoints/step-00000007"
#define ALL_SETTINGS(version)                                                                      \
    TESTS "/launch/" version "/all_settings/checkpoints/step-00000007/manifest"

enum {
    PARTS = 3,
    CHUNK_ELEMENTS = 1024
};

typedef Weft__Pb__Checkpoint__Manifest manifest_message;

static weft_status put_manifest(weft_arena *arena, const char *folder, weft_bytes input) {
    uint64_t checksum = weft_checksum(input.data, input.size, 0);
    size_t size = input.size + sizeof checksum;
    uint8_t *sealed = weft_arena_alloc(arena, 1, size);
    WEFT_TRY_POINTER(sealed);
    memcpy(mempcpy(sealed, input.data, input.size), &checksum, sizeof checksum);
    const char *path;
    return put_input(arena, folder, "manifest", (weft_bytes){sealed, size}, &path);
}

static weft_status map_parts(weft_arena *arena, weft_bytes *parts) {
    for (int i = 0; i < PARTS; i++) {
        const char *path = weft_arena_printf(arena, WEFT_PART_PATH, COMMITTED, i);
        WEFT_TRY_POINTER(path);
        WEFT_TRY(weft_file_map(arena, path, &parts[i]));
    }
    return NULL;
}

static void seal(const weft_bytes *parts, weft_piece *piece) {
    size_t bytes = (size_t)piece->count * weft_dtype_size(piece->dtype);
    if (piece->part >= 0 && piece->part < PARTS &&
        (size_t)piece->offset + bytes <= parts[piece->part].size)
        piece->checksum = weft_checksum(parts[piece->part].data + piece->offset, bytes, 0);
}

static weft_status read_from(weft_arena *arena, const weft_manifest *manifest,
                             const weft_piece *pieces, int64_t first) {
    int64_t left = weft_shape_count(&pieces->shape) - first;
    weft_chunk chunk = {first, left < CHUNK_ELEMENTS ? left : CHUNK_ELEMENTS,
                        weft_dtype_size(pieces->dtype), NULL};
    WEFT_TRY_POINTER(chunk.data = weft_arena_alloc(arena, chunk.count, chunk.element_size));
    return weft_checkpoint_read_chunk(manifest, pieces, &chunk);
}

/* Each tensor from its start, and from its middle. */
static weft_status read_tensors(weft_arena *arena, weft_manifest *manifest,
                                const manifest_message *message) {
    weft_bytes parts[PARTS];
    WEFT_TRY(map_parts(arena, parts));
    manifest->folder = COMMITTED;
    for (size_t i = 0; i < message->n_pieces; i++) {
        const weft_piece *pieces = weft_table_find(&manifest->tensors, message->pieces[i]->tensor);
        if (!pieces)
            continue;
        WEFT_TRY(weft_table_name(arena, &manifest->tensors, pieces->tensor, NULL));
        for (const weft_piece *piece = pieces; piece; piece = piece->next)
            seal(parts, (weft_piece *)piece);
        WEFT_TRY(read_from(arena, manifest, pieces, 0));
        WEFT_TRY(read_from(arena, manifest, pieces, weft_shape_count(&pieces->shape) / 2));
    }
    return NULL;
}

weft_status read_checkpoint(weft_arena *arena, const char *folder, weft_bytes input) {
    weft_manifest manifest;
    WEFT_TRY(put_manifest(arena, folder, input));
    WEFT_TRY(weft_manifest_read(arena, folder, &manifest));
    WEFT_TRY(weft_manifest_check_version(&manifest));
    const weft_settings *settings = manifest.state.settings;
    WEFT_TRY(weft_settings_compare(arena, settings, settings, false, &(weft_changes){0}));
    /* For the tensors' names, which a run knows from its model. */
    manifest_message *message =
        weft__pb__checkpoint__manifest__unpack(NULL, input.size, input.data);
    WEFT_TRY_POINTER(message);
    weft_status status = read_tensors(arena, &manifest, message);
    protobuf_c_message_free_unpacked(&message->base, NULL);
    return status;
}

static void free_message(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

static weft_status unpack(weft_arena *arena, const char *path, manifest_message **message) {
    weft_bytes bytes;
    WEFT_TRY(weft_file_map(arena, path, &bytes));
    WEFT_TRY_POINTER(*message = weft__pb__checkpoint__manifest__unpack(
                         NULL, bytes.size - sizeof(uint64_t), bytes.data));
    return weft_arena_defer(arena, free_message, *message);
}

/* Each version's manifests, with the pieces of the committed parts. */
weft_status make_manifests(weft_arena *arena, const char *folder, seed_list *seeds) {
    static const char *const paths[] = {COMMITTED "/manifest", ALL_SETTINGS("checkpoint_1"),
                                        ALL_SETTINGS("checkpoint_2")};
    manifest_message *committed, *other;
    (void)folder;
    WEFT_TRY(unpack(arena, paths[0], &committed));
    for (int i = 0; i < WEFT_COUNT_OF(paths); i++) {
        WEFT_TRY(unpack(arena, paths[i], &other));
        manifest_message seed = *other;
        seed.pieces = committed->pieces;
        seed.n_pieces = committed->n_pieces;
        uint8_t *data = weft_arena_alloc(arena, 1, protobuf_c_message_get_packed_size(&seed.base));
        WEFT_TRY_POINTER(data);
        WEFT_TRY_APPEND(arena, seeds->items, seeds->count,
                        (weft_bytes){data, protobuf_c_message_pack(&seed.base, data)});
    }
    return NULL;
}
