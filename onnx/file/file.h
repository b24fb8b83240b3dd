/* Reading and saving ONNX files. */
#ifndef WEFT_ONNX_FILE_FILE_H
#define WEFT_ONNX_FILE_FILE_H

#include "core/digest.h"
#include "onnx/model/model.h"

typedef struct weft_onnx_file weft_onnx_file;

/* The arena owns the file and its model. A refusal starts with the path. */
WEFT_CHECKED weft_status weft_onnx_read(weft_arena *arena, const char *path, weft_onnx_file **file);

/* The same from a copy of these bytes. Such a model has no external data. */
WEFT_CHECKED weft_status weft_onnx_read_bytes(weft_arena *arena, weft_bytes bytes,
                                              weft_onnx_file **file);

weft_onnx_model *weft_onnx_file_model(weft_onnx_file *file);

/* The model's file, and then its data files. */
weft_mappings weft_onnx_file_mappings(const weft_onnx_file *file);

/* Fails if the initializer's data is mapped from a file that has since been written to. Call it
 * after reading the data. */
WEFT_CHECKED weft_status weft_onnx_check_intact(const weft_onnx_file *file,
                                                const weft_onnx_initializer *initializer);

/* The same for all the model's files. It also fails if a data file is no longer at its path, where
 * the ranks read it. */
WEFT_CHECKED weft_status weft_onnx_check_files(const weft_onnx_file *file);

/* Refuses a path that is one of the files that the model was read from. Saving checks this too. */
WEFT_CHECKED weft_status weft_onnx_check_destination(const weft_onnx_file *file, const char *path);

/* Fills a chunk with an initializer's present contents. The chunks of one come in order. It is
 * asked for large constants too, since their file may have been written over while the model
 * trained. */
typedef weft_status (*weft_onnx_fetch)(void *context, const weft_onnx_initializer *initializer,
                                       const weft_chunk *chunk);

/* Saves the user's own graph in inference mode, with each parameter and statistic as `fetch` gives
 * it. Weights of more than `inline_limit` bytes in all go to a second file beside it. A model that
 * is at `path` already stays whole until this one is. Holds one chunk of the weights at a time,
 * and may be called many times. */
WEFT_CHECKED weft_status weft_onnx_save(weft_onnx_file *file, const char *path, size_t inline_limit,
                                        weft_onnx_fetch fetch, void *context);

/* Removes a model that was saved at `path`, with its data, unless it is what `file` was read from.
 */
WEFT_CHECKED weft_status weft_onnx_remove_saved(const weft_onnx_file *file, const char *path);

#endif
