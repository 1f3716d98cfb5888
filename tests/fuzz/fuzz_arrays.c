/* NumPy's .npy and .npz files, as samples and as labels. */
#include "fuzzing.h"

#include "data/samples.h"

static void read_samples(const ptq_samples *samples)
{
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_labels labels;
    ptq_tensor input;

    for (size_t i = 0; i < ptq_samples_count(samples); i++)
        fuzz_passes(ptq_samples_read_finite(samples, i, &arena, &input, &err), &err);
    fuzz_passes(ptq_labels_read(samples, "labels", "", &arena, &labels, &err), &err);
    ptq_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_save("samples.npz", data, size);
    ptq_value inputs[] = {
        {.name = "x", .type = PTQ_F32},
        {.name = "y", .type = PTQ_I16, .has_shape = true, .shape = {3, {2, -1, 3}}},
    };

    for (ptq_value *input = inputs; input < inputs + PTQ_COUNT(inputs); input++) {
        const ptq_graph graph = {.inputs = {.items = &input, .count = 1}};
        const ptq_samples_spec spec = {.path = path.text, .graph = &graph, .limit = 4};
        ptq_error err = {""};
        ptq_samples *samples;

        if (fuzz_passes(ptq_samples_open(&spec, &samples, &err), &err)) {
            read_samples(samples);
            ptq_samples_close(samples);
        }
    }
    return 0;
}
