/* A checkpoint's manifest, and its form on disk. proto/checkpoint.proto explains the fields. */
#ifndef WEFT_CHECKPOINT_MANIFEST_H
#define WEFT_CHECKPOINT_MANIFEST_H

#include "checkpoint/settings.h"
#include "core/digest.h"
#include "core/share.h"
#include "core/table.h"
#include "core/tensor.h"

#define WEFT_CHECKPOINT_VERSION 2
#define WEFT_PIECE_BYTES ((size_t)4 << 20)
#define WEFT_PART_PATH "%s/part-%d" /* from the checkpoint's folder and a piece's part */

/* How long the validation loss has gone without falling. All zeros before the first validation. */
typedef struct weft_plateau {
    bool has_loss;
    double lowest_loss;
    int64_t validations; /* since the one that had it */
} weft_plateau;

/* All that a checkpoint has beside its tensors. */
typedef struct weft_run_state {
    int64_t step;
    double seconds, best_loss;
    const weft_settings *settings;
    weft_digest model, data; /* of the files that the run was given */
    double planned_memory;   /* 0 on the CPU */
    weft_plateau plateau;
} weft_run_state;

typedef struct weft_piece {
    const char *tensor;
    weft_dtype dtype;
    weft_shape shape;
    weft_share share;
    int64_t first, count;
    int part;
    int64_t offset;
    uint64_t checksum;
    const struct weft_piece *next; /* in a manifest that was read: of the same tensor, or NULL */
} weft_piece;

typedef struct weft_manifest {
    const char *folder;
    uint32_t version; /* of the file. An older one has been migrated, and a newer one not read */
    weft_run_state state;
    weft_table tensors; /* from a name to its first piece */
} weft_manifest;

/* The encodings of several ranks' pieces may be joined end to end. */
WEFT_CHECKED weft_status weft_pieces_encode(weft_arena *arena, const weft_piece *pieces, int count,
                                            weft_bytes *bytes);

/* Writes and syncs the manifest in a checkpoint's folder. */
WEFT_CHECKED weft_status weft_manifest_write(weft_arena *arena, const char *folder,
                                             const weft_run_state *state, weft_bytes pieces);

/* A refusal means that it is missing or damaged, and a failure that it could not be read. The arena
 * owns the result. */
WEFT_CHECKED weft_status weft_manifest_read(weft_arena *arena, const char *folder,
                                            weft_manifest *manifest);

static inline bool weft_manifest_is_readable(const weft_manifest *manifest) {
    return manifest->version >= 1 && manifest->version <= WEFT_CHECKPOINT_VERSION;
}

/* Refuses a manifest that is not readable, because a newer weft wrote it. */
WEFT_CHECKED weft_status weft_manifest_check_version(const weft_manifest *manifest);

#endif
