/* A detector's output and the words for its columns: a byte for the width, the words, and floats.
 */
#include "fuzzing.h"

#include "check/detections/matching.h"
#include "check/detections/recognize.h"

#include <string.h>

enum { HEADER = 48 };

static void match_with_itself(const ptq_detector *detector, const ptq_tensor *input,
                              const ptq_tensor *output, ptq_arena *arena)
{
    const ptq_detector_run run = {
        detector, ptq_image_port_batch(&detector->image, input), {output, output}};
    ptq_error err = {""};
    ptq_matching matching;

    if (fuzz_passes(ptq_match_detections(&run, 0, 0.5, arena, &matching, &err), &err))
        fuzz_require(!matching.tally.lost && !matching.tally.added,
                     "equal outputs give other detections");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < HEADER || !data[0])
        return 0;

    const int64_t rows = (int64_t)((size - HEADER) / sizeof(float) / data[0]);
    const ptq_tensor input = {.type = PTQ_F32, .shape = {4, {1, 3, 8, 8}}};
    ptq_tensor output = {.type = PTQ_F32, .shape = {3, {1, rows, data[0]}}};
    ptq_value image = {.name = "x", .type = PTQ_F32, .shape = input.shape, .has_shape = true};
    ptq_value result = {.name = "y"}, *ends[] = {&image, &result};
    const ptq_graph graph = {.inputs = {ends, 1, 1}, .outputs = {ends + 1, 1, 1}};
    const ptq_output_evidence evidence = {&result, &input, 1, .samples = {&output, 1, 1}};
    ptq_options options = ptq_options_default();
    ptq_output_setting setting = ptq_options_of_output(&options, "y");
    char words[HEADER] = "";
    const ptq_detector *detector;
    ptq_error err = {""};

    memcpy(words, data + 1, HEADER - 1);
    setting.place = "job.yaml";
    setting.columns = *words ? words : NULL;
    options.outputs.items = &setting;
    options.outputs.count = 1;
    output.data = ptq_arena_copy(&options.arena, data + HEADER, ptq_tensor_bytes(&output));
    if (output.data &&
        fuzz_passes(
            ptq_detector_recognize(&graph, &evidence, &options, &options.arena, &detector, &err),
            &err) &&
        detector)
        match_with_itself(detector, &input, &output, &options.arena);
    ptq_options_free(&options);
    return 0;
}
