/* Writing named arrays, whole or piece by piece. The file's ending chooses its format: .npz or
 * .safetensors. The file is replaced whole or not at all. */
#ifndef WEFT_DATA_RESULTS_H
#define WEFT_DATA_RESULTS_H

#include "core/arena.h"
#include "core/tensor.h"

/* Refuses a path that results could not be written to, without touching what is there. */
WEFT_CHECKED weft_status weft_results_check_path(const char *path);

/* A file of results that is being written. Its memory does not grow with the arrays. Releasing the
 * arena discards the file, unless it was committed. */
typedef struct weft_results weft_results;

/* `arrays` gives each array's dtype and whole shape; their data is not read. The names are
 * borrowed. Reserves the disk space where the file system can, so a full disk fails here. */
WEFT_CHECKED weft_status weft_results_open(weft_arena *arena, const char *path,
                                           const char *const *names, const weft_tensor *arrays,
                                           int count, weft_results **results);

/* `piece`, on the host, is the next rows along `axis` of array `index`, and has that array's dtype
 * and other sizes. All pieces of an array have one axis; those of different arrays may alternate.
 * An array that comes whole, as a scalar must, may give axis 0. */
WEFT_CHECKED weft_status weft_results_append(weft_results *results, int index, int axis,
                                             const weft_tensor *piece);

/* Before an array's first piece: its axis is made of equal blocks, as the merged axis of
 * [steps x samples, width] is, and each piece has the next rows of every block. */
void weft_results_interleave(weft_results *results, int index, int64_t blocks);

/* Fails if an array lacks rows. */
WEFT_CHECKED weft_status weft_results_commit(weft_results *results);

#endif
