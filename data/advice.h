/* Telling what a user meant by arrays that cannot be used, for the refusal's sake only. */
#ifndef WEFT_DATA_ADVICE_H
#define WEFT_DATA_ADVICE_H

#include "data/catalog.h"

/* The names between commas, each in quotes. NULL on exhaustion. */
const char *weft_list_names(const weft_catalog *catalog);

/* For a name that the catalog lacks. */
WEFT_CHECKED weft_status weft_refuse_missing(weft_catalog *catalog, const char *name);

/* For a name that the user has given to the file at `path`, and that nothing asks for. */
WEFT_CHECKED weft_status weft_refuse_unread(const weft_catalog *catalog, const char *name,
                                            const char *path, const char *spare);

/* Refuses labels that repeat an input's token ids, as those of a model that shifts them do. */
WEFT_CHECKED weft_status weft_check_renamed_labels(weft_catalog *catalog, const weft_entry *labels);

#endif
