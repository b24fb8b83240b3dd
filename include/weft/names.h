/* For a program that takes names from people, as the `weft` command does. */
#ifndef WEFT_NAMES_H
#define WEFT_NAMES_H

#include "weft/weft.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The one of `names` that `typed` was most likely meant to be, by the rule of weft's own messages;
 * NULL if none is near. */
WEFT_API const char *weft_nearest_name(const char *typed, weft_strings names);

#ifdef __cplusplus
}
#endif

#endif
