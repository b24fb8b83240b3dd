/* Training through every ONNX operator: its gradient against central differences, PyTorch's choice
 * where there is no slope, and whether the samples can stay split over ranks on the way. */
#include <math.h>
#include <stdio.h>

#include "core/random.h"
#include "devices/cpu/cpu.h"
#include "graph/passes.h"
#include "ops/onnx/rule.h"
#include "tests/ops/onnx_sketch.h"
#include "tests/support/check.h"

#define NUDGE 1e-6
/* A tensor that has more elements is probed at about this many. */
#define PROBES 12

/* Float64 initializers are differentiated, and drawn from (-1, 1) unless they have numbers. Those
 * whose names start with x hold samples on their first axis. */
typedef struct example {
    int opset;
    const char *model;
} example;

#define X "x = f64[2,3]; "
#define PAIR X "w = f64[3]; "
#define POSITIVE "x = f64[2,2] 1.2 2.5 1.7 3; "
#define LINE "x = f64[2,2,5]; "
#define IMAGE "x = f64[2,4,3,2]; "
#define NORM IMAGE "s = f64[4]; b = f64[4]; "
#define AXIS "a = i64[1] 1; "
#define SEQUENCE X "xb = f64[2,3]; s = SequenceConstruct x xb; "
#define JOINED "; y = ConcatFromSequence t axis=1"
#define LABELS "x = f64[2,3,2]; xl = i64[2,2] 2 0 1 2; w = f64[3] 1 2 0.5; "
#define STEPS "x = f64[2,3,2]; "

// clang-format off
#define UNARY(type) {26, X "y = " #type " x"}
#define BINARY(type) {26, PAIR "y = " #type " x w"}
#define FLAT(type) {26, X "r = " #type " x; y = Add r x"}
#define REDUCE(type) {26, POSITIVE AXIS "y = Reduce" #type " x a"}

static const example examples[] = {
    UNARY(Abs), UNARY(Acos), UNARY(Asin), UNARY(Asinh), UNARY(Atan), UNARY(Atanh), UNARY(Celu), UNARY(Cos),
    UNARY(Cosh), UNARY(Elu), UNARY(Erf), UNARY(Exp), UNARY(Gelu), UNARY(HardSigmoid), UNARY(HardSwish),
    UNARY(LeakyRelu), UNARY(Mish), UNARY(Neg), UNARY(Reciprocal), UNARY(Relu), UNARY(Selu), UNARY(Sigmoid),
    UNARY(Sin), UNARY(Sinh), UNARY(Softplus), UNARY(Softsign), UNARY(Swish), UNARY(Tan), UNARY(Tanh),
    FLAT(Ceil), FLAT(Floor), FLAT(Round), FLAT(Sign),
    {26, POSITIVE "a = Acosh x; l = Log a; y = Sqrt x; z = Add l y"},
    {26, X "y = Shrink x lambd=0.25 bias=0.1"},
    {26, X "y = ThresholdedRelu x alpha=0.1"},
    {10, X "y = Clip x min=-0.5 max=0.5"},
    {26, "x = f64[2,2] -1 0 0.2 1; l = f64[] -0.5; h = f64[] 0.5; y = Clip x l h"},
    BINARY(Add), BINARY(Div), BINARY(Max), BINARY(Mean), BINARY(Min), BINARY(Mod), BINARY(Mul), BINARY(PRelu),
    BINARY(Sub), BINARY(Sum), BINARY(MatMul),
    {26, POSITIVE "w = f64[2]; y = Pow x w"},
    {26, PAIR "c = bool[3] 1 0 1; y = Where c x w"},
    {26, X "c = Cast x to=11; y = CastLike c x"},

    REDUCE(L1), REDUCE(L2), REDUCE(LogSum), REDUCE(LogSumExp), REDUCE(Max), REDUCE(Mean), REDUCE(Min),
    REDUCE(Sum), REDUCE(SumSquare),
    {26, "x = f64[2,3] 2 0 3 1 4 5; " AXIS "y = ReduceProd x a"},
    {26, "x = f64[2,3] 2 0 3 1 4 5; " AXIS "y = CumProd x a reverse=1"},
    {26, X AXIS "y = CumSum x a exclusive=1"},
    {9, X "y = TopK x k=2"},
    {26, X "k = i64[1] 2; y = TopK x k largest=0"},

    UNARY(Identity), UNARY(Flatten), UNARY(Transpose),
    {26, X AXIS "u = Unsqueeze x a; s = i64[3] 2 2 3; y = Expand u s"},
    {26, X "s = i64[3] 0 -1 1; r = Reshape x s; y = Squeeze r"},
    {26, X "r = i64[2] 2 2; y = Tile x r"},
    {26, IMAGE "d = DepthToSpace x blocksize=2 mode=CRD; y = SpaceToDepth d blocksize=2"},
    {26, X "a,b = Split x axis=1 num_outputs=2; y = Concat b x a axis=1"},
    {26, X AXIS "e = i64[1] 3; y = Slice x a e a"},
    {26, "w = f64[3,3]; y = Trilu w"},
    {26, X "p = i64[4] 0 2 0 -1; f = f64[]; y = Pad x p f"},
    {26, X "p = i64[4] 0 2 0 1; y = Pad x p mode=reflect"},
    {26, LINE "s = i64[2] 3 2; y = CenterCropPad x s axes=[1,2]"},

    {26, "w = f64[3,2]; xi = i64[2,2] 2 0 2 -1; y = Gather w xi"},
    {26, X "xi = i64[2,2] 2 2 0 -1; y = GatherElements x xi axis=1"},
    {26, LINE "xi = i64[2,2,1] 1 1 0 1; y = GatherND x xi batch_dims=1"},
    {26, "w = f64[2,3]; xi = i64[2,2] 1 2 1 2; y = GatherND w xi"},
    {10, X "xi = i64[2,2] 2 0 1 2; xu = f64[2,2]; y = Scatter x xi xu axis=1"},
    {26, X "xi = i64[2,3] 2 2 0 1 1 1; xu = f64[2,3] 0 2 3 0 0 4; y = ScatterElements x xi xu axis=1 reduction=mul"},
    {26, "w = f64[2,3]; i = i64[2,2] 1 1 1 0; u = f64[2,2] 2 -2 3 2; y = ScatterElements w i u reduction=max"},
    {26, X "t = Transpose x; i = i64[1,1] 2; xu = f64[2,1]; u = Transpose xu; y = ScatterND t i u"},
    {26, LINE "xu = f64[2,2,2]; xs = i64[2] 3 0; y = TensorScatter x xu xs axis=2"},
    {26, X "xn = i64[2] 3 2; y = ReverseSequence x xn batch_axis=0 time_axis=1"},
    {26, "xi = i64[2] 2 0; d = i64[] 3; v = f64[2]; y = OneHot xi d v"},

    {26, X "w = f64[2,3]; c = f64[2]; y = Gemm x w c transB=1 alpha=0.5"},
    {26, IMAGE "xk = f64[2,4,5,2]; y = Einsum x xk equation=bhqd,bhkd->bqhk"},
    {26, "x = f64[2,3,3]; w = f64[3,2]; v = f64[2]; y = Einsum x w v equation='...ii,ij,k->...kj"},
    {26, "x = f64[2,3,3]; y = Det x"},
    UNARY(Softmax), UNARY(LogSoftmax), UNARY(LpNormalization),
    {12, LINE "s = Softmax x; y = LogSoftmax s"},
    {26, LINE "r = f32[] 0.25; t = bool[] 1; y = Dropout x r t"},
    {26, NORM "m = f64[4]; v = f64[4] 1 2 3 4; y = BatchNormalization x s b m v training_mode=1"},
    {26, NORM "y = GroupNormalization x s b num_groups=2"},
    {18, IMAGE "s = f64[2]; y = GroupNormalization x s s num_groups=2"},
    {26, NORM "y = InstanceNormalization x s b"},
    {26, PAIR "y = LayerNormalization x w w"},
    BINARY(RMSNormalization),
    {26, IMAGE "y = MeanVarianceNormalization x"},
    {26, IMAGE "y = LRN x size=3 alpha=0.5"},
    {26, LABELS "y = NegativeLogLikelihoodLoss x xl w ignore_index=1"},
    {26, LABELS "y = SoftmaxCrossEntropyLoss x xl w ignore_index=1"},
    {26, LABELS "y,p = SoftmaxCrossEntropyLoss x xl reduction=none"},

    {26, LINE "w = f64[4,1,2]; b = f64[4]; y = Conv x w b group=2 strides=[2] auto_pad=SAME_UPPER"},
    {26, LINE "w = f64[2,3,2]; b = f64[3]; y = ConvTranspose x w b strides=[2]"},
    {26, LINE "y = AveragePool x kernel_shape=[2] strides=[2] ceil_mode=1"},
    {26, LINE "y = LpPool x kernel_shape=[2] p=3 pads=[1,0]"},
    {26, LINE "m,i = MaxPool x kernel_shape=[2] strides=[2] pads=[0,1]; y = MaxUnpool m i kernel_shape=[2] strides=[2] pads=[0,1]"},
    {26, IMAGE "a = GlobalAveragePool x; m = GlobalMaxPool x; l = GlobalLpPool x; y = Sum a m l"},
    {26, "x = f64[2,4,3]; s = i64[1] 4; k = i64[1] 2; y = Col2Im x s k"},
    {7, LINE "y = Upsample x scales=[1.0,1.0,2.0] mode=linear"},
    {9, LINE "s = f32[3] 1 1 2; y = Upsample x s"},
    {10, LINE "s = f32[3] 1 1 1.5; y = Resize x s mode=linear"},
    {26, IMAGE "s = i64[2] 2 5; y = Resize x _ _ s mode=cubic antialias=1 axes=[2,3]"},
    {26, IMAGE "xg = f64[2,2,3,2]; y = GridSample x xg"},
    {26, IMAGE "xt = f64[2,2,3]; s = i64[4] 2 4 2 3; g = AffineGrid xt s; y = GridSample x g mode=cubic padding_mode=reflection"},
    {26, IMAGE "w = f64[2,2,2,2]; xo = f64[2,16,2,1]; b = f64[2]; xm = f64[2,8,2,1]; y = DeformConv x w xo b xm group=2 offset_group=2"},
    {26, "w = f64[2,2,3,3]; r = f32[1,4] 0.2 0.4 2.5 3; c = Cast r to=11; i = i64[1] 1; y = RoiAlign w c i sampling_ratio=2"},
    {17, "x = f64[2,3,2]; y = DFT x inverse=1"},
    {26, "x = f64[2,4,1]; y = DFT x onesided=1"},
    {26, "x = f64[2,5,1]; s = i64[] 2; w = f64[3]; y = STFT x s w"},

    {26, SEQUENCE "i = SequenceInsert s x; p = i64[] 0; t = SequenceErase i p" JOINED},
    {26, X "s = SplitToSequence x axis=1; p = i64[] 1; y = SequenceAt s p"},
    {26, X "o = Optional x; y = OptionalGetElement o"},
    {26, "o = Tanh e; o = graph e; " SEQUENCE "t = SequenceMap s body=@0" JOINED},
    {26, "p = Mul x w; p = graph; q = Exp x; q = graph; " PAIR "m = ReduceMax w keepdims=0; c = Cast m to=9; y = If c then_branch=@0 else_branch=@1"},
    {26, "d = Identity c; p = Mul v w; d,p = graph i c v; " PAIR "n = i64[] 3; y = Loop n _ x body=@0"},
    {26, "p = Mul v e; p = graph v e; " STEPS "xv = f64[2,2]; y = Scan xv x body=@0 num_scan_inputs=1 scan_input_axes=[1]"},
    {8, "p = Mul v e; p = graph v e; s = f64[2,3,2]; w = f64[2,2]; y = Scan _ w s body=@0 num_scan_inputs=1"},
    {26, STEPS "w = f64[1,2,2]; r = f64[1,2,2]; b = f64[1,4]; y = RNN x w r b hidden_size=2 layout=1"},
    {26, STEPS "w = f64[2,6,2]; r = f64[2,6,2]; b = f64[2,12]; y = GRU x w r b hidden_size=2 layout=1 direction=bidirectional"},
    {26, STEPS "w = f64[1,8,2]; r = f64[1,8,2]; b = f64[1,16]; xn = i32[2] 3 2; y = LSTM x w r b xn hidden_size=2 layout=1"},
    {23, IMAGE "xk = f64[2,2,3,2]; xv = f64[2,2,3,2]; y = Attention x xk xv is_causal=1"},
    {26, IMAGE "xk = f64[2,4,3,2]; m = f64[3,3]; y = Attention x xk xk m softcap=2.0"},
    {26, IMAGE "xc = f64[2,3,1]; xs = f64[2,3,1]; y = RotaryEmbedding x xc xs"},
};

/* Their results are integers or bool, or depend on no float of their inputs in a smooth way. */
static const char without_gradient[] =
    " And ArgMax ArgMin Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow"
    " Constant ConstantOfShape Equal EyeLike Greater GreaterOrEqual HammingWindow HannWindow Hardmax IsInf IsNaN"
    " Less LessOrEqual MelWeightMatrix Multinomial Not OptionalHasElement Or RandomNormal RandomNormalLike"
    " RandomUniform RandomUniformLike Range SequenceEmpty SequenceLength Shape Size Xor ";

/* The gradient of the result's sum with respect to x, as PyTorch gives it. */
static const struct {
    const char *model, *gradient;
} kinks[] = {
    {"x = f64[3] -2 0 3; y = Abs x", "f64[3] -1 0 1"},
    {"x = f64[2] 0 2; y = Atan x", "f64[2] 1 0.2"},
    {"x = f64[2] 0 2; y = Relu x", "f64[2] 0 1"},
    {"x = f64[4] 1 5 1 2; y = ReduceMin x", "f64[4] 0.5 0 0.5 0"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Max x w", "f64[3] 0 0.5 1"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Min w x", "f64[3] 1 0.5 0"},
    {"x = f64[3] 1 2 3; w = f64[] 2; y = Clip x w", "f64[3] 0 1 1"},
    {"x = f64[2] 0 1; z = Sub x x; y = ReduceL2 z", "f64[2] 0 0"},
    {"x = f64[2] 3 3; w = f64[1] 3; i = i64[2]; y = ScatterElements w i x reduction=max", "f64[2] 0.3333333333 0.3333333333"},
    {"x = f64[1,2] 1 2; l = i64[1] -100; y = SoftmaxCrossEntropyLoss x l ignore_index=-100", "f64[1,2] 0 0"},
};
// clang-format on

typedef struct trial {
    sketch s;
    const char *model;
    weft_value *result, *seed, *wanted[8], *gradients[8];
    int count, forward_nodes;
} trial;

static double *numbers_for(trial *t, weft_value *x) {
    double *numbers = weft_arena_alloc(&t->s.arena, weft_shape_count(&x->shape), sizeof *numbers);
    if (!numbers)
        give_up("out of memory");
    x->data = numbers;
    return numbers;
}

static void draw_if_zero(double *numbers, int64_t count, uint64_t stream) {
    for (int64_t i = 0; i < count; i++)
        if (numbers[i] != 0)
            return;
    for (int64_t i = 0; i < count; i++)
        numbers[i] =
            (i % 2 ? 0.9 : -0.9) * weft_random_uniform(weft_random_key(7, stream), (uint64_t)i);
}

static bool holds_samples(const weft_onnx_initializer *tensor) {
    return tensor->name[0] == 'x';
}

/* Imports for training, and appends the backward pass. Returns the errors of that. */
static weft_status start(trial *t, int opset, const char *model) {
    sketch *s = &t->s;
    *t = (trial){.model = model};
    sketch_model(s, opset, model);
    weft_onnx_initializer *tensors = s->model.initializers;
    for (int i = 0; i < s->model.initializer_count; i++)
        if (tensors[i].use != WEFT_ONNX_STATISTIC)
            tensors[i].use = tensors[i].dtype == WEFT_F64 || holds_samples(&tensors[i])
                                 ? WEFT_ONNX_PARAMETER
                                 : WEFT_ONNX_CONSTANT;
    s->import.training = true;
    assert_ok(weft_within(sketch_lower(s, 1), "%s", model));
    for (int i = 0; i < s->model.initializer_count; i++) {
        weft_value *x = s->import.initializers[i];
        if (!x)
            continue;
        x->data = tensors[i].data;
        if (x->dtype != WEFT_F64 || tensors[i].use != WEFT_ONNX_PARAMETER)
            continue;
        draw_if_zero((double *)x->data, weft_shape_count(&x->shape), (uint64_t)i);
        x->role = WEFT_INPUT; /* so that its gradient is dense */
        t->wanted[t->count++] = x;
    }
    weft_builder b;
    weft_builder_start(&b, &s->graph, weft_cpu_evaluate);
    t->result = s->import.outputs[0];
    t->forward_nodes = s->graph.node_count;
    t->seed = weft_input(&b, "seed", WEFT_F64, t->result->shape);
    weft_differentiate(&b, t->result, t->seed, t->wanted, t->count, weft_sum, t->gradients);
    WEFT_TRY(weft_builder_finish(&b));
    return weft_check_severed(&s->graph, t->result, t->wanted, t->count, t->gradients);
}

static void run(trial *t, int node_count) {
    for (int n = 0; n < node_count; n++) {
        const weft_node *node = t->s.graph.nodes[n];
        void *outputs[WEFT_MAX_OUTPUTS];
        for (int i = 0; i < node->output_count; i++)
            outputs[i] = node->outputs[i]->data ? (void *)node->outputs[i]->data
                                                : numbers_for(t, node->outputs[i]);
        assert_ok(weft_within(weft_cpu_evaluate(node, outputs), "%s", t->model));
    }
}

/* The sum of seed times result, with one number moved. */
static double loss_at(trial *t, double *number, double nudge) {
    double original = *number, loss = 0;
    *number += nudge;
    run(t, t->forward_nodes);
    for (int64_t i = 0; i < weft_shape_count(&t->result->shape); i++)
        loss += ((const double *)t->seed->data)[i] * ((const double *)t->result->data)[i];
    *number = original;
    return loss;
}

static void check_gradient(trial *t, const weft_value *x, const weft_value *gradient) {
    int64_t count = weft_shape_count(&x->shape);
    bool moves = false;
    for (int64_t i = 0; gradient && i < count; i += count / PROBES | 1) {
        double *number = (double *)x->data + i, found = ((const double *)gradient->data)[i];
        double slope = (loss_at(t, number, NUDGE) - loss_at(t, number, -NUDGE)) / (2 * NUDGE);
        if (!(fabs(found - slope) <= 1e-6 * (1 + fabs(slope))))
            give_up("%s: element %d of %s has the gradient %.10g, and the difference %.10g",
                    t->model, (int)i, x->name, found, slope);
        moves = moves || found != 0;
    }
    if (!moves)
        give_up("%s: the result does not depend on %s", t->model, x->name);
}

static void gradients_match_differences(void **state) {
    (void)state;
    for (const example *e = examples; e < examples + WEFT_COUNT_OF(examples); e++) {
        trial t;
        assert_ok(weft_within(start(&t, e->opset, e->model), "%s", e->model));
        draw_if_zero(numbers_for(&t, t.seed), weft_shape_count(&t.seed->shape), 99);
        run(&t, t.s.graph.node_count);
        assert_true(t.count > 0);
        for (int i = 0; i < t.count; i++)
            check_gradient(&t, t.wanted[i], t.gradients[i]);
        weft_arena_release(&t.s.arena);
    }
}

/* A bag cannot be sketched. Its gradient is checked by the rows of tests/devices/rows.c. */
static bool is_checked(const weft_onnx_rule *rule) {
    char word[64];
    (void)snprintf(word, sizeof word, " %s ", rule->op_type);
    bool checked = strstr(without_gradient, word) || !strcmp(rule->op_type, "EmbeddingBag");
    (void)snprintf(word, sizeof word, "= %s ", rule->op_type);
    for (const example *e = examples; e < examples + WEFT_COUNT_OF(examples); e++)
        checked |= strstr(e->model, word) && weft_onnx_find_rule(rule->op_type, e->opset) == rule;
    return checked;
}

static void no_rule_is_left_out(void **state) {
    (void)state;
    for (const weft_onnx_family *family = weft_onnx_families; family->name; family++)
        for (const weft_onnx_rule *rule = family->rules; rule->op_type; rule++)
            if (!is_checked(rule))
                give_up("%s of opset %d is neither in an example nor listed as without a gradient",
                        rule->op_type, rule->since_opset);
}

static void kinks_and_ties_have_pytorchs_gradient(void **state) {
    (void)state;
    for (int k = 0; k < WEFT_COUNT_OF(kinks); k++) {
        trial t;
        assert_ok(start(&t, WEFT_ONNX_NEWEST_OPSET, kinks[k].model));
        double *ones = numbers_for(&t, t.seed);
        for (int64_t i = 0; i < weft_shape_count(&t.seed->shape); i++)
            ones[i] = 1;
        run(&t, t.s.graph.node_count);
        const double *found = t.gradients[0]->data;
        const double *expected = sketch_tensor(&t.s.arena, kinks[k].gradient).data;
        for (int i = 0; i < weft_shape_count(&t.wanted[0]->shape); i++)
            if (!(fabs(found[i] - expected[i]) < 1e-9))
                give_up("%s: element %d has the gradient %g", t.model, i, found[i]);
        weft_arena_release(&t.s.arena);
    }
}

static void an_operator_without_a_gradient_is_refused_by_name(void **state) {
    (void)state;
    trial t;
    assert_refused(start(&t, 26, PAIR "e = Exp w; h = Hardmax e; y = Add h x"),
                   "Hardmax node h: it lies between the parameter \"w\" and the loss");
    weft_arena_release(&t.s.arena);
    assert_refused(start(&t, 26, PAIR "i = Cast w to=7; f = Cast i to=11; y = Mul f x"),
                   "Cast node i: ");
    weft_arena_release(&t.s.arena);
    assert_ok(start(&t, 26, PAIR "e = Exp w; c = Less x x; y = Where c x x"));
    weft_arena_release(&t.s.arena);
}

/* Whether the node has an option under which its split inputs stay as they are. Ranks can cut the
 * others by themselves, and a partial result is summed, which is no activation's traffic. */
static bool keeps_splits(const weft_node *node) {
    weft_placement option[32];
    bool placed = false;
    for (int i = 0; i < node->input_count; i++) {
        const weft_placement *own = node->inputs[i]->placements;
        if (own->kind != WEFT_SPLIT)
            continue;
        placed = placed || weft_place_node(node, i, own, option);
        if (!placed || !weft_placement_equal(own, &option[i]))
            return false;
    }
    for (int i = 0; placed && i < node->output_count; i++)
        node->outputs[i]->placements[0] = option[node->input_count + i];
    return true;
}

/* The first node that needs all the samples on one rank, or NULL. */
static const weft_node *first_to_gather(trial *t) {
    sketch *s = &t->s;
    for (int i = 0; i < s->model.initializer_count; i++)
        if (holds_samples(&s->model.initializers[i]))
            assert_ok(weft_split_evenly(&s->arena, 0, 2, 2, s->import.initializers[i]->placements));
    for (int n = 0; n < s->graph.node_count; n++) {
        if (n == t->forward_nodes && t->result->placements->kind == WEFT_SPLIT)
            t->seed->placements[0] = t->result->placements[0];
        if (!keeps_splits(s->graph.nodes[n]))
            return s->graph.nodes[n];
    }
    return NULL;
}

static void samples_stay_split_in_both_passes(void **state) {
    (void)state;
    trial t;
    for (const example *e = examples; e < examples + WEFT_COUNT_OF(examples); e++) {
        assert_ok(start(&t, e->opset, e->model));
        const weft_node *node = first_to_gather(&t);
        if (node)
            give_up("%s: %s, in %s, needs all the samples", t.model, node->op->name, node->origin);
        weft_arena_release(&t.s.arena);
    }
    assert_ok(start(&t, 26, X "a = i64[] 0; y = CumSum x a"));
    assert_non_null(first_to_gather(&t));
    weft_arena_release(&t.s.arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_differences),
        cmocka_unit_test(no_rule_is_left_out),
        cmocka_unit_test(kinks_and_ties_have_pytorchs_gradient),
        cmocka_unit_test(an_operator_without_a_gradient_is_refused_by_name),
        cmocka_unit_test(samples_stay_split_in_both_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
