/* Manifests to and from protobuf. */
#include "checkpoint/manifest.h"

#include <inttypes.h>
#include <string.h>

#include "checkpoint/version_1.h"
#include "core/fingerprint.h"
#include "proto/wire.h"

typedef Weft__Pb__Checkpoint__Manifest manifest_message;
typedef Weft__Pb__Checkpoint__Share share_message;
typedef Weft__Pb__Checkpoint__Piece piece_message;
typedef Weft__Pb__Checkpoint__Digest digest_message;

#define MANIFEST_PATH "%s/manifest"

static weft_status pack(weft_arena *arena, const manifest_message *message, weft_bytes more,
                        weft_bytes *bytes) {
    size_t size = protobuf_c_message_get_packed_size(&message->base);
    uint8_t *data = weft_arena_alloc(arena, 1, size + more.size);
    WEFT_TRY_POINTER(data);
    protobuf_c_message_pack(&message->base, data);
    if (more.size)
        memcpy(data + size, more.data, more.size);
    *bytes = (weft_bytes){data, size + more.size};
    return NULL;
}

weft_status weft_pieces_encode(weft_arena *arena, const weft_piece *pieces, int count,
                               weft_bytes *bytes) {
    manifest_message message = {WEFT_MESSAGE(manifest), .n_pieces = (size_t)count};
    piece_message *messages;
    share_message *shares;
    WEFT_TRY_NEW(arena, message.pieces, count);
    WEFT_TRY_NEW(arena, messages, count);
    WEFT_TRY_NEW(arena, shares, count);
    for (int i = 0; i < count; i++) {
        const weft_piece *piece = &pieces[i];
        const weft_share *share = &piece->share;
        shares[i] = (share_message){
            WEFT_MESSAGE(share),    .groups = share->groups, .group_stride = share->group_stride,
            .runs = share->runs,    .stride = share->stride, .length = share->length,
            .offset = share->offset};
        messages[i] = (piece_message){WEFT_MESSAGE(piece),
                                      .tensor = (char *)piece->tensor,
                                      .dtype = piece->dtype,
                                      .n_dims = (size_t)piece->shape.rank,
                                      .dims = (int64_t *)piece->shape.dims,
                                      .share = &shares[i],
                                      .first = piece->first,
                                      .count = piece->count,
                                      .part = piece->part,
                                      .offset = piece->offset,
                                      .checksum = piece->checksum};
        message.pieces[i] = &messages[i];
    }
    return pack(arena, &message, (weft_bytes){0}, bytes);
}

static digest_message encode_digest(weft_digest digest) {
    return (digest_message){WEFT_MESSAGE(digest), .bytes = digest.bytes,
                            .checksum = digest.checksum, .stamp = digest.stamp};
}

static weft_digest decode_digest(const digest_message *message) {
    return message ? (weft_digest){message->bytes, message->checksum, message->stamp}
                   : (weft_digest){0};
}

weft_status weft_manifest_write(weft_arena *arena, const char *folder, const weft_run_state *state,
                                weft_bytes pieces) {
    Weft__Pb__Checkpoint__Progress progress = {WEFT_MESSAGE(progress),
                                               .step = state->step,
                                               .seconds = state->seconds,
                                               .best_loss = state->best_loss,
                                               .has_planned_memory = state->planned_memory > 0,
                                               .planned_memory = state->planned_memory,
                                               .has_lowest_loss = state->plateau.has_loss,
                                               .lowest_loss = state->plateau.lowest_loss,
                                               .has_validations_since_lowest = true,
                                               .validations_since_lowest =
                                                   state->plateau.validations};
    digest_message model = encode_digest(state->model), data = encode_digest(state->data);
    manifest_message message = {WEFT_MESSAGE(manifest),
                                .model = &model,
                                .data = &data,
                                .has_version = true,
                                .version = WEFT_CHECKPOINT_VERSION,
                                .progress = &progress,
                                .settings = (weft_settings *)state->settings};
    const char *path = weft_arena_printf(arena, MANIFEST_PATH, folder);
    weft_bytes bytes;
    weft_new_file *file;
    WEFT_TRY_POINTER(path);
    WEFT_TRY(pack(arena, &message, pieces, &bytes));
    uint64_t checksum = weft_checksum(bytes.data, bytes.size, 0);
    WEFT_TRY(weft_file_create(arena, path, &file));
    WEFT_TRY(weft_file_write(file, bytes.data, bytes.size));
    WEFT_TRY(weft_file_write(file, &checksum, sizeof checksum));
    return weft_file_commit(file);
}

/* Whether `count` spans of *extent, `stride` apart, ascend within `limit`. Widens *extent to all.
 */
static bool repeats_within(int64_t count, int64_t stride, int64_t limit, int64_t *extent) {
    if (count < 1 || (count > 1 && (stride < *extent || count - 1 > (limit - *extent) / stride)))
        return false;
    *extent += (count - 1) * stride;
    return true;
}

static bool lies_within_its_tensor(const weft_piece *piece) {
    const weft_share *share = &piece->share;
    int64_t total = weft_shape_count(&piece->shape), extent = share->length;
    return extent > 0 && extent <= total &&
           repeats_within(share->runs, share->stride, total, &extent) &&
           repeats_within(share->groups, share->group_stride, total, &extent) &&
           share->offset >= 0 && share->offset <= total - extent && piece->count > 0 &&
           piece->count <= (int64_t)(WEFT_PIECE_BYTES / weft_dtype_size(piece->dtype)) &&
           piece->first >= 0 && piece->first <= weft_share_count(share) - piece->count &&
           piece->offset >= 0 && piece->offset < INT64_MAX / 2;
}

static weft_status add_piece(weft_arena *arena, const piece_message *message,
                             weft_manifest *manifest) {
    const share_message *share = message->share;
    const weft_piece *next = weft_table_find(&manifest->tensors, message->tensor);
    weft_piece *piece;
    WEFT_TRY_NEW(arena, piece, 1);
    *piece = (weft_piece){.tensor = message->tensor,
                          .dtype = (weft_dtype)message->dtype,
                          .share = {share->groups, share->group_stride, share->runs, share->stride,
                                    share->length, share->offset},
                          .first = message->first,
                          .count = message->count,
                          .part = message->part,
                          .offset = message->offset,
                          .checksum = message->checksum,
                          .next = next};
    WEFT_TRY(weft_shape_from(message->dims, (int64_t)message->n_dims, &piece->shape));
    if (message->dtype >= WEFT_DTYPE_COUNT || !lies_within_its_tensor(piece) ||
        (next && (next->dtype != piece->dtype || !weft_shape_equal(&next->shape, &piece->shape))))
        return weft_refuse("has a piece that does not fit \"%s\"", piece->tensor);
    return weft_table_name(arena, &manifest->tensors, piece->tensor, piece);
}

static weft_status read_state(weft_arena *arena, const manifest_message *message,
                              weft_run_state *state) {
    if ((message->model && message->model->bytes < 0) ||
        (message->data && message->data->bytes < 0))
        return weft_refuse("has a digest of a negative size");
    if (!message->progress || message->progress->step < 1)
        return weft_refuse("names no step");
    *state = (weft_run_state){.step = message->progress->step,
                              .seconds = message->progress->seconds,
                              .best_loss = message->progress->best_loss,
                              .settings = message->settings,
                              .model = decode_digest(message->model),
                              .data = decode_digest(message->data),
                              .planned_memory = message->progress->planned_memory,
                              .plateau = {message->progress->has_lowest_loss,
                                          message->progress->lowest_loss,
                                          message->progress->validations_since_lowest}};
    if (message->version == 1)
        return weft_migrate_version_1(arena, message, &state->settings);
    return state->settings ? NULL : weft_refuse("has no settings");
}

static weft_status decode(weft_arena *arena, weft_bytes bytes, weft_manifest *manifest) {
    uint64_t checksum;
    if (bytes.size < sizeof checksum)
        return weft_refuse("is cut short");
    bytes.size -= sizeof checksum;
    memcpy(&checksum, bytes.data + bytes.size, sizeof checksum);
    if (checksum != weft_checksum(bytes.data, bytes.size, 0))
        return weft_refuse("does not match its checksum");
    manifest_message *message =
        weft__pb__checkpoint__manifest__unpack(NULL, bytes.size, bytes.data);
    if (!message) /* the checksum is right, so a newer weft wrote it */
        return NULL;
    WEFT_TRY(weft_arena_defer(arena, weft_free_message, message));
    manifest->version = message->version;
    if (!weft_manifest_is_readable(manifest))
        return NULL;
    /* Backwards, so that each tensor's list is in the order of the files. */
    for (size_t i = message->n_pieces; i-- > 0;)
        WEFT_TRY(add_piece(arena, message->pieces[i], manifest));
    return read_state(arena, message, &manifest->state);
}

weft_status weft_manifest_read(weft_arena *arena, const char *folder, weft_manifest *manifest) {
    const char *path = weft_arena_printf(arena, MANIFEST_PATH, folder);
    weft_bytes bytes;
    *manifest = (weft_manifest){.folder = folder};
    WEFT_TRY_POINTER(path);
    WEFT_TRY(weft_file_read_all(arena, path, &bytes));
    return weft_within(decode(arena, bytes, manifest), "%s", path);
}

weft_status weft_manifest_check_version(const weft_manifest *manifest) {
    if (weft_manifest_is_readable(manifest))
        return NULL;
    return weft_refuse("%s is a checkpoint of version %" PRIu32
                       ", but this weft reads up to version "
                       "%d; use the weft that wrote it",
                       manifest->folder, manifest->version, WEFT_CHECKPOINT_VERSION);
}
