/* Writing a strategy as JSON, and reading one from JSON or from a plan of version 1. */
#include "trainer/session/strategy_file.h"

#include <jansson.h>
#include <string.h>

#include "core/spelling.h"
#include "proto/saved_plan_v1.pb-c.h"

#define VERSION 2
/* The protobuf tag of a plan's first field. No JSON text starts with this byte. */
#define VERSION_1_PREFIX "\x08"

static const char *const shard_names[] = {[WEFT_SHARD_AUTO] = "auto",
                                          [WEFT_SHARD_NONE] = "none",
                                          [WEFT_SHARD_OPTIMIZER] = "optimizer",
                                          [WEFT_SHARD_ALL] = "all"};

const char *weft_shard_name(weft_shard shard) {
    return shard_names[shard];
}

weft_status weft_strategy_file_encode(weft_arena *arena, const weft_strategy *strategy,
                                      weft_bytes *text) {
    const int *sizes = strategy->mesh.sizes;
    const char *json = weft_arena_printf(
        arena,
        "{\n  \"version\": %d,\n  \"data\": %d,\n  \"pipeline\": %d,\n  \"tensor\": %d,\n"
        "  \"micro_batches\": %d,\n  \"shard\": \"%s\"\n}\n",
        VERSION, sizes[WEFT_DATA_AXIS], sizes[WEFT_PIPELINE_AXIS], sizes[WEFT_TENSOR_AXIS],
        strategy->micro_batches, weft_shard_name(strategy->shard));
    WEFT_TRY_POINTER(json);
    *text = (weft_bytes){(const uint8_t *)json, strlen(json)};
    return NULL;
}

static weft_status read_shard(const json_t *value, weft_shard *shard) {
    for (*shard = 0; json_is_string(value) && *shard <= WEFT_SHARD_ALL; ++*shard)
        if (!strcmp(json_string_value(value), shard_names[*shard]))
            return NULL;
    return weft_refuse("\"shard\" must be \"auto\", \"none\", \"optimizer\" or \"all\"");
}

static weft_status read_field(const char *key, const json_t *value,
                              weft_strategy_options *options) {
    const struct {
        const char *key;
        int *count, most;
    } counts[] = {{"data", &options->parallel.data, WEFT_MAX_RANKS},
                  {"pipeline", &options->parallel.pipeline, WEFT_MAX_RANKS},
                  {"tensor", &options->parallel.tensor, WEFT_MAX_RANKS},
                  {"micro_batches", &options->micro_batches, WEFT_MAX_MICRO_BATCHES}};
    if (!strcmp(key, "shard"))
        return read_shard(value, &options->shard);
    weft_guess guess = {.typed = key};
    weft_guess_consider(&guess, "shard");
    for (int i = 0; i < WEFT_COUNT_OF(counts); i++) {
        weft_guess_consider(&guess, counts[i].key);
        if (strcmp(key, counts[i].key) != 0)
            continue;
        json_int_t count = json_integer_value(value); /* 0 if it is no integer */
        if (count < 1 || count > counts[i].most)
            return weft_refuse("\"%s\" must be a whole number from 1 to %d", key, counts[i].most);
        *counts[i].count = (int)count;
        return NULL;
    }
    return weft_refuse("unknown field \"%s\"%s; the fields are version, data, pipeline, tensor, "
                       "micro_batches and shard",
                       key, WEFT_GUESS_TEXT(&guess));
}

static weft_status read_fields(json_t *object, weft_strategy_options *options) {
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value) {
        if (strcmp(key, "version") != 0)
            WEFT_TRY(read_field(key, value, options));
    }
    return NULL;
}

static weft_status check_version(const json_t *version) {
    if (!json_is_integer(version))
        return weft_refuse("it is not a plan, as it lacks \"version\": %d; `weft plan --save` "
                           "writes one",
                           VERSION);
    if (json_integer_value(version) != VERSION)
        return weft_refuse("it has version %" JSON_INTEGER_FORMAT
                           ", but this weft reads JSON plans of version %d",
                           json_integer_value(version), VERSION);
    return NULL;
}

static weft_status read_json(weft_bytes text, weft_strategy_options *options) {
    json_error_t error;
    json_t *object = json_loadb(text.size ? (const char *)text.data : "", text.size,
                                JSON_REJECT_DUPLICATES, &error);
    if (!object)
        return weft_refuse("it is not a plan, as it is not valid JSON: line %d: %s", error.line,
                           error.text);
    weft_status status = check_version(json_object_get(object, "version"));
    status = status ? status : read_fields(object, options);
    json_decref(object);
    return status;
}

/* Migrates the plan to the present fields, so that both versions pass the same checks. */
static weft_status read_version_1(weft_bytes bytes, weft_strategy_options *options) {
    Weft__Pb__SavedPlanV1__Plan *plan =
        weft__pb__saved_plan_v1__plan__unpack(NULL, bytes.size, bytes.data);
    bool is_sound =
        plan && plan->version == 1 && plan->n_mesh == 3 && plan->shard <= WEFT_SHARD_ALL;
    json_t *object =
        is_sound ? json_pack("{sI sI sI sI ss}", "data", (json_int_t)plan->mesh[0], "tensor",
                             (json_int_t)plan->mesh[1], "pipeline", (json_int_t)plan->mesh[2],
                             "micro_batches", (json_int_t)plan->micro_batches->n_bounds - 1,
                             "shard", shard_names[plan->shard])
                 : NULL;
    weft__pb__saved_plan_v1__plan__free_unpacked(plan, NULL);
    if (!is_sound)
        return weft_refuse("it is damaged, or is not a plan");
    WEFT_TRY_POINTER(object);
    weft_status status = read_fields(object, options);
    json_decref(object);
    return status;
}

weft_status weft_strategy_file_read(const char *path, weft_strategy_options *options) {
    const weft_parallel *given = &options->parallel;
    if (given->data || given->pipeline || given->tensor || options->micro_batches || options->shard)
        return weft_refuse(
            "--plan gives the layout, so leave out --parallel, --micro-batches and --shard");
    weft_arena scratch = {0};
    weft_bytes bytes;
    weft_status status = weft_file_map(&scratch, path, &bytes);
    if (!status)
        status = weft_within(weft_bytes_start_with(bytes, VERSION_1_PREFIX)
                                 ? read_version_1(bytes, options)
                                 : read_json(bytes, options),
                             "%s", path);
    weft_arena_release(&scratch);
    return status;
}
