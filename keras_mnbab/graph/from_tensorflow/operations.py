"""The TensorFlow and TFLite operations that a model may hold. None has a side effect, and no other ever runs."""

from collections.abc import Container

from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.graph.refusals import UNSUPPORTED, known_reason

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
COPIES = {"Identity", "IdentityN", "ReadVariableOp", "StopGradient", "PreventGradient", "Snapshot", "EnsureShape"}

_TENSORFLOW = """
    Const Placeholder NoOp Assert Cast Shape Size Fill Range ZerosLike OnesLike
    Add AddV2 AddN BiasAdd Sub Mul Div RealDiv Neg MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum
    Sum Mean Max Min Prod Cumsum All Any FloorDiv FloorMod Floor Ceil Round Sqrt Rsqrt Reciprocal Pow Square
    SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot
    Select SelectV2 Reshape Squeeze ExpandDims Transpose ConcatV2 Pack Unpack Split SplitV Slice StridedSlice
    GatherV2 GatherNd Tile BroadcastTo ReverseV2 Roll Pad PadV2 MirrorPad DepthToSpace SpaceToDepth
    SpaceToBatchND BatchToSpaceND ResizeNearestNeighbor ResizeBilinear ResizeBicubic
    Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2
    MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
    Relu Relu6 LeakyRelu Abs Maximum Minimum ClipByValue
    Sigmoid Tanh Elu Selu Softplus Softsign Exp Log Erf Erfc Softmax LogSoftmax
"""

_TFLITE = """
    CAST SHAPE RANK FILL RANGE ZEROS_LIKE DEQUANTIZE ADD ADD_N SUB MUL DIV NEG FULLY_CONNECTED BATCH_MATMUL
    SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD CUMSUM FLOOR_DIV FLOOR_MOD SQRT RSQRT POW SQUARE SQUARED_DIFFERENCE
    SELECT SELECT_V2 RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE CONCATENATION PACK UNPACK SPLIT SPLIT_V SLICE
    STRIDED_SLICE GATHER GATHER_ND TILE BROADCAST_TO REVERSE_V2 PAD PADV2 MIRROR_PAD DEPTH_TO_SPACE SPACE_TO_DEPTH
    SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR
    CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV MAX_POOL_2D AVERAGE_POOL_2D
    RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU PRELU ABS MAXIMUM MINIMUM
    LOGISTIC TANH ELU GELU HARD_SWISH EXP LOG SOFTMAX LOG_SOFTMAX
"""

TENSORFLOW = {*_TENSORFLOW.split(), *CALLS, *COPIES}
TFLITE = set(_TFLITE.split())


def require_allowed(operations: dict[str, str], allowed: Container[str]) -> None:
    """Refuses a model by one of its operations, given as `{type: name}`: preferably one with specific advice."""
    if refused := [kind for kind in operations if kind not in allowed]:
        kind = next(filter(known_reason, refused), refused[0])
        raise UnsupportedModelError(
            f"Cannot verify the {kind} operation {operations[kind]!r}. {known_reason(kind) or UNSUPPORTED}"
        )
