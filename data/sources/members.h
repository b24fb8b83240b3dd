/* Choosing and naming the arrays of a file that holds several. */
#ifndef WEFT_DATA_SOURCES_MEMBERS_H
#define WEFT_DATA_SOURCES_MEMBERS_H

#include "data/sources/origin.h"
#include "data/sources/paths.h"

/* Appends a copy of `like` for each member that the source asks for. Its MEMBER is an array, a
 * group, or a pattern of either. Its NAME takes the arrays that MEMBER matches, or else the only
 * array, or else the one of that name. Errors leave the path to the caller. */
WEFT_CHECKED weft_status weft_choose_members(weft_arena *arena, const weft_named_path *source,
                                             weft_members members, weft_origin like,
                                             weft_origins *origins);

#endif
