#include "config/keys.h"

#include "base/limits.h"

#include <assert.h>
#include <string.h>

#define FIELD(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define OPTION(member) .owner = PTQ_OF_OPTIONS, FIELD(ptq_options, member)
#define SCHEME(member) .owner = PTQ_OF_SCHEME, FIELD(ptq_scheme, member)
#define RULE(member) .owner = PTQ_OF_RULE, FIELD(ptq_rule, member)
#define OUTPUT(member) .owner = PTQ_OF_OUTPUT, FIELD(ptq_output_setting, member)
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The least and the most that a figure in each unit can be. */
#define DECIBELS_RANGE .min = -1000, .max = 1000
#define SHARE_RANGE .min = 0, .max = 1
#define DECIBELS_FALL .min = 0, .max = 1000, .example = "1"
#define SHARE_FALL .min = 0, .max = 1, .example = "0.01"
#define REQUIREMENT(constant, name, unit, usual, what)                                             \
    {"check.require." #name, PTQ_KEY_REAL,       OPTION(check.require.figures[PTQ_OF_##constant]), \
     unit##_RANGE,           .example = (usual), .help = "The least " what "."},
#define TOLERANCE(constant, name, unit, ...)                                                   \
    {"check.baseline." #name, PTQ_KEY_REAL, OPTION(check.baseline.figures[PTQ_OF_##constant]), \
     unit##_FALL, .help = "The most that it may fall at any output."},

const ptq_key ptq_keys[] = {
    {"model", PTQ_KEY_PATH, OPTION(model), .example = "model.onnx",
     .help = "The float model: a file, or a checkpoint's folder."},
    {"output", PTQ_KEY_PATH, OPTION(output), .example = "out/model-int8.onnx",
     .help = "The quantized model."},
    {"c_array", PTQ_KEY_PATH, OPTION(c_array), .example = "out/model.h",
     .help = "For a microcontroller: a C header with a TFLite model's bytes, and the scales of its "
             "inputs and outputs."},
    {"target", PTQ_KEY_TARGETS, OPTION(target),
     .choices = WORDS("auto", "onnxruntime", "litert", "litert-reference", "litert-micro",
                      "compressed-tensors", "gguf", "openvino", "qnn", "ethos-u", "tensorrt"),
     .help = "The runtime that will run the output; auto goes by the file format, and for a "
             "checkpoint by whether the output ends in .gguf. A list gives an output for each."},
    {"cpu", PTQ_KEY_CHOICE, OPTION(cpu), .choices = WORDS("auto", "avx2", "vnni", "arm", "native"),
     .help = "The CPU whose costs are weighed; auto is arm for LiteRT and else avx2, and native is "
             "this machine's."},
    {"npu", PTQ_KEY_CHOICE, OPTION(npu), .choices = WORDS("ethos-u55", "ethos-u65", "ethos-u85"),
     .help = "The NPU of the target ethos-u."},
    {"effort", PTQ_KEY_CHOICE, OPTION(effort), .choices = WORDS("standard", "fast", "best"),
     .help =
         "Fast makes one pass over the samples. Standard fits each layer; best searches wider."},

    {"weights.type", PTQ_KEY_CHOICE, SCHEME(weights.type),
     .choices = WORDS("int8", "int4", "float", "int6", "int5", "fp8", "nvfp4", "F16", "BF16",
                      "Q2_K", "Q3_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K", "Q4_K_S", "Q4_K_M",
                      "Q5_K", "Q5_K_S", "Q5_K_M", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0",
                      "IQ3_XXS", "IQ3_S", "IQ3_M", "IQ4_XS", "IQ4_NL", "MXFP4"),
     .zero_word = "auto",
     .help = "How weights are stored. fp8 is for compressed-tensors and tensorrt, nvfp4 for the "
             "former, MXFP4 for that and "
             "GGUF, and "
             "the rest after float for GGUF. With both types "
             "auto, each layer gets what it needs. With one named, the other is int8."},
    {"weights.granularity", PTQ_KEY_CHOICE, SCHEME(weights.granularity),
     .choices = WORDS("channel", "tensor", "block"), .help = "Which weights share a scale."},
    {"weights.block_size", PTQ_KEY_COUNT, SCHEME(weights.block_size), .min = 1, .max = INT32_MAX,
     .example = "32", .help = "Weights in a block, with granularity block."},
    {"weights.symmetric", PTQ_KEY_CHOICE, SCHEME(weights.symmetric),
     .choices = WORDS("auto", "true", "false"),
     .help = "False adds zero points to packed weights; auto does so for int4 in ONNX."},
    {"activations.type", PTQ_KEY_CHOICE, SCHEME(activations.type),
     .choices = WORDS("int8", "int16", "dynamic", "float", "fp8"), .zero_word = "auto",
     .help = "How activations are stored; float quantizes the weights alone, and fp8 is for "
             "compressed-tensors and tensorrt."},
    {"activations.symmetric", PTQ_KEY_FLAG, SCHEME(activations.symmetric), .example = "false",
     .help = "Centres each activation's range on zero."},
    {"activations.rounding", PTQ_KEY_CHOICE, SCHEME(activations.rounding),
     .choices = WORDS("auto", "int8", "none"),
     .help = "What ONNX Runtime rounds the input of packed weights to; auto is int8 for int8 "
             "weights and none for int4."},

    {"kv_cache", PTQ_KEY_CHOICE, OPTION(kv_cache), .choices = WORDS("float", "fp8"),
     .help = "How vLLM stores a language model's keys and values."},

    {"budget.size", PTQ_KEY_BYTES, OPTION(budget.size), .min = 1, .max = 1e15, .example = "4.5 MB",
     .help = "Gives the most accurate mix of types whose files take no more."},
    {"budget.bits_per_weight", PTQ_KEY_REAL, OPTION(budget.bits_per_weight), .min = 1, .max = 64,
     .example = "4.5", .help = "The same for the weights alone, with their scales."},

    {"interface", PTQ_KEY_CHOICE, OPTION(interface), .choices = WORDS("float", "integer"),
     .help = "Integer makes the model take and return quantized tensors."},
    {"saturation", PTQ_KEY_CHOICE, OPTION(saturation), .choices = WORDS("avoid", "allow"),
     .help = "Allow gives full-range weights, which ONNX Runtime gets wrong on x86 without VNNI."},
    {"memory_mib", PTQ_KEY_COUNT, OPTION(memory_mib), .min = 1, .max = INT32_MAX,
     .zero_word = "auto", .example = "512",
     .help = "A cap on the job's memory, even if a layer then gets a cheaper fit. "
             "Auto keeps 512 MiB of activations, and gives each layer what it needs."},

    {"calibration.data", PTQ_KEY_PATH, OPTION(calibration.data), .example = "calibration.npz",
     .help = "Typical inputs: an .npz, an .npy, WAV or FLAC sound, text, or a folder of them or of "
             "images."},
    {"calibration.samples", PTQ_KEY_COUNT, OPTION(calibration.samples), .min = 1, .max = INT32_MAX,
     .zero_word = "all", .example = "256", .help = "The most samples to use."},
    {"calibration.method", PTQ_KEY_CHOICE, OPTION(calibration.method),
     .choices = WORDS("auto", "minmax", "percentile", "entropy", "mse"),
     .help = "How an activation's range is chosen; auto picks for each tensor."},
    {"calibration.percentile", PTQ_KEY_REAL, OPTION(calibration.percentile), .min = 50, .max = 100,
     .example = "99.99", .help = "The percentage of values that the method percentile keeps."},
    {"calibration.signature", PTQ_KEY_TEXT, OPTION(calibration.signature), .example = "encode",
     .help = "The entry point of a TFLite model that has several; the first if not given."},
    {"calibration.statistics", PTQ_KEY_PATH, OPTION(calibration.statistics),
     .example = "merged.stats",
     .help = "What calibrate or merge wrote, which at effort fast takes the place of the data; or "
             "llama.cpp's importance matrix, which does at any effort."},
    {"calibration.state", PTQ_KEY_PAIRS, OPTION(calibration.state), .example = "{h_in: h_out}",
     .help = "For a streaming model: each of these inputs takes that output of the previous "
             "sample, and zeros at first."},
    {"calibration.stream_per_file", PTQ_KEY_FLAG, OPTION(calibration.stream_per_file),
     .example = "true",
     .help = "Starts each file of arrays from a state of zeros, as a sound file always starts."},
    {"calibration.constants", PTQ_KEY_CONSTANTS, OPTION(calibration.constants),
     .example = "{sr: 16000}",
     .help = "Inputs that are the same in every sample, and that the data need not hold."},
    {"calibration.trust_scale", PTQ_KEY_FLAG, OPTION(calibration.trust_scale), .example = "true",
     .help = "Goes on with pixels that seem 255 times too large or too small for the model."},

    {"audio.rate", PTQ_KEY_COUNT, OPTION(audio.rate), .min = PTQ_LEAST_AUDIO_RATE,
     .max = PTQ_MOST_AUDIO_RATE, .example = "16000",
     .help = "The rate that the model was trained on, in Hz; the files' own if not given."},
    {"audio.length", PTQ_KEY_COUNT, OPTION(audio.length), .min = 1, .max = PTQ_MOST_AUDIO_FRAMES,
     .example = "512",
     .help = "Frames in a window; the model's if it has a fixed length, and else a whole file."},
    {"audio.hop", PTQ_KEY_COUNT, OPTION(audio.hop), .min = 1, .max = PTQ_MOST_AUDIO_FRAMES,
     .example = "512",
     .help = "Frames from the start of one window to that of the next; the length if not given."},
    {"audio.normalize", PTQ_KEY_FLAG, OPTION(audio.normalize), .example = "false",
     .help = "Scales each window to a mean of 0 and a variance of 1, as wav2vec 2.0 expects."},

    {"images.resize", PTQ_KEY_SIDES, OPTION(images.resize), .min = 1, .max = 65535,
     .example = "256",
     .help = "The shorter side of each image, or its exact size; the model's size if not given."},
    {"images.crop", PTQ_KEY_SIDES, OPTION(images.crop), .min = 1, .max = 65535, .example = "224",
     .help = "The size of the centre that is kept; the model's size if not given."},
    {"images.letterbox", PTQ_KEY_FLAG, OPTION(images.letterbox), .example = "true",
     .help = "Fits the whole image into the model's size and pads the rest, as YOLO models need."},
    {"images.pad", PTQ_KEY_COUNT, OPTION(images.pad), .min = 0, .max = 255, .example = "114",
     .help = "The grey level of that padding."},
    {"images.filter", PTQ_KEY_CHOICE, OPTION(images.filter),
     .choices = WORDS("bilinear", "bicubic"), .help = "How images are resized."},
    {"images.channels", PTQ_KEY_CHOICE, OPTION(images.channels),
     .choices = WORDS("rgb", "bgr", "grey", "gray"),
     .help = "The order of the colours. A model with one channel always gets grey."},
    {"images.divide", PTQ_KEY_REAL, OPTION(images.divide), .min = 1e-6, .max = 1e6,
     .example = "255", .help = "Pixels from 0 to 255 become (pixel / divide - mean) / std."},
    {"images.mean", PTQ_KEY_CHANNELS, OPTION(images.mean), .min = -1e6, .max = 1e6,
     .example = "[0.485, 0.456, 0.406]", .help = "In the order of the channels; 0 if not given."},
    {"images.std", PTQ_KEY_CHANNELS, OPTION(images.std), .min = 1e-6, .max = 1e6,
     .example = "[0.229, 0.224, 0.225]", .help = "In the order of the channels; 1 if not given."},

    {"text.tokenizer", PTQ_KEY_PATH, OPTION(text.tokenizer), .example = "tokenizer.json",
     .help = "The model's tokenizer.json, or its folder. A checkpoint brings its own."},
    {"text.length", PTQ_KEY_COUNT, OPTION(text.length), .min = 2, .max = 1 << 20, .example = "128",
     .help = "Tokens in a sample. If not given, the model's fixed length, or else 128, or for a "
             "language model 256."},
    {"text.field", PTQ_KEY_TEXT, OPTION(text.field), .example = "text",
     .help = "The field of JSON Lines or the column of CSV that holds the text. Two, with a comma "
             "between them, are a pair."},

    {"rules", PTQ_KEY_RULES, OPTION(rules),
     .example = "[{match: {name: \"/fc/*\"}, weights: {type: float}, activations: {type: float}}]",
     .help = "Other weights and activations for some layers. The last match wins."},
    {"match.name", PTQ_KEY_TEXT, RULE(name), .help = "A shell pattern for the layer's name."},
    {"match.op", PTQ_KEY_TEXT, RULE(op), .help = "The layer's operator, such as Conv."},

    {"outputs", PTQ_KEY_KINDS, OPTION(outputs), .example = "{logits: {kind: classes, axis: 1}}",
     .help = "What outputs are for, by name; inferred where it is not given."},

    {"check.data", PTQ_KEY_PATH, OPTION(check.data), .example = "validation.npz",
     .help = "Samples to check on; up to 32 calibration samples if not given."},
    {"check.metric_better", PTQ_KEY_CHOICE, OPTION(check.metric_better),
     .choices = WORDS("higher", "lower"),
     .help = "Which way your own metric improves; lower for an error rate."},
    {"check.labels", PTQ_KEY_LABELS, OPTION(check.labels), .example = "labels",
     .help = "The samples' classes, for accuracy: an array in the data, a CSV file, or for images "
             "and sound the word subfolders. For a detector, COCO's JSON or a folder of YOLO's "
             "text files."},
    {"check.labels_output", PTQ_KEY_TEXT, OPTION(check.labels_output), .example = "logits",
     .help = "The output that the labels belong to, where several could."},
    PTQ_REQUIRABLE_FIGURES(REQUIREMENT) /* a key for each */
    {"check.require.accuracy_drop", PTQ_KEY_REAL, OPTION(check.require.accuracy_drop), .min = -1,
     .max = 1, .example = "0.01",
     .help = "The most accuracy or mAP to lose, as a fraction; needs labels."},
    {"check.require.top5_accuracy_drop", PTQ_KEY_REAL, OPTION(check.require.top5_accuracy_drop),
     .min = -1, .max = 1, .example = "0.005", .help = "The same for the five likeliest classes."},
    {"check.require.kl_divergence", PTQ_KEY_REAL, OPTION(check.require.kl_divergence), .min = 0,
     .max = 1000, .example = "0.2",
     .help = "The most for a language model, in nats for each token."},
    {"check.require.metric_drop", PTQ_KEY_REAL, OPTION(check.require.metric_drop), .min = -1e15,
     .max = 1e15, .example = "0.01",
     .help =
         "The most that your own metric may worsen, in its units; needs --metric or a function."},
    {"check.require.size_bytes", PTQ_KEY_BYTES, OPTION(check.require.size_bytes), .min = 1,
     .max = 1e15, .example = "5e6",
     .help = "The most that the output may take, with external data."},
    {"check.require.size_ratio", PTQ_KEY_REAL, OPTION(check.require.size_ratio), .min = 0,
     .max = 10, .example = "0.3", .help = "The same, as a fraction of the float model."},
    {"check.require.bits_per_weight", PTQ_KEY_REAL, OPTION(check.require.bits_per_weight), .min = 1,
     .max = 64, .example = "4.6", .help = "The most, with scales and the layers left float."},
    {"check.require.outputs", PTQ_KEY_OUTPUTS, OPTION(check.require.outputs),
     .example = "{scores: {sqnr_db: 30, agreement: 0.99}}",
     .help = "For outputs by name, in place of the requirement on all of them."},
    {"check.baseline.report", PTQ_KEY_PATH, OPTION(check.baseline.report), .example = "last.json",
     .help = "An earlier job's JSON report, which the keys below compare with."},
    PTQ_REQUIRABLE_FIGURES(TOLERANCE) /* likewise */
    {"check.baseline.accuracy", PTQ_KEY_REAL, OPTION(check.baseline.accuracy), .min = 0, .max = 1,
     .example = "0.005", .help = "The most that the quantized model's accuracy may fall."},
    {"check.baseline.top5_accuracy", PTQ_KEY_REAL, OPTION(check.baseline.top5_accuracy), SHARE_FALL,
     .help = "The same for the five likeliest classes."},
    {"check.baseline.kl_divergence", PTQ_KEY_REAL, OPTION(check.baseline.kl_divergence), .min = 0,
     .max = 1000, .example = "0.01", .help = "The most that it may rise, in nats."},
    {"check.baseline.size", PTQ_KEY_REAL, OPTION(check.baseline.size), .min = 0, .max = 100,
     .example = "0.02", .help = "The most that the output may grow, as a fraction."},
    {"check.on_miss", PTQ_KEY_CHOICE, OPTION(check.on_miss), .choices = WORDS("fail", "search"),
     .help = "After a missed requirement, search gives the fewest layers more precision."},
    {"check.skip_tokens", PTQ_KEY_COUNT, OPTION(check.skip_tokens), .min = 0, .max = INT32_MAX,
     .example = "128",
     .help = "Tokens at each sample's start that KL divergence and perplexity omit."},

    {"report.json", PTQ_KEY_PATH, OPTION(report.json), .example = "out/report.json",
     .help = "The report, as JSON."},
    {"report.html", PTQ_KEY_PATH, OPTION(report.html), .example = "out/report.html",
     .help = "A page that shows which layers are to blame. Measuring that takes some seconds."},
    {"report.pictures", PTQ_KEY_COUNT, OPTION(report.pictures), .min = 0, .max = 48, .example = "6",
     .help = "How many of the checked images that page holds, with their boxes or masks."},
    {"report.junit", PTQ_KEY_PATH, OPTION(report.junit), .example = "out/junit.xml",
     .help = "The verdict, as JUnit XML. Jobs of a batch that name the same file share it."},
    {"report.markdown", PTQ_KEY_PATH, OPTION(report.markdown), .example = "out/summary.md",
     .help = "A summary for a pull request. Jobs of a batch share it likewise."},
    {0},
};

const ptq_key ptq_output_keys[] = {
    {"kind", PTQ_KEY_CHOICE, OUTPUT(kind), .choices = ptq_output_kind_names,
     .help = "Which figures have a meaning for the output."},
    {"axis", PTQ_KEY_COUNT, OUTPUT(axis), .min = -8, .max = 7, .example = "1",
     .help = "The axis of the classes, of the scores or of an embedding's values."},
    {"first", PTQ_KEY_COUNT, OUTPUT(first), .min = 0, .max = INT32_MAX, .example = "4",
     .help = "Where the scores start on that axis, in an output that holds other things too."},
    {"count", PTQ_KEY_COUNT, OUTPUT(count), .min = 1, .max = INT32_MAX, .zero_word = "all",
     .example = "80", .help = "How many scores there are from there on."},
    {"threshold", PTQ_KEY_REAL, OUTPUT(threshold), .min = 1e-6, .max = 1 - 1e-6, .example = "0.3",
     .help = "The probability from which a score counts; 0.5 if not given."},
    {"columns", PTQ_KEY_TEXT, OUTPUT(columns), .example = "cx cy w h scores",
     .help = "What a detector gives for each box, in order."},
    {"units", PTQ_KEY_CHOICE, OUTPUT(units), .choices = WORDS("auto", "pixels", "normalized"),
     .help = "Whether its boxes are in the input's pixels, or in fractions of its sides."},
    {"nms_iou", PTQ_KEY_REAL, OUTPUT(nms_iou), .min = 1e-6, .max = 1, .example = "0.7",
     .help = "The overlap above which a box suppresses a less likely one; 1 for never."},
    {0},
};

bool ptq_key_allowed(const ptq_key *key, bool in_rule)
{
    return key->owner != (in_rule ? PTQ_OF_OPTIONS : PTQ_OF_RULE);
}

bool ptq_key_in_section(const ptq_key *key, const char *section)
{
    const size_t length = strlen(section);

    return !length || (strncmp(key->name, section, length) == 0 && key->name[length] == '.');
}

const ptq_key *ptq_key_find(const char *name, bool in_rule)
{
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (ptq_key_allowed(key, in_rule) && strcmp(key->name, name) == 0)
            return key;
    return NULL;
}

const ptq_key *ptq_output_key_find(const char *name)
{
    for (const ptq_key *key = ptq_output_keys; key->name; key++)
        if (strcmp(key->name, name) == 0)
            return key;
    return NULL;
}

bool ptq_key_has_own_names(const ptq_key *key)
{
    return key->kind == PTQ_KEY_PAIRS || key->kind == PTQ_KEY_CONSTANTS ||
           key->kind == PTQ_KEY_OUTPUTS || key->kind == PTQ_KEY_KINDS;
}

uint64_t ptq_key_bit(const ptq_key *key)
{
    static_assert(sizeof(ptq_scheme) <= 64, "`given` has a bit for each byte of a scheme");
    return (uint64_t)1 << key->offset;
}

const char *ptq_key_path(const ptq_key *key, const ptq_options *options)
{
    if (key->kind == PTQ_KEY_LABELS)
        return options->check.labels_path;
    return key->kind == PTQ_KEY_PATH ? *(const char *const *)((const char *)options + key->offset)
                                     : NULL;
}

void ptq_key_set_path(const ptq_key *key, ptq_options *options, const char *path)
{
    if (key->kind == PTQ_KEY_LABELS)
        options->check.labels_path = path;
    else
        *(const char **)((char *)options + key->offset) = path;
}

bool ptq_key_is_written(const ptq_key *key)
{
    return key->kind == PTQ_KEY_PATH &&
           (strcmp(key->name, "output") == 0 || strcmp(key->name, "c_array") == 0 ||
            ptq_key_in_section(key, "report"));
}

void ptq_key_copy(const ptq_key *key, void *to, const void *from)
{
    memcpy((char *)to + key->offset, (const char *)from + key->offset, key->size);
}

const char *ptq_target_word(ptq_target_name target)
{
    return ptq_key_find("target", false)->choices[target];
}
