/* Refusing data that `weft prepare` must convert first, with the command that does it. */
#ifndef WEFT_DATA_SOURCES_UNPREPARED_H
#define WEFT_DATA_SOURCES_UNPREPARED_H

#include "data/sources/origin.h"
#include "data/sources/paths.h"

/* For a file whose format has no `decode`. It is one of `files`. `inputs` are the model's, and may
 * be empty. */
WEFT_CHECKED weft_status weft_refuse_file(weft_arena *arena, const weft_named_path *source,
                                          weft_named_paths files, const weft_format *format,
                                          weft_strings inputs);

/* For a folder that gives no arrays. Says what it holds, and what to give instead. */
WEFT_CHECKED weft_status weft_refuse_folder(weft_arena *arena, const weft_named_path *source,
                                            weft_strings inputs);

#endif
