/* Planning the first batch as a job would, for a machine like this host, and describing the plan.
 */
#include "trainer/commands/explain.h"

#include "coordinator/dot.h"
#include "coordinator/verify_exchanges.h"
#include "devices/gpu.h"
#include "ops/elementwise.h"
#include "ops/exchange.h"
#include "proto/plan.h"
#include "trainer/loader/files.h"
#include "trainer/loader/preprocessing.h"
#include "trainer/report/json.h"
#include "trainer/session/strategy_file.h"

enum {
    MAX_RUNNERS_UP = 8,
    CPU_RANKS_PER_NODE = 64,
    GPU_RANKS_PER_NODE = 8
};

typedef struct explanation {
    weft_explain_options options;
    weft_train_options job;
    weft_session session; /* of no job: only its model and its compiler are used */
    weft_plan plan;
    weft_estimate estimate;
    weft_bytes encoded;
    int64_t exchanges;
} explanation;

static json_t *describe_candidate(const weft_candidate *candidate) {
    const weft_strategy *strategy = &candidate->strategy;
    const int *sizes = strategy->mesh.sizes;
    return json_pack("{ss si si si si ss sf sI sb}", "flags", weft_describe_strategy(strategy).text,
                     "data", sizes[WEFT_DATA_AXIS], "pipeline", sizes[WEFT_PIPELINE_AXIS], "tensor",
                     sizes[WEFT_TENSOR_AXIS], "micro_batches", strategy->micro_batches, "shard",
                     weft_shard_name(strategy->shard), "seconds", candidate->seconds,
                     "memory_bytes", (json_int_t)candidate->memory_bytes, "fits", candidate->fits);
}

static json_t *describe_runners_up(const weft_ranking *ranking) {
    json_t *list = json_array();
    for (int i = 1; i < ranking->count && i <= MAX_RUNNERS_UP; i++)
        json_array_append_new(list, describe_candidate(&ranking->candidates[i]));
    return list;
}

static json_t *describe_stages(const explanation *e) {
    json_t *list = json_array();
    int ranks = weft_mesh_stride(&e->plan.mesh, WEFT_PIPELINE_AXIS);
    for (int s = 0; s < e->plan.mesh.sizes[WEFT_PIPELINE_AXIS]; s++) {
        const weft_stage_estimate *stage = &e->estimate.stages[s];
        json_array_append_new(
            list, json_pack("{si si sI sI sI sI sf sf sf}", "first_rank", s * ranks, "last_rank",
                            (s + 1) * ranks - 1, "memory_bytes", (json_int_t)stage->memory_bytes,
                            "variable_bytes", (json_int_t)stage->variable_bytes, "activation_bytes",
                            (json_int_t)stage->activation_bytes, "exchanged_bytes",
                            (json_int_t)stage->exchanged_bytes, "operations", stage->operations,
                            "compute_seconds", stage->compute_seconds, "exchange_seconds",
                            stage->exchange_seconds));
    }
    return list;
}

/* Sharded weights are gathered by design. Anything else is a place where the splitting ends. */
static json_t *describe_replicated(weft_arena *arena, const weft_graph *graph) {
    json_t *list = json_array();
    for (int n = 0; n < graph->node_count; n++) {
        const weft_node *node = graph->nodes[n];
        int axis = weft_conversion_axis(node);
        if (node->op != &weft_op_all_gather)
            continue;
        if (axis == WEFT_DATA_AXIS &&
            (node->inputs[0]->role == WEFT_VARIABLE || weft_master_weight(node->inputs[0])))
            continue;
        json_array_append_new(list, json_pack("{so sb ss ss sI}", "node",
                                              weft_json_text(arena, node->origin), "backward",
                                              node->section == WEFT_BACKWARD, "axis",
                                              axis == WEFT_DATA_AXIS ? "data" : "tensor", "shape",
                                              WEFT_SHAPE_TEXT(&node->inputs[0]->shape), "bytes",
                                              (json_int_t)weft_value_bytes(node->inputs[0])));
    }
    return list;
}

static json_t *count_exchanges(const weft_graph *graph) {
    json_t *counts = json_object();
    for (int n = 0; n < graph->node_count; n++) {
        const char *name = graph->nodes[n]->op->name;
        if (graph->nodes[n]->op->exchanges)
            json_object_set_new(
                counts, name, json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    return counts;
}

/* The least that is free on any of the first `most` GPUs, or 0 if this host has none. A GPU that
 * another process keeps to itself counts whole. */
static double free_on_gpus(int most) {
    int count;
    size_t least = 0;
    if (!weft_passes(weft_gpu_count(&count)))
        return 0;
    for (int index = 0; index < count && index < most; index++) {
        weft_gpu gpu = {0};
        if (!weft_passes(weft_gpu_free_memory(index, &gpu.memory)))
            weft_status_free(weft_gpu_describe(index, &gpu));
        least = index && least < gpu.memory ? least : gpu.memory;
    }
    return (double)least;
}

static int ranks_per_node(const explanation *e, int usual) {
    int asked = e->options.ranks_per_node ? e->options.ranks_per_node : usual;
    return asked < e->session.compiler.options.ranks ? asked : e->session.compiler.options.ranks;
}

/* Every node is taken to be like this host, and within this process's limits. */
static weft_status choose_machine(explanation *e) {
    weft_compiler *compiler = &e->session.compiler;
    int gpus = ranks_per_node(e, GPU_RANKS_PER_NODE);
    double gpu_memory = e->job.device == WEFT_DEVICE_CPU ? 0 : free_on_gpus(gpus);
    if (e->job.device == WEFT_DEVICE_CUDA || gpu_memory > 0) {
        weft_compiler_target_gpus(compiler, gpus, true, gpu_memory);
        return NULL;
    }
    int per_node = ranks_per_node(e, CPU_RANKS_PER_NODE);
    weft_cores *cores = &e->session.cores;
    WEFT_TRY(weft_cores_find(cores));
    compiler->options.memory_at_hand =
        weft_cores_allowance(cores, 1, 0, WEFT_MEMORY_BYTES) / per_node;
    int threads = weft_cores_share(cores, 1, 0).threads / per_node;
    compiler->machine =
        weft_cpu_machine(e->job.threads ? e->job.threads : threads + !threads, per_node);
    return NULL;
}

static weft_status make_plan(explanation *e) {
    weft_session *session = &e->session;
    const weft_train_options *job = &e->job;
    weft_loader loader;
    weft_batch_intent intent;
    weft_step_facts facts;
    WEFT_TRY(
        weft_normalizations_parse(&session->arena, session->normalize, &session->normalizations));
    WEFT_TRY(weft_loader_open(session, job->data,
                              session->trains ? WEFT_ACTION_STEP : WEFT_ACTION_RUN, job->batch,
                              &loader));
    weft_batch batch = weft_loader_batch(&loader, (weft_order){0}, 0);
    WEFT_TRY(weft_interpret(&session->compiler, &session->arena, &batch, &intent));
    weft_preprocessing *arrays; /* only to refuse what training would */
    WEFT_TRY_NEW(&session->arena, arrays, weft_batch_input_count(&session->signature));
    WEFT_TRY(weft_preprocessing_decide(session, &batch, arrays));
    /* A few samples are enough to plan for a batch of any size. */
    batch.samples = job->batch ? job->batch : batch.samples;
    return weft_compile(&session->compiler, &session->arena, &batch, &intent, NULL, &e->plan,
                        &facts);
}

static weft_status write_file(explanation *e, const char *path, weft_bytes bytes) {
    weft_new_file *file;
    if (weft_same_file(path, e->job.model))
        return weft_refuse("%s is the model, and would be lost; write elsewhere", path);
    WEFT_TRY(weft_onnx_check_files(e->session.file));
    WEFT_TRY(weft_file_create(&e->session.arena, path, &file));
    WEFT_TRY(weft_file_write(file, bytes.data, bytes.size));
    return weft_file_commit(file);
}

static weft_status save_strategy(explanation *e) {
    weft_strategy strategy = e->session.compiler.ranking.candidates[0].strategy;
    weft_bytes text;
    strategy.micro_batches =
        e->plan.micro_batches; /* a small batch has fewer than were asked for */
    WEFT_TRY(weft_strategy_file_encode(&e->session.arena, &strategy, &text));
    return write_file(e, e->options.save, text);
}

static weft_status explain(explanation *e, const weft_model_spec *spec, char **json) {
    weft_session *session = &e->session;
    weft_arena *arena = &session->arena;
    const weft_train_options *job = &e->job;
    WEFT_TRY(weft_session_configure(session, spec));
    WEFT_TRY(weft_compiler_start(arena, job, e->options.ranks, &session->compiler));
    WEFT_TRY(choose_machine(e));
    WEFT_TRY(weft_session_read_model(session, spec));
    WEFT_TRY(make_plan(e));
    WEFT_TRY(weft_estimate_plan(arena, &e->plan, &session->compiler.machine, &e->estimate));
    WEFT_TRY(weft_verify_exchanges(&e->plan, &e->exchanges));
    WEFT_TRY(weft_plan_encode(arena, &e->plan, &e->encoded));
    if (e->options.dot) {
        weft_bytes drawing;
        WEFT_TRY(weft_draw_plan(arena, &e->plan, &e->estimate, &drawing));
        WEFT_TRY(write_file(e, e->options.dot, drawing));
    }
    if (e->options.save)
        WEFT_TRY(save_strategy(e));

    const weft_ranking *ranking = &session->compiler.ranking;
    double limit =
        job->memory_limit ? (double)job->memory_limit : session->compiler.options.memory_at_hand;
    return weft_json_dump(
        json_pack(
            "{so si si sI sI so so so so so sI sI}", "model", weft_json_text(arena, job->model),
            "ranks", weft_mesh_ranks(&e->plan.mesh), "ranks_per_node",
            session->compiler.machine.ranks_per_node, "memory_limit_bytes", (json_int_t)limit,
            "batch", (json_int_t)e->plan.first_samples[e->plan.micro_batches], "chosen",
            describe_candidate(ranking->candidates), "runners_up", describe_runners_up(ranking),
            "stages", describe_stages(e), "collectives", count_exchanges(&e->plan.graph),
            "replicated", describe_replicated(arena, &e->plan.graph), "verified_exchanges",
            (json_int_t)e->exchanges, "plan_bytes", (json_int_t)e->encoded.size),
        json);
}

weft_status weft_command_explain(const weft_explain_options *options, const weft_model_spec *spec,
                                 char **json) {
    explanation e = {.options = *options, .job = spec->options};
    weft_status status = explain(&e, spec, json);
    weft_arena_release(&e.session.arena);
    return status;
}
