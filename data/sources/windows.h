/* --window: cutting a run of tokens into samples, whose labels are the tokens that follow. */
#ifndef WEFT_DATA_SOURCES_WINDOWS_H
#define WEFT_DATA_SOURCES_WINDOWS_H

#include "data/sources/origin.h"

/* What `weft prepare` calls tokens, and the name of a token file that is given without one. */
#define WEFT_TOKENS_NAME "input_ids"

/* Marks the data's tokens, which are its only array or else that of the name above, and offers them
 * again as the labels. */
WEFT_CHECKED weft_status weft_plan_windows(weft_arena *arena, int64_t window,
                                           weft_origins *origins);

/* Turns the decoded tokens of a marked origin into rows, in place. What is left after the last
 * whole window is dropped. Errors leave the path and the name to the caller. */
WEFT_CHECKED weft_status weft_cut_windows(weft_arena *arena, const weft_origin *origin,
                                          bool is_only_part, weft_array_part *part);

#endif
