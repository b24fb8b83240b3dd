/* Describing a model as JSON, and trying it on made-up shapes. */
#include "trainer/commands/inspect.h"

#include <string.h>

#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "onnx/import/record.h"
#include "onnx/intent/batch_notes.h"
#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "onnx/intent/training/warnings.h"
#include "trainer/report/json.h"
#include "trainer/session/session.h"

/* For an open axis beside the batch: a likely length, and an image's side after five halvings. */
#define GUESSED_SIZE 64

static json_t *describe_shape(weft_arena *arena, const weft_shape *shape,
                              const char *const *names) {
    json_t *sizes = json_array();
    for (int i = 0; i < shape->rank; i++)
        json_array_append_new(sizes, shape->dims[i] >= 0 ? json_integer(shape->dims[i])
                                     : names && names[i] ? weft_json_text(arena, names[i])
                                                         : json_null());
    return sizes;
}

static json_t *describe_ports(weft_arena *arena, const weft_onnx_port *ports, int count) {
    json_t *list = json_array();
    for (const weft_onnx_port *port = ports; port < ports + count; port++) {
        if (port->only_in_training) /* the decisions name it */
            continue;
        const char *dtype =
            port->unsupported_type ? port->unsupported_type : weft_dtype_name(port->dtype);
        json_t *shape =
            port->has_shape ? describe_shape(arena, &port->shape, port->axis_names) : NULL;
        json_array_append_new(list,
                              json_pack("{so ss so?}", "name", weft_json_text(arena, port->name),
                                        "dtype", dtype, "shape", shape));
    }
    return list;
}

static json_t *describe_initializers(weft_arena *arena, const weft_onnx_model *model,
                                     json_int_t *trained) {
    static const char *const uses[] = {[WEFT_ONNX_CONSTANT] = "constant",
                                       [WEFT_ONNX_FROZEN] = "frozen",
                                       [WEFT_ONNX_STATISTIC] = "statistic",
                                       [WEFT_ONNX_PARAMETER] = "parameter"};
    static const char *const sources[] = {[WEFT_ONNX_BY_STRUCTURE] = "structure",
                                          [WEFT_ONNX_BY_NAME] = "name",
                                          [WEFT_ONNX_BY_RECORD] = "exporter's record",
                                          [WEFT_ONNX_BY_WEFTS_RECORD] = "weft's record",
                                          [WEFT_ONNX_BY_FLAG] = "flag",
                                          [WEFT_ONNX_UNDECIDED] = NULL};
    json_t *list = json_array();
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *entry = &model->initializers[i];
        json_int_t elements = weft_shape_count(&entry->shape);
        bool undecided = entry->basis == WEFT_ONNX_UNDECIDED;
        *trained += entry->use == WEFT_ONNX_PARAMETER && !undecided ? elements : 0;
        json_array_append_new(
            list,
            json_pack("{so so ss so sI ss ss?}", "name", weft_json_text(arena, entry->name),
                      "original_name", weft_json_text(arena, entry->original_name), "dtype",
                      weft_dtype_name(entry->dtype), "shape",
                      describe_shape(arena, &entry->shape, NULL), "elements", elements, "use",
                      undecided ? "undecided" : uses[entry->use], "source", sources[entry->basis]));
    }
    return list;
}

static json_t *describe_operators(weft_arena *arena, const weft_onnx_operator *operators,
                                  int count) {
    json_t *list = json_array();
    for (const weft_onnx_operator *entry = operators; entry < operators + count; entry++)
        json_array_append_new(
            list, json_pack("{so si so sb}", "type", weft_json_text(arena, entry->type), "count",
                            entry->count, "first_node", weft_json_text(arena, entry->first_node),
                            "supported", entry->supported));
    return list;
}

static json_t *describe_lines(weft_arena *arena, weft_strings lines) {
    json_t *list = json_array();
    for (int i = 0; i < lines.count; i++)
        json_array_append_new(list, weft_json_text(arena, lines.items[i]));
    return list;
}

static json_t *describe_decisions(weft_arena *arena, const weft_onnx_model *model) {
    json_t *list = json_array();
    for (int i = 0; i < model->decision_count; i++) {
        const weft_onnx_decision *entry = &model->decisions[i];
        json_array_append_new(list, json_pack("{so so so}", "subject",
                                              weft_json_text(arena, entry->subject), "answer",
                                              weft_json_text(arena, entry->answer), "source",
                                              weft_json_text(arena, entry->source)));
    }
    return list;
}

static weft_status apply_shape(weft_onnx_model *model, const char *given) {
    const char *equals = strrchr(given, '=');
    for (int i = 0; equals && i < model->input_count; i++) {
        weft_onnx_port *port = &model->inputs[i];
        size_t length = (size_t)(equals - given);
        if (strncmp(port->name, given, length) != 0 || port->name[length])
            continue;
        int rank = port->has_shape ? port->shape.rank : WEFT_ANY_RANK;
        port->has_shape = true;
        return weft_within(weft_shape_parse(equals + 1, rank, true, &port->shape), "--shape %s",
                           port->name);
    }
    return weft_refuse("--shape %s: expected NAME=SIZES, with the name of an input of %s", given,
                       model->path);
}

/* A `batch` of 0 keeps a fixed one. Sets *guessed if the data might have other sizes or values. */
static weft_status make_up_feed(weft_arena *arena, const weft_onnx_model *model, int64_t batch,
                                weft_onnx_feed *feed, bool *guessed) {
    weft_tensor *inputs;
    bool *batched;
    WEFT_TRY(weft_onnx_check_support(model));
    WEFT_TRY_NEW(arena, inputs, model->input_count);
    WEFT_TRY_NEW(arena, batched, model->input_count);
    *feed = (weft_onnx_feed){model, inputs, batched, .evaluate = weft_cpu_evaluate};
    for (int i = 0; i < model->input_count; i++) {
        const weft_onnx_port *port = &model->inputs[i];
        weft_tensor *input = &inputs[i];
        *input = (weft_tensor){.dtype = port->dtype, .shape = port->shape};
        int64_t *sizes = input->shape.dims;
        bool has_batch = sizes[0] < 0;
        bool one_more = port->ragged.offsets == port && port->ragged.last_offset;
        sizes[0] = has_batch ? 2 + one_more : batch && port->shape.rank ? batch : sizes[0];
        for (int axis = 1; axis < port->shape.rank; axis++) {
            *guessed |= sizes[axis] < 0;
            sizes[axis] = sizes[axis] < 0 ? GUESSED_SIZE : sizes[axis];
        }
        if (port->shape.rank && !port->ragged.offsets && !feed->rows)
            feed->rows = sizes[0];
        /* As for data: only arrays with equally many rows can be cut into batches together. */
        batched[i] =
            feed->rows && port->shape.rank && !port->ragged.offsets && sizes[0] == feed->rows;
        WEFT_TRY(weft_shape_check(&input->shape));
        *guessed |= !port->has_shape || (!has_batch && port->shape.rank < 2 &&
                                         weft_may_decide_a_shape(port->is_setting, input));
    }
    return NULL;
}

/* Plans a step and binds its kernels. Training is tried on the mean of the first output. */
static weft_status try_to_plan(weft_arena *arena, weft_onnx_model *model, weft_purpose purpose,
                               int64_t batch, bool *guessed) {
    weft_step_request request = {.purpose = purpose,
                                 .target.kind = WEFT_LOSS_OUTPUT,
                                 .optimizer = &(weft_optimizer){.learning_rate = 1}};
    if (purpose == WEFT_TRAINING)
        WEFT_TRY(weft_onnx_ask_for_training(model, 0));
    WEFT_TRY(make_up_feed(arena, model, batch, &request.feed, guessed));
    weft_graph step = {.arena = arena};
    weft_step_facts facts;
    weft_plan plan;
    weft_device device;
    weft_worker *worker;
    weft_program *program;
    WEFT_TRY(weft_build_step(&request, &step, &facts));
    WEFT_TRY(weft_partition(&step, 0, 1, &plan));
    WEFT_TRY(weft_cpu_device_open(arena, 1, true, &device));
    WEFT_TRY(weft_worker_open(arena, &device, NULL, &worker));
    return weft_worker_bind(worker, &plan, false, &program);
}

/* The made-up size of an open batch is a guess too, but only a requirement can depend on it. */
static bool may_need_another_batch(const weft_onnx_model *model, weft_status problem) {
    for (int i = 0; problem && i < model->input_count; i++)
        if (model->inputs[i].shape.dims[0] < 0)
            return strstr(weft_status_message(problem), WEFT_ONNX_UNMET_REQUIREMENT) != NULL;
    return false;
}

/* Sets `key` to true or false, or to null if a guess may be to blame. */
static void add_verdict(weft_arena *arena, json_t *document, const char *key, const char *why_key,
                        weft_onnx_model *model, weft_purpose purpose, int64_t batch) {
    bool guessed = false;
    weft_status problem = try_to_plan(arena, model, purpose, batch, &guessed);
    guessed |= may_need_another_batch(model, problem);
    json_object_set_new(document, key, problem && guessed ? json_null() : json_boolean(!problem));
    json_object_set_new(document, why_key,
                        problem ? weft_json_text(arena, weft_status_message(problem))
                                : json_null());
    weft_status_free(problem);
}

/* Another batch size than the model fixes, if it takes that; else 0, with a warning if it pins. */
static int64_t try_another_batch(weft_arena *arena, weft_onnx_model *model, json_t *warnings) {
    int64_t fixed =
        model->input_count && model->inputs->shape.rank ? model->inputs->shape.dims[0] : 0;
    if (fixed <= 0)
        return 0;
    bool guessed = false;
    weft_status problem = try_to_plan(arena, model, WEFT_INFERENCE, fixed + 1, &guessed);
    if (problem && strstr(weft_status_message(problem), "pins the batch size"))
        json_array_append_new(warnings, weft_json_text(arena, weft_status_message(problem)));
    int64_t batch = problem ? 0 : fixed + 1;
    weft_status_free(problem);
    return batch;
}

/* A model that cannot be imported has no such decisions, and the verdicts say why. */
static void note_batch(weft_arena *arena, weft_onnx_model *model) {
    weft_onnx_feed feed;
    bool guessed = false;
    if (weft_passes(make_up_feed(arena, model, 0, &feed, &guessed)))
        weft_status_free(weft_intent_note_batch(arena, model, &feed));
}

static weft_status add_verdicts(weft_arena *arena, weft_onnx_model *model, json_t *document) {
    WEFT_TRY(weft_onnx_ask_for(model, WEFT_ONNX_ALL_OUTPUTS));
    add_verdict(arena, document, "runs", "problem", model, WEFT_INFERENCE, 0);
    note_batch(arena, model);
    WEFT_TRY(weft_onnx_ask_for(model, 0));
    int64_t batch = try_another_batch(arena, model, json_object_get(document, "warnings"));
    /* That size suits the evaluation graph, but a training graph has requirements of its own. */
    add_verdict(arena, document, "trains", "training_problem", model, WEFT_TRAINING,
                model->record ? 0 : batch);
    return NULL;
}

weft_status weft_command_inspect(weft_arena *arena, const weft_inspect_options *options,
                                 char **json) {
    weft_onnx_file *file;
    weft_onnx_operator *operators;
    int operator_count;
    weft_strings warnings;
    WEFT_TRY(weft_onnx_read(arena, options->model, &file));
    weft_onnx_model *model = weft_onnx_file_model(file);
    WEFT_TRY(weft_intent_decide(arena, model));
    WEFT_TRY(weft_intent_choose_parameters(model, options->freeze, options->train));
    WEFT_TRY(weft_onnx_ask_for_everything(model));
    WEFT_TRY(weft_onnx_list_operators(arena, model, &operators, &operator_count));
    WEFT_TRY(weft_onnx_list_warnings(arena, model, WEFT_BATCH_NORM_AS_EXPORTED, &warnings));
    for (int i = 0; i < options->shapes.count; i++)
        WEFT_TRY(apply_shape(model, options->shapes.items[i]));

    json_int_t trained = 0;
    json_t *initializers = describe_initializers(arena, model, &trained);
    json_t *document = json_pack(
        "{so so sI so so so sI so so}", "model", weft_json_text(arena, model->path), "producer",
        weft_json_text(arena, model->producer), "opset", (json_int_t)model->opset, "inputs",
        describe_ports(arena, model->inputs, model->input_count), "outputs",
        describe_ports(arena, model->outputs, model->output_count), "initializers", initializers,
        "parameters", trained, "operators", describe_operators(arena, operators, operator_count),
        "warnings", describe_lines(arena, warnings));
    weft_status status = add_verdicts(arena, model, document);
    json_object_set_new(document, "decisions", describe_decisions(arena, model));
    if (status)
        json_decref(document);
    return status ? status : weft_json_dump(document, json);
}
