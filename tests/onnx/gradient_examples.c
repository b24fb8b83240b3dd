/* A model that trains through each operator that has a gradient. */
#include "tests/onnx/examples.h"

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

const gradient_example onnx_gradients[] = {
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
    {24, IMAGE "xk = f64[2,4,3,2]; xn = i64[2] 3 2; y = Attention x xk xk _ _ _ xn is_causal=1"},
    {29, X "e = Expm1 x; y = Log1p x; z = Mul e y"},
    {29, X "xb = f64[2,3]; g = GeGLU x xb; y = SwiGLU g xb"},
    {29, LINE "y = LogCumSumExp x axis=2"},
    {29, X "xi = i64[2,2] 0 0 2 1; xu = f64[2,2]; y = ScatterElements x xi xu axis=1 reduction=mean"},
    {29, LINE "w = f64[2,3]; b = f64[3]; y = Gemm x w b transA=1"},
    {29, X "w = f64[4,3,2]; xi = i64[2,2] 3 0 1 3; y = GroupedMatMul x w xi"},
    {29, LINE "w = f64[2,1,2]; b = f64[2]; y = CausalConvWithState x w b dilation=2 activation=silu"},
    {27, LINE "w = f64[2,1,3]; xp = f64[2,2,2]; z,s = CausalConvWithState x w _ xp; y = Concat z s axis=2"},
    {27, "x = f64[2,3,4]; xk = f64[2,3,2]; xv = f64[2,3,3]; xs = f64[2,1,2,3]; xd = f64[2,3,2]; xb = f64[2,3,1]; "
         "y = LinearAttention x xk xv xs xd xb q_num_heads=2 kv_num_heads=1"},
    {0},
};
// clang-format on
