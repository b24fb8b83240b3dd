/* Training inside a simulation, on half of its ranks.
 *
 * Each odd rank simulates particles, and sends their velocities and the drag on them to the even
 * rank before it. The even ranks train one network to predict the drag, each on the particles that
 * it has been sent, however many.
 *
 *     mpirun -np 4 half_world [drag.onnx]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include <weft/draft.h>
#include <weft/model.h>

enum {
    STEPS = 400,
    MOST_PARTICLES = 64,
    HIDDEN = 32
};

static const DLDataType float32 = {kDLFloat, 32, 1};

typedef struct particles {
    int64_t count;
    float velocity[MOST_PARTICLES][2], drag[MOST_PARTICLES][2];
} particles;

static void check(weft_status status) {
    if (!status)
        return;
    (void)fprintf(stderr, "half_world: %s\n", weft_status_message(status));
    MPI_Abort(MPI_COMM_WORLD, (int)weft_status_code(status));
}

/* From -1 to 1. */
static float draw(uint32_t *state) {
    *state = *state * 1664525 + 1013904223;
    return (float)(*state >> 8) / (1 << 23) - 1;
}

static void simulate(int rank) {
    uint32_t state = (uint32_t)rank;
    for (int step = 0; step < STEPS; step++) {
        particles now = {.count = MOST_PARTICLES - 8 * ((step + rank) % 3)};
        for (int i = 0; i < now.count; i++) {
            float *v = now.velocity[i];
            v[0] = draw(&state);
            v[1] = draw(&state);
            for (int axis = 0; axis < 2; axis++)
                now.drag[i][axis] = -hypotf(v[0], v[1]) * v[axis];
        }
        MPI_Ssend(&now, sizeof now, MPI_BYTE, rank - 1, 0, MPI_COMM_WORLD);
    }
}

static DLTensor matrix(void *data, int64_t *shape) {
    return (DLTensor){
        .data = data, .device = {kDLCPU, 0}, .ndim = 2, .dtype = float32, .shape = shape};
}

/* A model that was exported to a file would go in options.path instead. */
static weft_model *open_network(weft_job *job, weft_tensors example) {
    float weights[2 * HIDDEN];
    uint32_t state = 1;
    const char *names[] = {"w1", "b1", "w2"};
    int64_t shapes[][2] = {{2, HIDDEN}, {1, HIDDEN}, {HIDDEN, 2}};
    weft_draft *draft = weft_draft_new(18);
    for (int k = 0; k < 3; k++) {
        for (int i = 0; i < 2 * HIDDEN; i++)
            weights[i] = draw(&state) / 2;
        DLTensor value = matrix(weights, shapes[k]);
        weft_draft_parameter(draft, names[k], &value);
    }
    weft_draft_input(draft, "velocity", float32, 2, (int64_t[]){WEFT_DYNAMIC, 2});
    weft_draft_node(draft, "Gemm", "velocity, w1, b1", "linear");
    weft_draft_node(draft, "Relu", "linear", "hidden");
    weft_draft_node(draft, "MatMul", "hidden, w2", "drag");
    weft_draft_output(draft, "drag", float32, 2, (int64_t[]){WEFT_DYNAMIC, 2});

    weft_model *model;
    weft_model_options options = WEFT_MODEL_OPTIONS;
    options.loss = WEFT_LOSS_MSE;
    options.learning_rate = 0.01;
    options.threads = 1; /* weft does not know that the other half needs cores too */
    check(weft_draft_bytes(draft, &options.bytes, &options.byte_count));
    check(weft_model_open(job, &options, example, &model));
    weft_draft_free(draft);
    return model;
}

/* Returns whether the network has learnt. `source` is MPI_PROC_NULL for a rank without a partner,
 * which then has no rows. */
static bool train(MPI_Comm half, int source, const char *path) {
    weft_job *job;
    weft_job_options options = WEFT_JOB_OPTIONS;
    options.ranks = WEFT_RANKS_COMMUNICATOR;
    options.communicator = MPI_Comm_c2f(half);
    check(weft_job_open(&options, &job));

    particles now = {0};
    int64_t shape[] = {MOST_PARTICLES, 2};
    weft_named_tensor tensors[] = {{"velocity", matrix(now.velocity, shape)},
                                   {"label", matrix(now.drag, shape)}};
    weft_tensors batch = {tensors, 2}, outputs;
    weft_model *model = open_network(job, batch);
    for (int step = 1; step <= STEPS; step++) {
        double loss;
        MPI_Recv(&now, sizeof now, MPI_BYTE, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        shape[0] = now.count;
        check(weft_model_step(model, batch, &loss));
        if (weft_job_rank(job) == 0 && (step == 1 || step % 100 == 0))
            printf("step %d on %d ranks: loss %.5f\n", step, weft_job_size(job), loss);
    }

    shape[0] = 1;
    now.velocity[0][0] = 0.3F;
    now.velocity[0][1] = -0.4F;
    check(weft_model_run(model, batch, &outputs));
    const float *drag = outputs.items[0].tensor.data;
    if (weft_job_rank(job) == 0)
        printf("drag at (0.3, -0.4): (%.3f, %.3f), truly (-0.15, 0.2)\n", drag[0], drag[1]);
    bool has_learnt = hypotf(drag[0] + 0.15F, drag[1] - 0.2F) < 0.05F;
    if (path)
        check(weft_model_save(model, path));
    weft_model_close(model);
    weft_job_close(job);
    return has_learnt;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    bool fine = ranks > 1;
    if (!fine)
        (void)fputs("half_world: start it with mpirun, on 2 ranks or more\n", stderr);
    else if (rank % 2)
        simulate(rank);
    else
        fine = train(half, rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL, argc > 1 ? argv[1] : NULL);
    MPI_Comm_free(&half);
    MPI_Finalize();
    return fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
