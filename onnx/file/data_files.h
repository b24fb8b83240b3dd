/* The files beside a saved model that hold its weights.
 *
 * Each save's data file has a name of its own, NAME.GENERATION.data, and is whole before the model
 * that names it replaces the old one. So the model on disk always matches its data. */
#ifndef WEFT_ONNX_FILE_DATA_FILES_H
#define WEFT_ONNX_FILE_DATA_FILES_H

#include "onnx/file/file.h"

typedef struct weft_data_files {
    const char *
        *old; /* paths of earlier saves' data files, except those that the model is read from */
    int old_count;
    char *next_name, *next_path; /* for this save's */
} weft_data_files;

/* Looks in the folder of `path`, where `file` is to be saved. The results are in `arena`. */
WEFT_CHECKED weft_status weft_find_data_files(weft_arena *arena, const weft_onnx_file *file,
                                              const char *path, weft_data_files *found);

WEFT_CHECKED weft_status weft_remove_old_data_files(const weft_data_files *found);

#endif
