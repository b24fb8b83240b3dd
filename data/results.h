/* Writing named arrays. The file's ending chooses its format: .npz or .safetensors. */
#ifndef WEFT_DATA_RESULTS_H
#define WEFT_DATA_RESULTS_H

#include "core/tensor.h"

/* Refuses a path that weft_results_write could not write, without touching what is there. */
WEFT_CHECKED weft_status weft_results_check_path(const char *path);

/* Replaces the file whole or not at all. */
WEFT_CHECKED weft_status weft_results_write(const char *path, const char *const *names,
                                            const weft_tensor *arrays, int count);

#endif
