/* The search: each mesh is partitioned and estimated, with as few micro-batches and as little
 * sharding as it needs to be fast and to fit. */
#include "coordinator/search/search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/partition/partition.h"

/* Plain data parallelism is the most predictable, so another strategy must promise this much more.
 */
#define LEAST_GAIN 0.04
#define LEAST_SECONDS_GAINED 5e-4

/* Tensor parallelism exchanges in every layer, so a wider axis does not pay. */
#define WIDEST_TENSOR_AXIS 16

#define MEBIBYTE 1048576.0

typedef struct searcher {
    weft_arena *arena;
    const weft_graph *step;
    int64_t samples;
    weft_strategy_options options;
    const weft_machine *machine;
    weft_ranking ranking;
    bool trains, may_cut_batch;
    double arithmetic_seconds; /* of the whole step, on one rank */
    double best_seconds;       /* of those that fit */
    weft_status refusal;       /* the first */
} searcher;

static bool is_given(const weft_parallel *parallel) {
    return parallel->data || parallel->pipeline || parallel->tensor;
}

static weft_mesh mesh_of(const weft_parallel *given) {
    return (weft_mesh){{given->data + !given->data, given->tensor + !given->tensor,
                        given->pipeline + !given->pipeline}};
}

weft_status weft_check_strategy_options(const weft_strategy_options *options) {
    const weft_parallel *given = &options->parallel;
    if (given->data < 0 || given->pipeline < 0 || given->tensor < 0)
        return weft_refuse("--parallel takes positive sizes");
    if (options->ranks < 1 || options->ranks > WEFT_MAX_RANKS)
        return weft_refuse("a job has from 1 to %d ranks, not %d", WEFT_MAX_RANKS, options->ranks);
    if (options->micro_batches < 0 || options->micro_batches > WEFT_MAX_MICRO_BATCHES)
        return weft_refuse("--micro-batches is %d, but must be from 1 to %d",
                           options->micro_batches, WEFT_MAX_MICRO_BATCHES);
    if ((size_t)options->shard > WEFT_SHARD_ALL || options->memory_limit < 0)
        return weft_refuse("unknown --shard, or a negative --memory-limit");
    weft_strategy strategy = {.mesh = mesh_of(given), .micro_batches = 1};
    const int *sizes = strategy.mesh.sizes;
    double needed = (double)sizes[0] * sizes[1] * sizes[2];
    if (is_given(given) && needed != options->ranks)
        return weft_refuse(
            "%s needs %.0f rank%s, but the job has %d; start it with mpirun -np %.0f",
            weft_describe_strategy(&strategy).text, needed, needed == 1 ? "" : "s", options->ranks,
            needed);
    return NULL;
}

weft_strategy_text weft_describe_strategy(const weft_strategy *strategy) {
    static const struct {
        const char *name;
        weft_mesh_axis axis;
    } axes[] = {
        {"data", WEFT_DATA_AXIS}, {"pipeline", WEFT_PIPELINE_AXIS}, {"tensor", WEFT_TENSOR_AXIS}};
    weft_strategy_text made;
    const int *sizes = strategy->mesh.sizes;
    bool alone = sizes[0] == 1 && sizes[1] == 1 && sizes[2] == 1;
    char *at = made.text, *end = made.text + sizeof made.text;
    for (int i = 0; i < WEFT_COUNT_OF(axes); i++)
        if (sizes[axes[i].axis] > 1 || (alone && i == 0))
            at += snprintf(at, (size_t)(end - at), "%s%s=%d", at == made.text ? "--parallel " : ",",
                           axes[i].name, sizes[axes[i].axis]);
    if (strategy->micro_batches > 1 || sizes[WEFT_PIPELINE_AXIS] > 1)
        at += snprintf(at, (size_t)(end - at), " --micro-batches %d", strategy->micro_batches);
    if (strategy->shard > WEFT_SHARD_NONE)
        (void)snprintf(at, (size_t)(end - at), " --shard %s",
                       strategy->shard == WEFT_SHARD_ALL ? "all" : "optimizer");
    return made;
}

/* Decides where updates run. Hoisting one would hold up another stage, or wait for a sum that could
 * travel meanwhile, so it is for a single stage whose sums are complete once they have started. An
 * update through the window runs on one thread of each rank, where any other has all threads. */
static weft_strategy fit_to_machine(weft_strategy strategy, const weft_machine *machine) {
    const weft_mesh *mesh = &strategy.mesh;
    int ranks = weft_mesh_ranks(mesh), data_ranks = mesh->sizes[WEFT_DATA_AXIS];
    bool sums_at_once = machine->has_window && ranks <= machine->ranks_per_node;
    strategy.hoists_updates =
        machine->threads && mesh->sizes[WEFT_PIPELINE_AXIS] == 1 && (ranks == 1 || sums_at_once);
    strategy.has_window = machine->has_window && data_ranks > 1 && data_ranks >= machine->threads &&
                          !weft_crosses_nodes(machine, mesh, WEFT_DATA_AXIS);
    strategy.prefetches = machine->overlaps &&
                          (mesh->sizes[WEFT_PIPELINE_AXIS] > 1 || strategy.shard > WEFT_SHARD_NONE);
    strategy.work_per_byte = machine->work_per_byte;
    return strategy;
}

static weft_status estimate_candidate(searcher *s, weft_arena *scratch, weft_candidate *candidate) {
    weft_plan plan;
    weft_estimate estimate;
    WEFT_TRY(weft_partition_as(scratch, s->step, s->samples, &candidate->strategy,
                               &(weft_placement_table){.arena = scratch}, &plan));
    WEFT_TRY(weft_estimate_plan(scratch, &plan, s->machine, &estimate));
    double limit =
        s->options.memory_limit > 0 ? s->options.memory_limit : s->options.memory_at_hand;
    candidate->seconds = estimate.seconds;
    candidate->memory_bytes = estimate.memory_bytes;
    candidate->fits = limit == 0 || estimate.memory_bytes <= limit;
    return NULL;
}

static weft_status measure(searcher *s, weft_candidate *candidate) {
    weft_arena scratch = {0};
    weft_status status = estimate_candidate(s, &scratch, candidate);
    weft_arena_release(&scratch);
    return status;
}

/* --shard optimizer is there to save memory, so it splits the weights too if that saves more. It
 * does where one weight is much of the model, whose whole copy and whole gradient then need not
 * exist together, and under bfloat16, where a gathered weight is freed once it is rounded.
 *
 * Split weights are gathered at the start of a step and not at its end, so where exchanges overlap,
 * the forward pass hides those gathers. */
static weft_status split_weights_if_better(searcher *s, weft_candidate *candidate) {
    weft_candidate split = *candidate;
    split.strategy.splits_weights = true;
    WEFT_TRY(measure(s, &split));
    bool is_faster = s->machine->overlaps && split.fits && split.seconds < candidate->seconds;
    *candidate = is_faster || split.memory_bytes < candidate->memory_bytes ? split : *candidate;
    return NULL;
}

/* A strategy that the graph refuses gets an infinite time, and is not ranked. */
static weft_status consider(searcher *s, weft_strategy strategy, weft_candidate *candidate) {
    *candidate = (weft_candidate){fit_to_machine(strategy, s->machine), INFINITY, INFINITY, false};
    weft_status status = measure(s, candidate);
    if (!status && strategy.shard == WEFT_SHARD_OPTIMIZER)
        status = split_weights_if_better(s, candidate);
    if (!status && !candidate->fits && candidate->strategy.prefetches) {
        candidate->strategy.prefetches = false;
        status = measure(s, candidate);
    }
    if (weft_status_code(status) == WEFT_REFUSED) {
        s->refusal = weft_first_error(s->refusal, status);
        return NULL;
    }
    WEFT_TRY(status);
    WEFT_TRY_APPEND(s->arena, s->ranking.candidates, s->ranking.count, *candidate);
    s->best_seconds = candidate->fits ? fmin(s->best_seconds, candidate->seconds) : s->best_seconds;
    return NULL;
}

/* Doubles the micro-batches for as long as that gains time, or memory that is lacking. */
static weft_status climb(searcher *s, weft_strategy strategy, weft_candidate *best) {
    int stages = strategy.mesh.sizes[WEFT_PIPELINE_AXIS];
    double most = fmin(ceil((double)s->samples / strategy.mesh.sizes[WEFT_DATA_AXIS]),
                       WEFT_MAX_MICRO_BATCHES);
    bool is_free = !s->options.micro_batches && s->may_cut_batch &&
                   (stages > 1 || !is_given(&s->options.parallel));
    strategy.micro_batches =
        is_free ? (int)fmin(stages, most) : s->options.micro_batches + !s->options.micro_batches;
    WEFT_TRY(consider(s, strategy, best));
    if (is_free && isinf(best->seconds) && strategy.micro_batches > 1) {
        s->may_cut_batch = false;
        return climb(s, strategy, best);
    }
    while (is_free && strategy.micro_batches < most && (stages > 1 || !best->fits)) {
        /* Without its bubble, a pipeline would take this long. */
        double count = strategy.micro_batches, ideal = best->seconds * count / (count + stages - 1);
        weft_candidate next;
        if (ideal > s->best_seconds)
            break;
        strategy.micro_batches = (int)fmin(2 * count, most);
        WEFT_TRY(consider(s, strategy, &next));
        bool gains = best->fits ? next.fits && next.seconds < 0.99 * best->seconds
                                : next.fits || next.memory_bytes < 0.97 * best->memory_bytes;
        if (!gains)
            break;
        *best = next;
    }
    return NULL;
}

/* A lower bound: the arithmetic alone, with the shortest pipeline bubble that the batch allows. */
static double least_seconds(const searcher *s, const weft_mesh *mesh) {
    double most = fmax(1, ceil((double)s->samples / mesh->sizes[WEFT_DATA_AXIS]));
    return s->arithmetic_seconds / s->options.ranks *
           (1 + (mesh->sizes[WEFT_PIPELINE_AXIS] - 1) / most);
}

static weft_status try_mesh(searcher *s, weft_mesh mesh) {
    weft_candidate best;
    if (least_seconds(s, &mesh) > s->best_seconds)
        return NULL;
    bool is_free =
        !s->options.shard && !is_given(&s->options.parallel) && mesh.sizes[WEFT_DATA_AXIS] > 1;
    weft_strategy strategy = {mesh, 1,
                              .shard = s->options.shard ? s->options.shard : WEFT_SHARD_NONE};
    WEFT_TRY(climb(s, strategy, &best));
    if (is_free && s->trains && (!best.fits || best.seconds < 1.5 * s->best_seconds)) {
        strategy.shard = WEFT_SHARD_OPTIMIZER;
        WEFT_TRY(climb(s, strategy, &best));
    }
    strategy.shard = WEFT_SHARD_ALL;
    return is_free && !best.fits ? climb(s, strategy, &best) : NULL;
}

static weft_status try_meshes(searcher *s) {
    int ranks = s->options.ranks, layers = 0;
    s->may_cut_batch = s->samples > 1;
    for (int i = 0; i < s->step->value_count; i++) {
        layers += s->step->values[i]->role == WEFT_VARIABLE;
        s->may_cut_batch = s->may_cut_batch && !s->step->values[i]->counts_samples;
    }
    s->arithmetic_seconds = 0;
    for (int n = 0; n < s->step->node_count; n++) {
        const weft_node *node = s->step->nodes[n];
        s->trains = s->trains || node->op->updates;
        s->arithmetic_seconds += weft_node_cost(node) / weft_rate_for(s->machine, node);
    }
    if (is_given(&s->options.parallel))
        return try_mesh(s, mesh_of(&s->options.parallel));
    for (int stages = 1; stages <= ranks && (stages == 1 || stages <= layers); stages++)
        for (int tensor = 1; ranks % stages == 0 && tensor <= WIDEST_TENSOR_AXIS; tensor++)
            if (ranks / stages % tensor == 0)
                WEFT_TRY(try_mesh(s, (weft_mesh){{ranks / stages / tensor, tensor, stages}}));
    return NULL;
}

static double handicapped(const weft_candidate *c) {
    const weft_strategy *strategy = &c->strategy;
    bool plain = strategy->mesh.sizes[WEFT_DATA_AXIS] == weft_mesh_ranks(&strategy->mesh) &&
                 strategy->shard == WEFT_SHARD_NONE;
    bool only_data = strategy->mesh.sizes[WEFT_DATA_AXIS] == weft_mesh_ranks(&strategy->mesh);
    double extra = LEAST_GAIN * c->seconds + LEAST_SECONDS_GAINED;
    return c->seconds + (plain ? 0 : only_data ? 0.99 * extra : extra);
}

static int compare(const void *left, const void *right) {
    const weft_candidate *a = left, *b = right;
    if (a->fits != b->fits)
        return a->fits ? -1 : 1;
    double difference =
        a->fits ? handicapped(a) - handicapped(b) : a->memory_bytes - b->memory_bytes;
    return (difference > 0) - (difference < 0);
}

static weft_status search(searcher *s) {
    s->best_seconds = INFINITY;
    s->ranking = (weft_ranking){0};
    weft_status status = try_meshes(s), refusal = s->refusal;
    s->refusal = NULL;
    if (status || s->ranking.count == 0)
        return weft_first_error(status, refusal);
    weft_status_free(refusal);
    qsort(s->ranking.candidates, (size_t)s->ranking.count, sizeof(weft_candidate), compare);
    return NULL;
}

/* Refuses, and says what would fit: first on the same ranks with the flags left free, and then
 * on more ranks. */
static weft_status refuse_memory(searcher *s) {
    const weft_candidate least = s->ranking.candidates[0];
    int ranks = s->options.ranks;
    char remedy[256] = "; so would a smaller --batch or model";
    bool is_hopeless = s->options.memory_limit <= s->machine->base_bytes;
    if (is_hopeless)
        (void)snprintf(remedy, sizeof remedy, "; a rank needs %.0f MiB for any model",
                       s->machine->base_bytes / MEBIBYTE);
    s->options =
        (weft_strategy_options){.ranks = ranks,
                                .micro_batches = s->may_cut_batch ? 0 : s->options.micro_batches,
                                .memory_limit = s->options.memory_limit};
    for (; !is_hopeless && s->options.ranks <= 16 * ranks && s->options.ranks <= WEFT_MAX_RANKS;
         s->options.ranks *= 2) {
        WEFT_TRY(search(s));
        const weft_candidate *best = s->ranking.candidates;
        if (best && best->fits) {
            (void)snprintf(remedy, sizeof remedy, "; so would %d rank%s with %s (%.0f MiB)",
                           s->options.ranks, s->options.ranks == 1 ? "" : "s",
                           weft_describe_strategy(&best->strategy).text,
                           ceil(best->memory_bytes / MEBIBYTE));
            break;
        }
    }
    return weft_refuse(
        "nothing fits in --memory-limit %.0f MiB: the least is %s. A limit of %.0f MiB would do%s",
        s->options.memory_limit / MEBIBYTE, weft_describe_strategy(&least.strategy).text,
        ceil(least.memory_bytes / MEBIBYTE), remedy);
}

weft_status weft_search(weft_arena *arena, const weft_graph *step, int64_t samples,
                        const weft_strategy_options *options, const weft_machine *machine,
                        weft_ranking *ranking) {
    searcher s = {arena, step, samples, *options, machine, .refusal = NULL};
    WEFT_TRY(weft_check_strategy_options(options));
    WEFT_TRY(search(&s));
    *ranking = s.ranking;
    const weft_candidate *best = s.ranking.candidates;
    return options->memory_limit > 0 && best && !best->fits ? refuse_memory(&s) : NULL;
}
