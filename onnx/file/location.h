/* Where a model's external data may lie. */
#ifndef WEFT_ONNX_FILE_LOCATION_H
#define WEFT_ONNX_FILE_LOCATION_H

#include "onnx/file/internal.h"

/* Finds the data file at `location`, and refuses one that is not the model's to read. `real_path`
 * has room for PATH_MAX bytes. */
WEFT_CHECKED weft_status weft_onnx_locate(const weft_onnx_file *file, const char *location,
                                          char *real_path);

#endif
