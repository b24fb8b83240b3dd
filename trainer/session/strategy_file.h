/* The file that `weft plan --save` writes and `--plan` reads: a strategy as a JSON object.
 *
 *     {"version": 2, "data": 4, "pipeline": 2, "tensor": 1, "micro_batches": 8, "shard": "none"}
 *
 * Users may edit it. Only "version" is required: leaving out another field is like leaving out its
 * flag. Version 1 was a whole plan in protobuf, and is still read. */
#ifndef WEFT_TRAINER_SESSION_STRATEGY_FILE_H
#define WEFT_TRAINER_SESSION_STRATEGY_FILE_H

#include "coordinator/search/search.h"
#include "core/file.h"

/* The value of --shard, as the file and `weft plan --json` spell it. */
const char *weft_shard_name(weft_shard shard);

/* The arena owns the text. */
WEFT_CHECKED weft_status weft_strategy_file_encode(weft_arena *arena, const weft_strategy *strategy,
                                                   weft_bytes *text);

/* Fills the options' mesh, micro-batches and sharding. Refuses if a flag has set one of them. */
WEFT_CHECKED weft_status weft_strategy_file_read(const char *path, weft_strategy_options *options);

#endif
