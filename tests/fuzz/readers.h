/* The readers of users' files, as the mutation test and the fuzzer call them. */
#ifndef WEFT_TESTS_FUZZ_READERS_H
#define WEFT_TESTS_FUZZ_READERS_H

#include "core/file.h"
#include "graph/graph.h"

typedef struct seed_list {
    weft_bytes *items;
    int count;
} seed_list;

/* Reads `input` as weft would from a user, by way of files in `folder`. It may be accepted or
 * refused; any other error is a finding. */
typedef weft_status reader_entry(weft_arena *arena, const char *folder, weft_bytes input);

/* Appends seeds that are made rather than committed. */
typedef weft_status seed_maker(weft_arena *arena, const char *folder, seed_list *seeds);

typedef struct reader {
    const char *name;
    reader_entry *read;
    bool is_protobuf;
    const char *files[3]; /* globs of seeds */
    seed_maker *make;     /* may be NULL */
} reader;

#define READER_COUNT 11
extern const reader readers[READER_COUNT];

reader_entry read_model, read_plan, read_strategy, read_checkpoint, read_array, read_archive,
    read_tokens, read_prepared;
seed_maker make_models, make_plans, make_manifests;

/* Calls the entry function, in an arena of its own. */
WEFT_CHECKED weft_status try_reader(const reader *r, const char *folder, weft_bytes input);

/* Frees a refusal, and passes any other error on. */
WEFT_CHECKED weft_status unless_refused(weft_status status);

/* All of them are accepted. */
WEFT_CHECKED weft_status list_seeds(weft_arena *arena, const reader *r, const char *folder,
                                    seed_list *seeds);

/* A new temporary folder. The arena removes it, with what it holds. */
WEFT_CHECKED weft_status make_folder(weft_arena *arena, const char **folder);

WEFT_CHECKED weft_status put_input(weft_arena *arena, const char *folder, const char *name,
                                   weft_bytes bytes, const char **path);

/* Reads a model, and builds the step that trains it on the mean of its first output. */
WEFT_CHECKED weft_status read_step(const char *folder, weft_bytes input, weft_graph *step,
                                   int64_t *samples);

#endif
