/* An ONNX file: read, described, imported, differentiated, and placed on several ranks. */
#include <string.h>

#include "coordinator/partition/partition.h"
#include "devices/cpu/cpu.h"
#include "graph/passes.h"
#include "onnx/file/file.h"
#include "onnx/import/import.h"
#include "onnx/intent/batch.h"
#include "onnx/intent/intent.h"
#include "onnx/intent/training/freezing.h"
#include "onnx/intent/training/warnings.h"
#include "tests/fuzz/readers.h"
#include "trainer/session/step_graph.h"

enum {
    FREE_SIZE = 2, /* of an axis that the model leaves open */
    /* The builder's own limits take seconds to reach, in which thousands of files can be tried. */
    MOST_VALUES = 1 << 12,
    MOST_BYTES = 1 << 20
};

static weft_status open_model(weft_arena *arena, const char *folder, weft_bytes input,
                              weft_onnx_model **model) {
    static const uint8_t weights[64] = {1};
    const char *path;
    weft_onnx_file *file;
    weft_strings warnings;
    if (memmem(input.data, input.size, "location", strlen("location")))
        WEFT_TRY(put_input(arena, folder, "weights", (weft_bytes){weights, sizeof weights}, &path));
    WEFT_TRY(put_input(arena, folder, "model.onnx", input, &path));
    WEFT_TRY(weft_onnx_read(arena, path, &file));
    *model = weft_onnx_file_model(file);
    WEFT_TRY(weft_intent_decide(arena, *model));
    WEFT_TRY(weft_intent_choose_parameters(*model, (weft_strings){0}, (weft_strings){0}));
    WEFT_TRY(weft_onnx_list_warnings(arena, *model, WEFT_BATCH_NORM_AS_EXPORTED, &warnings));
    return weft_onnx_check_support(*model);
}

/* As the model declares them, but with `more` samples. */
static weft_status make_up_inputs(weft_arena *arena, const weft_onnx_model *model, int more,
                                  weft_tensor **inputs) {
    WEFT_TRY_NEW(arena, *inputs, model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        weft_shape shape = model->inputs[i].shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] =
                (shape.dims[axis] < 0 ? FREE_SIZE : shape.dims[axis]) + (axis ? 0 : more);
        WEFT_TRY(weft_shape_check(&shape));
        (*inputs)[i] = (weft_tensor){.dtype = model->inputs[i].dtype, .shape = shape};
    }
    return NULL;
}

static weft_status import(weft_arena *arena, const weft_onnx_model *model,
                          const weft_tensor *inputs, bool training) {
    weft_graph graph = {.arena = arena};
    weft_builder b;
    weft_value **values;
    WEFT_TRY_NEW(arena, values, model->input_count);
    weft_builder_start(&b, &graph, weft_cpu_evaluate);
    b.values_left = MOST_VALUES;
    b.bytes_left = MOST_BYTES;
    for (int i = 0; i < model->input_count; i++)
        values[i] = weft_input(&b, model->inputs[i].name, inputs[i].dtype, inputs[i].shape);
    weft_onnx_lower(&b, &(weft_onnx_import){.model = model,
                                            .inputs = values,
                                            .training = training,
                                            .random_key = weft_scalar(&b, WEFT_U64, 1)});
    WEFT_TRY(weft_builder_finish(&b));
    WEFT_TRY(weft_graph_prune(&graph));
    return weft_graph_verify(&graph);
}

static weft_status build_step(weft_onnx_model *model, weft_graph *step, int64_t *samples) {
    weft_tensor *inputs;
    weft_step_facts facts;
    if (model->record)
        WEFT_TRY(weft_onnx_ask_for_training(model, 0));
    WEFT_TRY(make_up_inputs(step->arena, model, 0, &inputs));
    WEFT_TRY(import(step->arena, model, inputs, true)); /* to see that it is small */
    bool *batched;
    WEFT_TRY_NEW(step->arena, batched, model->input_count);
    *samples = model->input_count ? inputs->shape.dims[0] : 0;
    for (int i = 0; i < model->input_count; i++)
        batched[i] = *samples && inputs[i].shape.rank && inputs[i].shape.dims[0] == *samples;
    weft_step_request request = {
        .feed = {model, inputs, batched, .rows = *samples, .evaluate = weft_cpu_evaluate},
        .purpose = WEFT_TRAINING,
        .target.kind = WEFT_LOSS_OUTPUT,
        .optimizer = &(weft_optimizer){.learning_rate = 1}};
    weft_batch_questions questions = {.losses =
                                          &(weft_loss_question){.term.kind = WEFT_LOSS_OUTPUT},
                                      .loss_count = 1,
                                      .spans_batches = true};
    weft_batch_intent intent;
    WEFT_TRY(weft_intent_of_batch(step->arena, &request.feed, &questions, &intent));
    return weft_build_step(&request, step, &facts);
}

weft_status read_step(const char *folder, weft_bytes input, weft_graph *step, int64_t *samples) {
    weft_onnx_model *model;
    WEFT_TRY(open_model(step->arena, folder, input, &model));
    return build_step(model, step, samples);
}

static weft_status train(weft_arena *arena, weft_onnx_model *model) {
    weft_graph step = {.arena = arena};
    int64_t samples;
    weft_plan plan;
    WEFT_TRY(build_step(model, &step, &samples));
    WEFT_TRY(weft_partition(&step, samples, 3, &plan));
    return weft_graph_verify(&plan.graph);
}

/* Frozen weights are constants, so the kernels run on whatever is computed from them. */
static weft_status run(weft_arena *arena, weft_onnx_model *model, int more_samples) {
    weft_tensor *inputs;
    for (int i = 0; i < model->initializer_count; i++)
        model->initializers[i].use = WEFT_ONNX_FROZEN;
    WEFT_TRY(weft_onnx_ask_for(model, WEFT_ONNX_ALL_OUTPUTS));
    WEFT_TRY(make_up_inputs(arena, model, more_samples, &inputs));
    return import(arena, model, inputs, false);
}

weft_status read_model(weft_arena *arena, const char *folder, weft_bytes input) {
    weft_onnx_model *model;
    WEFT_TRY(open_model(arena, folder, input, &model));
    WEFT_TRY(unless_refused(train(arena, model)));
    WEFT_TRY(run(arena, model, 0));
    return model->input_count ? unless_refused(run(arena, model, 1)) : NULL;
}
