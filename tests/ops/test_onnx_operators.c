/* What operators compute, found by folding constants, and what they refuse. Expected values are
 * worked out from the operators' specifications. */
#include <math.h>
#include <stdio.h>

#include "core/file.h"
#include "graph/passes.h"
#include "ops/onnx/rule.h"
#include "tests/ops/onnx_sketch.h"
#include "tests/support/check.h"

typedef struct example {
    int opset;
    const char *model, *expected;
} example;

#define V "v = f32[3] -2 0 3; "
#define M "m = f32[2,3] 1 2 3 4 5 6; "
#define PAIR V "w = f32[3] 4 5 6; s = SequenceConstruct v w; "
#define LINE "x = f32[1,1,5] 1 2 3 4 5; "

#define FIXED "k = i32[2,3]; m = Cast k to=1; " /* does not train, so what reads it is folded */
#define SQUARE "x = f32[1,1,2,2] 1 2 3 4; "

static const example values[] = {
    {13, V "y = Abs v", "f32[3] 2 0 3"},
    {13, V "y = Relu v", "f32[3] 0 0 3"},
    {14, "i = i32[2] -1 4; y = Relu i", "i32[2] 0 4"},
    {13, V "y = LeakyRelu v", "f32[3] -0.02 0 3"},
    {13, V "s = f32[1] 0.25; y = PRelu v s", "f32[3] -0.5 0 3"},
    {13, V "y = Elu v alpha=2.0", "f32[3] -1.729329 0 3"},
    {13, V "y = Selu v", "f32[3] -1.520166 0 3.152103"},
    {13, V "y = Celu v alpha=2.0", "f32[3] -1.264241 0 3"},
    {13, V "y = HardSigmoid v", "f32[3] 0.1 0.5 1"},
    {14, V "y = HardSwish v", "f32[3] -0.333333 0 3"},
    {20, V "y = Gelu v", "f32[3] -0.0455003 0 2.995950"},
    {20, V "y = Gelu v approximate=tanh", "f32[3] -0.0454023 0 2.996363"},
    {13, V "y = Softsign v", "f32[3] -0.666667 0 0.75"},
    {13, V "y = ThresholdedRelu v alpha=-1.0", "f32[3] 0 0 3"},
    {13, V "y = Tan v", "f32[3] 2.185040 0 -0.142547"},
    {10, V "y = Clip v min=-1.0 max=2.0", "f32[3] -1 0 2"},
    {11, V "h = f32[] 2; y = Clip v _ h", "f32[3] -2 0 2"},
    {12, "i = i64[2] -5 5; l = i64[] 1; y = Clip i l", "i64[2] 1 5"},
    {13, "x = f32[3] nan inf 1; y = IsNaN x", "bool[3] 1 0 0"},
    {13, "x = f32[3] nan inf -inf; y = IsInf x detect_positive=0", "bool[3] 0 0 1"},

    {13, V M "y = Add m v", "f32[2,3] -1 2 6 2 5 9"},
    {13, V M "y = Mean m v m", "f32[2,3] 0 1.333333 3 2 3.333333 5"},
    {13, V M "y = Min m v", "f32[2,3] -2 0 3 -2 0 3"},
    {13, "a = i64[2] -7 7; b = i64[] 3; y = Mod a b", "i64[2] 2 1"},
    {13, "a = i64[2] -7 7; b = i64[] 3; y = Mod a b fmod=1", "i64[2] -1 1"},
    {13, V "e = i64[] 2; y = Pow v e", "f32[3] 4 0 9"},
    {13, V "e = f32[1] 3; y = Pow v e", "f32[3] -8 0 27"},
    {13, M "i = i64[2,2] 2 0 -1 1; y = GatherElements m i axis=1", "f32[2,2] 3 1 6 5"},
    {13, M "i = i32[1,2] 1 0; y = GatherElements m i", "f32[1,2] 4 2"},
    {13, M "i = i64[2,2] 1 -1 0 1; y = GatherND m i", "f32[2] 6 2"},
    {13, M "i = i64[2,1] 1 0; y = GatherND m i", "f32[2,3] 4 5 6 1 2 3"},
    {13, "a = i32[2] 4 9; e = f32[] 0.5; y = Pow a e", "i32[2] 2 3"},
    {13, V "z = f32[] 0; y = GreaterOrEqual v z", "bool[3] 0 1 1"},
    {13, "a = bool[4] 0 0 1 1; b = bool[4] 0 1 0 1; y = Xor a b", "bool[4] 0 1 1 0"},
    {13, "a = bool[4] 0 0 1 1; b = bool[4] 0 1 0 1; y = And a b", "bool[4] 0 0 0 1"},
    {13, V "c = Cast v to=9; z = f32[] 7; y = Where c v z", "f32[3] -2 7 3"},
    {15, V "i = i32[]; y = CastLike v i", "i32[3] -2 0 3"},

    {13, "y = Constant value_ints=[4,5]", "i64[2] 4 5"},
    {13, "s = i64[2] 1 2; y = ConstantOfShape s", "f32[1,2] 0 0"},
    {15, M "y = Shape m start=-1", "i64[1] 3"},
    {13, M "y = Size m", "i64[] 6"},
    {13, "a = i32[] 10; b = i32[] 3; c = i32[] -3; y = Range a b c", "i32[3] 10 7 4"},

    {13, M "c = f32[2] 1 -1; y = Gemm m m c transB=1", "f32[2,2] 15 31 33 76"},
    {13, M "c = f32[2,1] 1 -1; y = Gemm m m c transB=1 alpha=0.5 beta=2.0",
     "f32[2,2] 9 18 14 36.5"},
    {13, V M "y = MatMul m v", "f32[2] 7 10"},
    {12, "x = f32[1,2,2]; y = Softmax x", "f32[1,2,2] 0.25 0.25 0.25 0.25"},
    {13, "x = f32[1,2,2]; y = Softmax x axis=1", "f32[1,2,2] 0.5 0.5 0.5 0.5"},
    {13, "x = f32[2]; y = LogSoftmax x", "f32[2] -0.693147 -0.693147"},
    {17, "x = f32[1,2] 1 5; s = f32[2] 2 3; y = LayerNormalization x s s epsilon=0.0",
     "f32[1,2] 0 6"},
    {17, "x = f32[1,2] 1 5; s = f32[2]; y,m,i = LayerNormalization x s epsilon=12.0",
     "f32[1,1] 0.25"},
    {23, "x = f32[2] 1 7; s = f32[2] 5 10; y = RMSNormalization x s epsilon=0.0", "f32[2] 1 14"},
    {13, "x = f32[1,2,2] 1 3 8 2; s = f32[2] 2 3; y = InstanceNormalization x s s epsilon=0.0",
     "f32[1,2,2] 0 4 6 0"},
    {21, "x = f32[1,2] 1 3; s = f32[2] 2 3; y = GroupNormalization x s s num_groups=1 epsilon=0.0",
     "f32[1,2] 0 6"},
    {13, V "r = f32[] 0.5; t = bool[] 1; y = Dropout v r t", "f32[3] -2 0 3"},
    {13, V "y,mask = Dropout v", "bool[3] 1 1 1"},

    {12, M "y = ReduceSum m axes=[0]", "f32[1,3] 5 7 9"},
    {13, M "a = i64[1] -1; y = ReduceSum m a keepdims=0", "f32[2] 6 15"},
    {13, M "y = ReduceSum m noop_with_empty_axes=1", "f32[2,3] 1 2 3 4 5 6"},
    {17, M "y = ReduceMean m axes=[1]", "f32[2,1] 2 5"},
    {18, M "y = ReduceProd m keepdims=0", "f32[] 720"},
    {18, "x = f32[0]; y = ReduceProd x", "f32[1] 1"},
    {18, V "y = ReduceL1 v", "f32[1] 5"},
    {13, "x = f32[2,2] 3 4; y = ReduceL2 x axes=[1]", "f32[2,1] 5 0"},
    {13, "x = f32[2,2] 500 500 -inf -inf; y = ReduceLogSumExp x axes=[1]",
     "f32[2,1] 500.693147 -inf"},
    {13, "x = f32[3] 2 1 2; y = ArgMax x select_last_index=1 keepdims=0", "i64[] 2"},

    {13, M "s = i64[3] 0 1 -1; y = Reshape m s", "f32[2,1,3] 1 2 3 4 5 6"},
    {14, "x = f32[2,0]; s = i64[2] 0 2; y = Reshape x s allowzero=1", "f32[0,2]"},
    {13, M "y = Flatten m axis=2", "f32[6,1] 1 2 3 4 5 6"},
    {12, V "u = Unsqueeze v axes=[-1,0]; y = Squeeze u axes=[0]", "f32[3,1] -2 0 3"},
    {13, M "y = Transpose m", "f32[3,2] 1 4 2 5 3 6"},
    {13, V "s = i64[2] 2 1; y = Expand v s", "f32[2,3] -2 0 3 -2 0 3"},
    {13, "x = f32[2,1] 1 2; r = i64[2] 2 2; y = Tile x r", "f32[4,2] 1 1 2 2 1 1 2 2"},

    {9, M "y = Slice m starts=[1] ends=[99] axes=[-1]", "f32[2,2] 2 3 5 6"},
    {13, V "a = i64[1] 9e18; b = i64[1] -1e19; s = i64[1] -2; y = Slice v a b _ s", "f32[2] 3 -2"},
    {13, V "a = i64[1] 2; b = i64[1] 1; y = Slice v a b", "f32[0]"},
    {12, V "a,b = Split v split=[1,2]", "f32[2] 0 3"},
    {18, V "a,b = Split v num_outputs=2", "f32[1] 3"},
    {13, M "i = i64[] -1; g = Gather m i axis=1; y = Concat g g axis=0", "f32[4] 3 6 3 6"},
    {10, V "y = Pad v pads=[1,0] value=9.0", "f32[4] 9 -2 0 3"},
    {18, M "p = i64[2] -1 1; a = i64[1] 1; y = Pad m p _ a", "f32[2,3] 2 3 0 5 6 0"},
    {14, M "k = i64[] 1; y = Trilu m k", "f32[2,3] 0 2 3 0 0 6"},
    {14, M "y = Trilu m upper=0", "f32[2,3] 1 0 0 4 5 0"},

    {13, M "n = i64[] 2; s = SplitToSequence m n axis=1; p = i64[] -1; y = SequenceAt s p",
     "f32[2,1] 3 6"},
    {13, M "s = SplitToSequence m keepdims=0; p = i64[] 1; y = SequenceAt s p", "f32[3] 4 5 6"},
    {13, V "n = i64[3] 1 0 2; s = SplitToSequence v n; p = i32[] 2; y = SequenceAt s p",
     "f32[2] 0 3"},
    {13, "s = SequenceEmpty dtype=7; y = SequenceLength s", "i64[] 0"},
    {13, V "e = SequenceEmpty; s = SequenceInsert e v; y = ConcatFromSequence s axis=0 new_axis=1",
     "f32[1,3] -2 0 3"},
    {14, PAIR "t = Identity s; y = ConcatFromSequence t axis=-1", "f32[6] -2 0 3 4 5 6"},
    {13, PAIR "y = ConcatFromSequence s axis=-1 new_axis=1", "f32[3,2] -2 4 0 5 3 6"},
    {13, PAIR "n = f32[1] 9; t = SequenceInsert s n; y = ConcatFromSequence t axis=0",
     "f32[7] -2 0 3 4 5 6 9"},
    {13,
     PAIR "n = f32[1] 9; p = i64[] -1; t = SequenceInsert s n p; y = ConcatFromSequence t axis=0",
     "f32[7] -2 0 3 9 4 5 6"},
    {13, PAIR "p = SequenceLength s; t = SequenceInsert s v p; y = SequenceAt t p",
     "f32[3] -2 0 3"},
    {13, PAIR "t = SequenceErase s; y = ConcatFromSequence t axis=0", "f32[3] -2 0 3"},
    {13, PAIR "p = i64[] -2; t = SequenceErase s p; y = ConcatFromSequence t axis=0",
     "f32[3] 4 5 6"},
    {13, PAIR "t = SequenceErase s; y = SequenceLength s", "i64[] 2"},

    {13, LINE "w = f32[1,1,2] 1 10; y = Conv x w strides=[2] auto_pad=SAME_UPPER",
     "f32[1,1,3] 21 43 5"},
    {13, LINE "w = f32[1,1,2] 1 10; y = Conv x w strides=[2] auto_pad=SAME_LOWER",
     "f32[1,1,3] 10 32 54"},
    {13, "x = f32[1,1,2] 1 2; b = f32[1] 9; y = ConvTranspose x x b strides=[2] output_padding=[1]",
     "f32[1,1,5] 10 11 11 13 9"},
    {13, "x = f32[1,1,2] 1 2; y = ConvTranspose x x auto_pad=SAME_LOWER", "f32[1,1,2] 4 4"},
    {13, LINE "y = MaxPool x kernel_shape=[2] strides=[2] ceil_mode=1", "f32[1,1,3] 2 4 5"},
    {13, LINE "y = AveragePool x kernel_shape=[2] strides=[2] pads=[1,0] count_include_pad=1",
     "f32[1,1,3] 0.5 2.5 4.5"},
    {13, LINE "y = GlobalAveragePool x", "f32[1,1,1] 3"},
    {13, LINE "y = GlobalMaxPool x", "f32[1,1,1] 5"},
    {13, "x = f32[1,1,2] 3 -4; y = GlobalLpPool x", "f32[1,1,1] 5"},
    {18, LINE "y = LpPool x p=1 kernel_shape=[2] strides=[2] ceil_mode=1", "f32[1,1,3] 3 7 5"},
    {13, "x = f32[1,2,3] 1 3 2 6 5 4; y,i = MaxPool x kernel_shape=[2] pads=[1,0]",
     "i64[1,2,3] 0 1 1 3 3 4"},
    {13, "x = f32[1,1,2,2] 1 9 3 4; y,i = MaxPool x kernel_shape=[2,2] storage_order=1",
     "i64[1,1,1,1] 2"},
    {13, "x = u8[1,1,2] 200 7; y = MaxPool x kernel_shape=[2]", "u8[1,1,1] 200"},
    {11, "x = f32[1,2,1] 7 8; i = i64[1,2,1] 1 2; y = MaxUnpool x i kernel_shape=[2]",
     "f32[1,2,2] 0 7 8 0"},
    {18, "x = f32[1,2,2] 1 2 3 4; s = i64[1] 3; k = i64[1] 2; y = Col2Im x s k",
     "f32[1,1,3] 1 5 4"},

    {13, V "y = Shrink v lambd=1.5 bias=0.5", "f32[3] -1.5 0 2.5"},
    {18, "a = i32[2] 12 -1; b = i32[] 10; y = BitwiseAnd a b", "i32[2] 8 10"},
    {18, "a = u8[2] 12 255; b = u8[] 10; y = BitwiseOr a b", "u8[2] 14 255"},
    {18, "a = u8[2] 12 255; b = u8[] 138; y = BitwiseXor a b", "u8[2] 134 117"},
    {18, "a = u8[2] 0 5; y = BitwiseNot a", "u8[2] 255 250"},
    {11, "a = u8[] 200; n = u8[3] 0 3 8; y = BitShift a n direction=RIGHT", "u8[3] 200 25 0"},
    {11, "a = u8[] 200; n = u8[2] 1 9; y = BitShift a n direction=LEFT", "u8[2] 144 0"},
    {26, "a = f32[] 1; y = BitCast a to=6", "i32[] 1065353216"},
    {13, M "y = EyeLike m k=1 dtype=7", "i64[2,3] 0 1 0 0 0 1"},
    {13, "a = i64[2,2] 1 2 3 4; v = i64[2] 10 1; y = MatMul a v", "i64[2] 12 34"},
    {13, "a = i64[2,2] 1 2 3 4; v = i64[2] 10 1; y = MatMul v a", "i64[2] 13 24"},
    {13, "a = i32[2] 3 4; y = ReduceL2 a", "i32[1] 5"},
    {13, "x = f16[2] 60000 60000; y = ReduceMean x", "f16[1] 60000"},
    {13, "x = bf16[2] 256 1; y = ReduceSum x", "bf16[1] 256"},
    {13, "x = f32[] 2049; h = Cast x to=10; y = Cast h to=1", "f32[] 2048"},
    {17, "x = f16[1,2] 1 5; s = f16[2] 1 1; y,m = LayerNormalization x s", "f32[1,1] 3"},

    {13, M "i = i64[2,1] 2 0; y = GatherND m i batch_dims=1", "f32[2] 3 4"},
    {10, M "i = i64[1,2] 1 0; u = f32[1,2] 8 9; y = Scatter m i u", "f32[2,3] 1 9 3 8 5 6"},
    {18, M "i = i64[1,2] -1 2; u = f32[1,2] 8 9; y = ScatterElements m i u axis=1 reduction=add",
     "f32[2,3] 1 2 20 4 5 6"},
    {18, V "i = i64[2] 2 2; u = f32[2] 8 7; y = ScatterElements v i u", "f32[3] -2 0 7"},
    {18, M "i = i64[2,2] 1 -1 1 2; u = f32[2] 2 3; y = ScatterND m i u reduction=mul",
     "f32[2,3] 1 2 3 4 5 36"},
    {18, M "i = i64[1,1] 1; u = f32[1,3] 0 9 0; y = ScatterND m i u reduction=max",
     "f32[2,3] 1 2 3 4 9 6"},
    {24, M "u = f32[2,2] 7 8 9 0; s = i64[2] 0 2; y = TensorScatter m u s axis=1 mode=circular",
     "f32[2,3] 7 8 3 0 5 9"},
    {13, M "n = i64[2] 3 2; y = ReverseSequence m n batch_axis=0 time_axis=1",
     "f32[2,3] 3 2 1 5 4 6"},
    {11, "i = i64[3] 0 -1 5; d = i64[] 2; v = f32[2] 3 7; y = OneHot i d v",
     "f32[3,2] 7 3 3 7 3 3"},
    {11, "x = f32[5] 2 nan 7 2 1; k = i64[1] 4; y,i = TopK x k", "i64[4] 1 2 0 3"},
    {11, "x = i32[6] 5 1 4 1 9 2; k = i64[1] 4; y,i = TopK x k largest=0", "i64[4] 1 3 5 2"},
    {9, M "y = TopK m k=2", "f32[2,2] 3 2 6 5"},
    {14, M "a = i64[] 1; y = CumSum m a exclusive=1 reverse=1", "f32[2,3] 5 3 0 11 6 0"},
    {26, LINE "a = i64[] -1; y = CumProd x a", "f32[1,1,5] 1 2 6 24 120"},
    {13, SQUARE "y = Hardmax x", "f32[1,1,2,2] 0 1 0 1"},
    {11, SQUARE "y = Hardmax x", "f32[1,1,2,2] 0 0 0 1"},

    {13, V "p = i64[2] 4 1; y = Pad v p mode=reflect", "f32[8] -2 0 3 0 -2 0 3 0"},
    {13, V "p = i64[2] -1 2; y = Pad v p mode=edge", "f32[4] 0 3 3 3"},
    {19, V "p = i64[2] 1 1; y = Pad v p mode=wrap", "f32[5] 3 -2 0 3 -2"},
    {18, M "s = i64[2] 3 2; y = CenterCropPad m s", "f32[3,2] 1 2 4 5 0 0"},
    {13, "x = f32[1,8,1,1] 0 1 2 3 4 5 6 7; y = DepthToSpace x blocksize=2",
     "f32[1,2,2,2] 0 2 4 6 1 3 5 7"},
    {13, "x = f32[1,2,2,2] 0 2 4 6 1 3 5 7; y = SpaceToDepth x blocksize=2",
     "f32[1,8,1,1] 0 1 2 3 4 5 6 7"},

    {13, M "y = Einsum m m equation=ij,kj->ki", "f32[2,2] 14 32 32 77"},
    {13, M "y = Einsum m equation=ji", "f32[3,2] 1 4 2 5 3 6"},
    {13, SQUARE "y = Einsum x equation='...ii", "f32[1,1] 5"},
    {13, M V "o = f32[1] 2; y = Einsum m v o equation=ij,j,i->i", "f32[2] 14 20"},
    {13, "a = i32[2] 1 2; y = Einsum a a equation=i,j", "i32[2,2] 1 2 2 4"},
    {13, "x = f32[3,3] 0 2 1 1 0 3 4 5 0; y = Det x", "f32[] 29"},
    {13, "x = f32[2,2] 0 1 0 2; y = Det x", "f32[] 0"},
    {18, "x = f32[1,2,1] 1 3; s = f32[1] 2; y = GroupNormalization x s s num_groups=1 epsilon=0.0",
     "f32[1,2,1] 0 4"},
    {13, "x = f32[2,2] 3 -1; y = LpNormalization x p=1", "f32[2,2] 0.75 -0.25 0 0"},
    {13, M "y = MeanVarianceNormalization m axes=[0]", "f32[2,3] -1 -1 -1 1 1 1"},
    {13, "x = f32[1,2,1] 1 2; y = LRN x size=2 alpha=2.0 beta=1.0", "f32[1,2,1] 0.1666667 0.4"},
    {13, M "l = i64[2] 2 0; w = f32[3] 1 1 3; y = NegativeLogLikelihoodLoss m l w", "f32[] -3.25"},
    {13, "x = f32[2,2]; l = i64[2] 1 7; y = SoftmaxCrossEntropyLoss x l ignore_index=7",
     "f32[] 0.693147"},
    {13, "x = f32[1,2]; l = i64[1] -100; y = SoftmaxCrossEntropyLoss x l ignore_index=-100",
     "f32[] 0"},

    {9, "x = f32[2] 0 4; s = f32[1] 2; y = Upsample x s mode=linear", "f32[4] 0 2 4 4"},
    {13, "x = f32[2] 0 4; s = f32[1] 2; y = Resize x _ s mode=linear", "f32[4] 0 1 3 4"},
    {13,
     V "s = i64[1] 5; y = Resize v _ _ s mode=linear coordinate_transformation_mode=align_corners",
     "f32[5] -2 -1 0 1.5 3"},
    {13, "x = f32[4] 0 16 0 0; s = i64[1] 1; y = Resize x _ _ s mode=cubic", "f32[1] 9.5"},
    {18, "x = f32[4] 8 0 0 0; s = i64[1] 2; y = Resize x _ _ s mode=linear antialias=1",
     "f32[2] 4 0"},
    {18, LINE "s = i64[1] 2; y = Resize x _ _ s axes=[2]", "f32[1,1,2] 2 4"},
    {13,
     V "r = f32[2] 0.5 1.5; s = i64[1] 3; y = Resize v r _ s extrapolation_value=9.0 "
       "coordinate_transformation_mode=tf_crop_and_resize",
     "f32[3] 0 3 9"},
    {16, SQUARE "g = f32[1,1,3,2] 0 0 0.5 -0.5 1 0.5; y = GridSample x g", "f32[1,1,1,3] 2.5 2 2"},
    {20, LINE "g = f32[1,2,1] 1.5 -3; y = GridSample x g padding_mode=reflection align_corners=1",
     "f32[1,1,2] 4 5"},
    {20, "t = f32[1,2,3] 1 0 1 0 2 0; s = i64[4] 1 1 2 1; y = AffineGrid t s",
     "f32[1,2,1,2] 1 -1 1 1"},
    {19, SQUARE "w = f32[1,1,1,2] 1 10; o = f32[1,4,2,1] 0.5; y = DeformConv x w o",
     "f32[1,1,2,1] 22 43"},
    {16,
     SQUARE "r = f32[1,4] 0 0 2 2; i = i64[1]; y = RoiAlign x r i sampling_ratio=1 output_width=2",
     "f32[1,1,1,2] 2 3"},

    {20, "x = f32[1,4,1] 1 2 3 4; y = DFT x onesided=1", "f32[1,3,2] 10 0 -2 2 -2 0"},
    {17, "x = f32[1,3,2] 10 0 -2 2 -2 0; y = DFT x onesided=1 inverse=1", "f32[1,4,1] 1 2 3 4"},
    {17, "x = f32[1,3,1] 1 2 4; s = i64[] 1; w = f32[2] 1 2; y = STFT x s w",
     "f32[1,2,2,2] 5 0 -3 0 10 0 -6 0"},
    {17, "n = i64[] 4; y = HannWindow n", "f32[4] 0 0.5 1 0.5"},
    {17, "n = i64[] 3; y = BlackmanWindow n periodic=0", "f32[3] 0 1 0"},
    {17,
     "n = i64[] 1; d = i64[] 4; r = i64[] 100; l = f32[]; h = f32[] 90; y = MelWeightMatrix n d r "
     "l h",
     "f32[3,1] 0 1 0"},
    {15, "p = f32[2] 0 1; y = Bernoulli p dtype=7", "i64[2] 0 1"},
    {13, "x = f32[1,3] -inf 0 -inf; y = Multinomial x sample_size=2", "i32[1,2] 1 1"},
};

static const example refusals[] = {
    {13, V "y = Add v", "Add node y: has 1 inputs, but takes at least 2"},
    {13, V "y = Relu v v", "has 2 inputs, but takes at most 1"},
    {13, V "y = Concat v _ axis=0", "input 1 is left out"},
    {13, V "y = Concat v v", "attribute \"axis\" is missing"},
    {13, V "y = Softmax v axis=0.5", "\"axis\" is a float, but must be an integer"},
    {13, V "y = Relu v slope=2", "attribute \"slope\" is repeated, or not supported"},
    {13, M "y = ReduceSum m axes=[0]", "attribute \"axes\""},
    {12, M "a = i64[1]; y = ReduceSum m a", "an input only from 13"},
    {13, M "y = ReduceMax m keepdims=2", "must be 0 or 1"},
    {13, M "y = ReduceMax m axes=[1,-1]", "axis 1 is named twice"},
    {13, V "y = Gelu v", "not supported in opset 13"},
    {13, V "y = Cast v to=8", "unsupported type string"},
    {13, FIXED "i = i64[1,1] 3; y = GatherElements m i axis=1", "id 3 is out of range"},
    {13, M "i = i64[1] 0; y = GatherElements m i", "as many axes as the data"},
    {13, M "i = i64[3] 0 0 0; y = GatherND m i", "cannot index data of shape [2, 3]"},
    {13, M "i = i64[3,1]; y = GatherND m i batch_dims=1", "cannot index data"},
    {13, M "i = i64[1,2] 0 3; u = f32[1]; y = ScatterND m i u", "id 3 is out of range"},
    {13, M "i = i64[1,1]; y = ScatterND m i m",
     "\"updates\" has shape [2, 3], but must have [1, 3]"},
    {13, M "k = i64[1] 4; y = TopK m k", "cannot choose 4 elements"},
    {13, M "y = Einsum m m equation=ij,jk", "does not fit the inputs' shapes"},
    {13, M "y = Einsum m equation=ij->ii", "is malformed"},
    {13, M "y = Einsum m equation=ij->k", "is malformed"},
    {13, M "y = Det m", "takes square matrices"},
    {13, FIXED "l = i64[2] 0 -1; y = NegativeLogLikelihoodLoss m l", "out of range"},
    {13, FIXED "l = i64[2] 0 -100; y = SoftmaxCrossEntropyLoss m l", "label"},
    {13, LINE "y = Resize x", "either \"scales\" or \"sizes\""},
    {13, LINE "s = f32[3] 1 1 1e7; y = Resize x _ s", "beyond the limit"},
    {13, LINE "s = input f32[3]; y = Resize x _ s", "the value of \"s\" must be known"},
    {16, SQUARE "r = f32[1,4]; i = i64[1]; y = RoiAlign x r i", "export with one"},
    {11, LINE "i = i64[1,1,5]; s = i64[3] 1 1 7; y = MaxUnpool x i s kernel_shape=[2]",
     "runtimes disagree"},
    {13, V "y = Not v", "takes bool"},
    {13, V "s = input i64[1]; y = Reshape v s", "the value of \"s\" must be known"},
    {13, M "s = i64[2] 4 -1; y = Reshape m s", "cannot reshape [2, 3] to [4, ?]"},
    {13, M "y = Squeeze m; z = Transpose y perm=[0]", "\"perm\" has 1 entries"},
    {12, M "y = Squeeze m axes=[0]", "cannot drop axis 0"},
    {13, V "a,b = Split v", "do not add up"},
    {13, V "a = i64[1]; y = Slice v a a a a", "the step on axis 0 is 0"},
    {13, PAIR "p = i64[] 2; y = SequenceAt s p", "a sequence of 2 has no position 2"},
    {13, PAIR "p = i64[] -3; y = SequenceInsert s v p", "has no position -3"},
    {13, PAIR "p = input i64[1]; y = SequenceAt s p", "the value of \"p\" must be known"},
    {13, PAIR "p = i64[2]; y = SequenceErase s p", "\"position\" has 2 entries"},
    {13, "s = SequenceEmpty; y = SequenceErase s", "a sequence of 0 has no position -1"},
    {13, "s = SequenceEmpty; y = ConcatFromSequence s axis=0", "nothing to join"},
    {13, PAIR "y = ConcatFromSequence s axis=2 new_axis=1", "axis 2 is out of range for 2 axes"},
    {13, PAIR "y = Shape s", "Shape node y: \"s\" is a sequence, where a tensor is expected"},
    {13, PAIR "y = SequenceInsert s s", "\"s\" is a sequence"},
    {13, PAIR "y = Identity s", "\"y\" is a sequence"},
    {13, V "y = SequenceLength v", "\"v\" is a tensor, where a sequence is expected"},
    {13, "x = f32[65537]; y = SplitToSequence x", "65537 tensors, but the limit is 65536"},
    {13, "x = f32[4097]; s = SplitToSequence x; y = SequenceErase s", "the limit is 4096"},
    {13, V "p = i64[2] 1 1; y = Pad v p mode=mirror", "implements only: constant, edge"},
    {13, "a = i64[]; b = i64[] 1e12; c = i64[] 1; y = Range a b c", "beyond the limit"},
    {13, "a = i64[]; y = Range a a a", "cannot count"},
    {15, LINE "s = f32[1]; y,i = BatchNormalization x s s s s",
     "\"i\" is an optional output of Batch"},
    {13, LINE "y = MaxPool x kernel_shape=[2] strides=[0]", "\"strides\" holds 0"},
    {13, LINE "y = Conv x x kernel_shape=[3]", "do not fit"},
};

static double element(const void *data, weft_dtype dtype, int64_t i) {
    double number;
    weft_convert(&number, WEFT_F64, (const char *)data + (size_t)i * weft_dtype_size(dtype), dtype,
                 1);
    return number;
}

static void check_value(const example *e, const weft_value *y, weft_onnx_initializer expected) {
    if (y->role != WEFT_CONSTANT || y->dtype != expected.dtype ||
        !weft_shape_equal(&y->shape, &expected.shape))
        give_up("%s: gives %s %s", e->model, weft_dtype_name(y->dtype), WEFT_SHAPE_TEXT(&y->shape));
    for (int64_t i = 0; i < weft_shape_count(&y->shape); i++) {
        double found = element(y->data, y->dtype, i), wanted = element(expected.data, y->dtype, i);
        if (found != wanted && !(fabs(found - wanted) < 2e-6 * (1 + fabs(found))))
            give_up("%s: element %d is %.8g, not %.8g", e->model, (int)i, found, wanted);
    }
}

/* Frozen, so that small initializers are constants. */
static void sketch_example(sketch *s, const example *e) {
    sketch_model(s, e->opset, e->model);
    weft_strings all = {(const char *[]){"*"}, s->model.initializer_count > 0};
    assert_ok(weft_onnx_choose_parameters(&s->model, all, (weft_strings){0}));
}

static void operators_compute_their_formulas(void **state) {
    (void)state;
    for (const example *e = values; e < values + WEFT_COUNT_OF(values); e++) {
        sketch s;
        sketch_example(&s, e);
        assert_ok(weft_within(sketch_lower(&s, 1), "%s", e->model));
        check_value(e, s.import.outputs[0], sketch_tensor(&s.arena, e->expected));
        weft_arena_release(&s.arena);
    }
}

/* The mean of thousands of draws and of their squares, within four standard errors. */
static void random_tensors_have_their_moments(void **state) {
    (void)state;
    static const struct {
        const char *node;
        double mean, square;
    } laws[] = {
        {"r = RandomNormal shape=[4096] mean=1.0 scale=0.5", 1, 1.25},
        {"r = RandomUniform shape=[4096] low=-1.0 high=2.0", 0.5, 1},
        {"p = f32[4096]; r = RandomNormalLike p", 0, 1},
        {"p = f32[1,2] 0 1.0986; i = Multinomial p sample_size=2048; r = Cast i to=1", 0.75, 0.75},
    };
    for (int i = 0; i < 2 * WEFT_COUNT_OF(laws); i++) {
        char model[200];
        sketch s;
        (void)snprintf(model, sizeof model, "%s; q = Mul r r; y = ReduceMean %s", laws[i / 2].node,
                       i % 2 ? "q" : "r");
        sketch_example(&s, &(example){13, model, NULL});
        assert_ok(sketch_lower(&s, 1));
        assert_float_equal(element(s.import.outputs[0]->data, WEFT_F32, 0),
                           (i % 2 ? laws[i / 2].square : laws[i / 2].mean), 0.09);
        weft_arena_release(&s.arena);
    }
}

static void bad_nodes_are_refused(void **state) {
    (void)state;
    for (const example *e = refusals; e < refusals + WEFT_COUNT_OF(refusals); e++) {
        sketch s;
        sketch_model(&s, e->opset, e->model);
        weft_status status = sketch_lower(&s, 1);
        if (!status)
            give_up("%s: is not refused", e->model);
        assert_refused(status, e->expected);
        weft_arena_release(&s.arena);
    }
}

static void assert_refused_or_sound(sketch *s) {
    weft_status status = sketch_lower(s, 1);
    if (status)
        assert_refused(status, " node ");
    else
        assert_ok(weft_graph_verify(&s->graph));
}

static void try_extreme_integers(sketch *s, weft_dtype dtype, weft_shape shape, const void *data) {
    static const int64_t extremes[] = {
        0, -1, 1, 13, 1 << 30, INT64_C(1) << 47, -(INT64_C(1) << 47), INT64_MAX, INT64_MIN};
    int64_t *integers = (int64_t *)data;
    for (int i = 0; dtype == WEFT_I64 && i < weft_shape_count(&shape); i++) {
        int64_t original = integers[i];
        for (int k = 0; k < WEFT_COUNT_OF(extremes); k++) {
            integers[i] = extremes[k];
            assert_refused_or_sound(s);
        }
        integers[i] = original;
    }
}

static void try_odd_tensors(sketch *s, weft_onnx_initializer *tensor) {
    static const char *const odd[] = {"f32[]",
                                      "f32[0]",
                                      "f32[1,0]",
                                      "f32[0,1,2]",
                                      "f32[1,0,2]",
                                      "f32[1,1,0]",
                                      "f32[1,1,1,1,1,1,1,1,1,1,1,1]",
                                      "i64[]",
                                      "i64[0]",
                                      "i64[13]",
                                      "bool[1,1]"};
    weft_onnx_initializer original = *tensor;
    for (int k = 0; k < WEFT_COUNT_OF(odd); k++) {
        *tensor = sketch_tensor(&s->arena, odd[k]);
        tensor->name = original.name;
        assert_refused_or_sound(s);
    }
    *tensor = original;
}

/* Most of this test's force comes from the sanitizers. */
static void extreme_operands_and_attributes_do_no_harm(void **state) {
    (void)state;
    for (const example *e = values; e < values + WEFT_COUNT_OF(values); e++) {
        sketch s;
        sketch_example(&s, e);
        for (int i = 0; i < s.model.initializer_count; i++) {
            weft_onnx_initializer *tensor = &s.model.initializers[i];
            try_extreme_integers(&s, tensor->dtype, tensor->shape, tensor->data);
            try_odd_tensors(&s, tensor);
        }
        for (int i = 0; i < s.model.node_count; i++)
            for (int k = 0; k < s.model.nodes[i].attribute_count; k++) {
                const weft_onnx_attribute *attribute = &s.model.nodes[i].attributes[k];
                try_extreme_integers(&s, attribute->dtype, attribute->shape, attribute->data);
            }
        weft_arena_release(&s.arena);
    }
}

static void unsupported_operators_and_opsets_are_named(void **state) {
    (void)state;
    sketch s;
    sketch_model(&s, 13, V "a = Unique v; b = Unique a; c = Relu b; d = NonZero c");
    assert_refused(weft_onnx_check_support(&s.model),
                   "model.onnx: unsupported operators: NonZero (node d), Unique (2 nodes)");
    s.model.node_count = 0;
    assert_ok(weft_onnx_check_support(&s.model));
    s.model.outputs->unsupported_type = "string";
    assert_refused(weft_onnx_check_support(&s.model), "output \"d\" has type string");
    s.model.opset = WEFT_ONNX_NEWEST_OPSET + 1;
    assert_refused(weft_onnx_check_support(&s.model), "knows opsets 7 to");
    weft_arena_release(&s.arena);
}

/* The manual's table. An operator that is newer than the oldest opset has its first beside it. */
static const char *operator_table(weft_arena *arena) {
    const char *table = "| family | operators |\n|---|---|\n";
    for (const weft_onnx_family *family = weft_onnx_families; family->name; family++) {
        table = weft_arena_printf(arena, "%s| %s |", table, family->name);
        for (const weft_onnx_rule *rule = family->rules; rule->op_type; rule++) {
            if (rule > family->rules && !strcmp(rule[-1].op_type, rule->op_type))
                continue;
            table = weft_arena_printf(arena, "%s%s `%s`", table, rule > family->rules ? "," : "",
                                      rule->op_type);
            if (rule->since_opset > WEFT_ONNX_OLDEST_OPSET)
                table = weft_arena_printf(arena, "%s (%d)", table, rule->since_opset);
        }
        table = weft_arena_printf(arena, "%s |\n", table);
    }
    return weft_arena_printf(arena, "%s\n", table);
}

static void the_documentation_lists_the_operators(void **state) {
    (void)state;
    weft_arena arena = {0};
    weft_bytes page;
    int folder = (int)(strlen(__FILE__) - strlen("tests/ops/test_onnx_operators.c"));
    assert_ok(weft_file_map(&arena, weft_arena_printf(&arena, "%.*sdocs/onnx.md", folder, __FILE__),
                            &page));
    const char *table = operator_table(&arena);
    if (!strstr(weft_arena_printf(&arena, "%.*s", (int)page.size, page.data), table)) {
        (void)fputs(table, stdout);
        give_up("the table of operators in docs/onnx.md is stale; replace it with the one above");
    }
    weft_arena_release(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(operators_compute_their_formulas),
        cmocka_unit_test(random_tensors_have_their_moments),
        cmocka_unit_test(bad_nodes_are_refused),
        cmocka_unit_test(extreme_operands_and_attributes_do_no_harm),
        cmocka_unit_test(unsupported_operators_and_opsets_are_named),
        cmocka_unit_test(the_documentation_lists_the_operators),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
