#include "formats/tflite/operators.h"

#include "formats/tflite/import/importing.h"

#include <math.h>
#include <string.h>

#define VERSIONS(int8, int16) .int8_version = (int8), .int16_version = (int16)
#define FUSES(field) .fuses = true, .fused_field = (field)

static const ptq_tflite_builtin builtins[] = {
    [0] = {"ADD", ptq_import_plain, "Add", "01", VERSIONS(2, 3), FUSES(0)},
    [1] = {"AVERAGE_POOL_2D", ptq_import_pool, "AveragePool", "0", VERSIONS(2, 3), FUSES(5)},
    [2] = {"CONCATENATION", ptq_import_concatenation, "Concat", NULL, VERSIONS(2, 3)},
    [3] = {"CONV_2D", ptq_import_conv, "Conv", "012", VERSIONS(3, 4), FUSES(3)},
    [4] = {"DEPTHWISE_CONV_2D", ptq_import_conv, "Conv", "012", VERSIONS(3, 5), FUSES(4)},
    [5] = {"DEPTH_TO_SPACE", ptq_import_block_move, "DepthToSpace", "0", VERSIONS(2, 1)},
    [6] = {"DEQUANTIZE", ptq_import_dequantize, NULL, NULL, VERSIONS(2, 3)},
    [7] = {"EMBEDDING_LOOKUP", ptq_import_plain, "Gather", "10", VERSIONS(1, 1)},
    [8] = {"FLOOR", ptq_import_plain, "Floor", "0", VERSIONS(1, 1)},
    [9] = {"FULLY_CONNECTED", ptq_import_fully_connected, "Gemm", "012", VERSIONS(4, 7), FUSES(0)},
    [11] = {"L2_NORMALIZATION", ptq_import_plain, "LpNormalization", "0", VERSIONS(2, 1)},
    [14] = {"LOGISTIC", ptq_import_plain, "Sigmoid", "0", VERSIONS(2, 3)},
    [17] = {"MAX_POOL_2D", ptq_import_pool, "MaxPool", "0", VERSIONS(2, 3), FUSES(5)},
    [18] = {"MUL", ptq_import_plain, "Mul", "01", VERSIONS(2, 4), FUSES(0)},
    [19] = {"RELU", ptq_import_clamp, NULL, "0", VERSIONS(2, 3)},
    [20] = {"RELU_N1_TO_1", ptq_import_clamp, NULL, "0", VERSIONS(1, 1)},
    [21] = {"RELU6", ptq_import_clamp, NULL, "0", VERSIONS(2, 3)},
    [22] = {"RESHAPE", ptq_import_reshape, "Reshape", "0", VERSIONS(1, 1)},
    [23] = {"RESIZE_BILINEAR", ptq_import_resize, "Resize", "0", VERSIONS(2, 4)},
    [25] = {"SOFTMAX", ptq_import_softmax, "Softmax", "0", VERSIONS(2, 3)},
    [26] = {"SPACE_TO_DEPTH", ptq_import_block_move, "SpaceToDepth", "0", VERSIONS(2, 1)},
    [28] = {"TANH", ptq_import_plain, "Tanh", "0", VERSIONS(2, 3)},
    [32] = {"CUSTOM", ptq_import_custom, .any_results = true},
    [34] = {"PAD", ptq_import_pad, "Pad", "0", VERSIONS(2, 3)},
    [36] = {"GATHER", ptq_import_gather, "Gather", "01", VERSIONS(2, 4)},
    [39] = {"TRANSPOSE", ptq_import_transpose, "Transpose", "0", VERSIONS(2, 5)},
    [40] = {"MEAN", ptq_import_reduce, "ReduceMean", "0", VERSIONS(2, 3)},
    [41] = {"SUB", ptq_import_plain, "Sub", "01", VERSIONS(2, 5), FUSES(0)},
    [42] = {"DIV", ptq_import_plain, "Div", "01", VERSIONS(1, 1), FUSES(0)},
    [43] = {"SQUEEZE", ptq_import_squeeze, "Squeeze", "0", VERSIONS(1, 1)},
    [44] = {"UNIDIRECTIONAL_SEQUENCE_LSTM", ptq_import_lstm, "tflite.SequenceLSTM", "0",
            VERSIONS(1, 1)},
    [45] = {"STRIDED_SLICE", ptq_import_strided_slice, "Slice", "0", VERSIONS(2, 2)},
    [47] = {"EXP", ptq_import_plain, "Exp", "0", VERSIONS(2, 2)},
    [49] = {"SPLIT", ptq_import_split, "Split", "-0", VERSIONS(2, 4), .any_results = true},
    [50] = {"LOG_SOFTMAX", ptq_import_plain, "LogSoftmax", "0", VERSIONS(2, 1)},
    [53] = {"CAST", ptq_import_cast, "Cast", "0", VERSIONS(1, 1)},
    [54] = {"PRELU", ptq_import_plain, "PRelu", "01", VERSIONS(1, 1)},
    [55] = {"MAXIMUM", ptq_import_plain, "Max", "01", VERSIONS(2, 4)},
    [56] = {"ARG_MAX", ptq_import_arg_extreme, "ArgMax", "0", VERSIONS(1, 1)},
    [57] = {"MINIMUM", ptq_import_plain, "Min", "01", VERSIONS(2, 4)},
    [58] = {"LESS", ptq_import_plain, "Less", "01", VERSIONS(1, 1)},
    [59] = {"NEG", ptq_import_plain, "Neg", "0", VERSIONS(1, 1)},
    [60] = {"PADV2", ptq_import_pad, "Pad", "0-2", VERSIONS(2, 3)},
    [61] = {"GREATER", ptq_import_plain, "Greater", "01", VERSIONS(1, 1)},
    [62] = {"GREATER_EQUAL", ptq_import_plain, "GreaterOrEqual", "01", VERSIONS(1, 1)},
    [63] = {"LESS_EQUAL", ptq_import_plain, "LessOrEqual", "01", VERSIONS(1, 1)},
    [64] = {"SELECT", ptq_import_select, "Where", "012", VERSIONS(1, 1)},
    [65] = {"SLICE", ptq_import_slice, "Slice", "0", VERSIONS(2, 4)},
    [66] = {"SIN", ptq_import_plain, "Sin", "0", VERSIONS(1, 1)},
    [67] = {"TRANSPOSE_CONV", ptq_import_transpose_conv, "ConvTranspose", "-102", VERSIONS(2, 1),
            FUSES(3)},
    [69] = {"TILE", ptq_import_with_parameter, "Tile", "0", VERSIONS(1, 1)},
    [70] = {"EXPAND_DIMS", ptq_import_with_parameter, "Unsqueeze", "0", VERSIONS(1, 1)},
    [71] = {"EQUAL", ptq_import_plain, "Equal", "01", VERSIONS(1, 1)},
    [72] = {"NOT_EQUAL", ptq_import_inverted, "Equal", "01", VERSIONS(1, 1)},
    [73] = {"LOG", ptq_import_plain, "Log", "0", VERSIONS(2, 2)},
    [74] = {"SUM", ptq_import_reduce, "ReduceSum", "0", VERSIONS(2, 2)},
    [75] = {"SQRT", ptq_import_plain, "Sqrt", "0", VERSIONS(1, 1)},
    [76] = {"RSQRT", ptq_import_inverted, "Sqrt", "0", VERSIONS(1, 1)},
    [77] = {"SHAPE", ptq_import_shape, "Shape", "0", VERSIONS(1, 1)},
    [78] = {"POW", ptq_import_plain, "Pow", "01", VERSIONS(1, 1)},
    [79] = {"ARG_MIN", ptq_import_arg_extreme, "ArgMin", "0", VERSIONS(1, 1)},
    [80] = {"FAKE_QUANT", ptq_import_fake_quant, NULL, NULL, VERSIONS(1, 1)},
    [81] = {"REDUCE_PROD", ptq_import_reduce, "ReduceProd", "0", VERSIONS(2, 2)},
    [82] = {"REDUCE_MAX", ptq_import_reduce, "ReduceMax", "0", VERSIONS(2, 3)},
    [83] = {"PACK", ptq_import_pack, "Concat", NULL, VERSIONS(2, 3)},
    [84] = {"LOGICAL_OR", ptq_import_plain, "Or", "01", VERSIONS(1, 1)},
    [85] = {"ONE_HOT", ptq_import_one_hot, "Where", "--12", VERSIONS(1, 1)},
    [86] = {"LOGICAL_AND", ptq_import_plain, "And", "01", VERSIONS(1, 1)},
    [87] = {"LOGICAL_NOT", ptq_import_plain, "Not", "0", VERSIONS(1, 1)},
    [88] = {"UNPACK", ptq_import_unpack, "Split", "0", VERSIONS(2, 4), .any_results = true},
    [89] = {"REDUCE_MIN", ptq_import_reduce, "ReduceMin", "0", VERSIONS(2, 3)},
    [90] = {"FLOOR_DIV", ptq_import_floor_div, "Mod", "01", VERSIONS(1, 1)},
    [92] = {"SQUARE", ptq_import_square, NULL, NULL, VERSIONS(1, 1)},
    [94] = {"FILL", ptq_import_fill, "Expand", "-0", VERSIONS(1, 1)},
    [95] = {"FLOOR_MOD", ptq_import_plain, "Mod", "01", VERSIONS(1, 1)},
    [96] = {"RANGE", ptq_import_plain, "Range", "012", VERSIONS(1, 1)},
    [97] = {"RESIZE_NEAREST_NEIGHBOR", ptq_import_resize, "Resize", "0", VERSIONS(2, 4)},
    [98] = {"LEAKY_RELU", ptq_import_leaky_relu, "LeakyRelu", "0", VERSIONS(1, 2)},
    [99] = {"SQUARED_DIFFERENCE", ptq_import_square, NULL, NULL, VERSIONS(1, 1)},
    [100] = {"MIRROR_PAD", ptq_import_pad, "Pad", "0", VERSIONS(2, 3)},
    [101] = {"ABS", ptq_import_plain, "Abs", "0", VERSIONS(2, 3)},
    [102] = {"SPLIT_V", ptq_import_split_v, "Split", "0", VERSIONS(2, 2), .any_results = true},
    [104] = {"CEIL", ptq_import_plain, "Ceil", "0", VERSIONS(1, 1)},
    [105] = {"REVERSE_V2", ptq_import_reverse, "Slice", "0", VERSIONS(3, 1)},
    [106] = {"ADD_N", ptq_import_plain, "Sum", NULL, VERSIONS(1, 1)},
    [107] = {"GATHER_ND", ptq_import_plain, "GatherND", "01", VERSIONS(1, 1)},
    [108] = {"COS", ptq_import_plain, "Cos", "0", VERSIONS(1, 1)},
    [111] = {"ELU", ptq_import_plain, "Elu", "0", VERSIONS(1, 1)},
    [114] = {"QUANTIZE", ptq_import_quantize, NULL, NULL, VERSIONS(1, 2)},
    [116] = {"ROUND", ptq_import_plain, "Round", "0", VERSIONS(1, 1)},
    [117] = {"HARD_SWISH", ptq_import_plain, "HardSwish", "0", VERSIONS(1, 1)},
    [118] = {"IF", ptq_import_call, .any_results = true},
    [119] = {"WHILE", ptq_import_call, .any_results = true},
    [123] = {"SELECT_V2", ptq_import_plain, "Where", "012", VERSIONS(1, 1)},
    [126] = {"BATCH_MATMUL", ptq_import_batch_matmul, "MatMul", "01", VERSIONS(2, 3)},
    [130] = {"BROADCAST_TO", ptq_import_with_parameter, "Expand", "0", VERSIONS(1, 1)},
    [150] = {"GELU", ptq_import_gelu, "Gelu", "0", VERSIONS(2, 1)},
    [152] = {"RELU_0_TO_1", ptq_import_clamp, NULL, "0", VERSIONS(1, 1)},
    [158] = {"SIGN", ptq_import_plain, "Sign", "0", VERSIONS(1, 1)},

    /* Known by name alone. */
    [10] = {.name = "HASHTABLE_LOOKUP"},
    [12] = {.name = "L2_POOL_2D"},
    [13] = {.name = "LOCAL_RESPONSE_NORMALIZATION"},
    [15] = {.name = "LSH_PROJECTION"},
    [16] = {.name = "LSTM"},
    [24] = {.name = "RNN"},
    [27] = {.name = "SVDF"},
    [29] = {.name = "CONCAT_EMBEDDINGS"},
    [30] = {.name = "SKIP_GRAM"},
    [31] = {.name = "CALL"},
    [33] = {.name = "EMBEDDING_LOOKUP_SPARSE"},
    [35] = {.name = "UNIDIRECTIONAL_SEQUENCE_RNN"},
    [37] = {.name = "BATCH_TO_SPACE_ND"},
    [38] = {.name = "SPACE_TO_BATCH_ND"},
    [46] = {.name = "BIDIRECTIONAL_SEQUENCE_RNN"},
    [48] = {.name = "TOPK_V2"},
    [51] = {.name = "DELEGATE"},
    [52] = {.name = "BIDIRECTIONAL_SEQUENCE_LSTM"},
    [68] = {.name = "SPARSE_TO_DENSE"},
    [91] = {.name = "REDUCE_ANY"},
    [93] = {.name = "ZEROS_LIKE"},
    [103] = {.name = "UNIQUE"},
    [109] = {.name = "WHERE"},
    [110] = {.name = "RANK"},
    [112] = {.name = "REVERSE_SEQUENCE"},
    [113] = {.name = "MATRIX_DIAG"},
    [115] = {.name = "MATRIX_SET_DIAG"},
    [120] = {.name = "NON_MAX_SUPPRESSION_V4"},
    [121] = {.name = "NON_MAX_SUPPRESSION_V5"},
    [122] = {.name = "SCATTER_ND"},
    [124] = {.name = "DENSIFY"},
    [125] = {.name = "SEGMENT_SUM"},
    [128] = {.name = "CUMSUM"},
    [129] = {.name = "CALL_ONCE"},
    [131] = {.name = "RFFT2D"},
    [132] = {.name = "CONV_3D"},
    [133] = {.name = "IMAG"},
    [134] = {.name = "REAL"},
    [135] = {.name = "COMPLEX_ABS"},
    [136] = {.name = "HASHTABLE"},
    [137] = {.name = "HASHTABLE_FIND"},
    [138] = {.name = "HASHTABLE_IMPORT"},
    [139] = {.name = "HASHTABLE_SIZE"},
    [140] = {.name = "REDUCE_ALL"},
    [141] = {.name = "CONV_3D_TRANSPOSE"},
    [142] = {.name = "VAR_HANDLE"},
    [143] = {.name = "READ_VARIABLE"},
    [144] = {.name = "ASSIGN_VARIABLE"},
    [145] = {.name = "BROADCAST_ARGS"},
    [146] = {.name = "RANDOM_STANDARD_NORMAL"},
    [147] = {.name = "BUCKETIZE"},
    [148] = {.name = "RANDOM_UNIFORM"},
    [149] = {.name = "MULTINOMIAL"},
    [151] = {.name = "DYNAMIC_UPDATE_SLICE"},
    [153] = {.name = "UNSORTED_SEGMENT_PROD"},
    [154] = {.name = "UNSORTED_SEGMENT_MAX"},
    [155] = {.name = "UNSORTED_SEGMENT_SUM"},
    [156] = {.name = "ATAN2"},
    [157] = {.name = "UNSORTED_SEGMENT_MIN"},
    [159] = {.name = "BITCAST"},
    [160] = {.name = "BITWISE_XOR"},
    [161] = {.name = "RIGHT_SHIFT"},
};

const ptq_tflite_clamp ptq_tflite_clamps[PTQ_TFLITE_CLAMP_COUNT] = {
    {0, INFINITY, TFL_RELU, TFL_FUSED_RELU},
    {-1, 1, TFL_RELU_N1_TO_1, TFL_FUSED_RELU_N1_TO_1},
    {0, 6, TFL_RELU6, TFL_FUSED_RELU6},
    {0, 1, TFL_RELU_0_TO_1, TFL_FUSED_NONE},
};

const ptq_tflite_builtin *ptq_tflite_builtin_of(int32_t code)
{
    static const ptq_tflite_builtin unknown = {0};

    return (size_t)code < PTQ_COUNT(builtins) ? &builtins[code] : &unknown;
}

bool ptq_tflite_is_one_of(int32_t code, const char *const *names)
{
    const char *name = ptq_tflite_builtin_of(code)->name;

    for (; name && *names; names++)
        if (strcmp(name, *names) == 0)
            return true;
    return false;
}

ptq_tflite_order ptq_tflite_operand_order(const ptq_tflite_operator *op, size_t slot)
{
    if (op->code == TFL_CONV_2D && slot == 1)
        return PTQ_TFLITE_LAST_TO_SECOND;
    if ((op->code == TFL_DEPTHWISE_CONV_2D || op->code == TFL_TRANSPOSE_CONV) && slot == 1)
        return PTQ_TFLITE_LAST_TO_FIRST;
    if (op->code == TFL_BATCH_MATMUL && slot < 2 &&
        ptq_tflite_byte(op, TFL_MATMUL_SWAP_LEFT + slot))
        return PTQ_TFLITE_LAST_TWO_SWAPPED;
    return PTQ_TFLITE_AS_STORED;
}
