/* Files of raw tokens, which their content alone does not tell from any other bytes. */
#ifndef WEFT_DATA_FORMATS_TOKENS_H
#define WEFT_DATA_FORMATS_TOKENS_H

#include "data/format.h"

/* A member's bytes are the tokens, and its index is their weft_dtype. */
extern const weft_format weft_tokens_format;

/* The value of --tokens. NULL gives WEFT_DTYPE_COUNT. */
WEFT_CHECKED weft_status weft_parse_token_type(const char *text, weft_dtype *type);

/* `file` starts with all the bytes of the file at `path`. If that is a token file, by its header,
 * by its index or because a type is stated, makes it a member of the format above. Otherwise
 * *format is NULL. Errors leave the path to the caller. */
WEFT_CHECKED weft_status weft_find_tokens(weft_arena *arena, const char *path, weft_dtype stated,
                                          weft_member *file, const weft_format **format);

#endif
