/* WAV and FLAC files, all the way to a model's input. */
#include "fuzzing.h"

#include "data/samples.h"

static void read_samples(const ptq_samples *samples, const ptq_value *value)
{
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_tensor input;

    for (size_t i = 0; i < ptq_samples_count(samples); i++) {
        fuzz_require(!ptq_samples_read(samples, i, &arena, &input, &err), err.message);
        fuzz_require(input.shape.dims[1] == value->shape.dims[1], "the wrong shape");
        fuzz_require(*ptq_samples_place(samples, i).text, "a sample without a name");
    }
    ptq_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const ptq_audio_options options[] = {{.rate = 16000, .hop = 40, .normalize = true},
                                                {.length = 500}};
    ptq_value values[] = {
        {.name = "x", .type = PTQ_F32, .has_shape = true, .shape = {2, {2, 64}}},
        {.name = "y", .type = PTQ_I16, .has_shape = true, .shape = {3, {-1, 2, -1}}},
    };
    const fuzz_path path = fuzz_save("sound.wav", data, size);

    for (size_t i = 0; i < PTQ_COUNT(values); i++) {
        const ptq_graph graph = {.inputs = {.items = &(ptq_value *){&values[i]}, .count = 1}};
        const ptq_samples_spec spec = {
            .path = path.text, .graph = &graph, .audio = &options[i], .limit = 16};
        ptq_error err = {""};
        ptq_samples *samples;

        if (fuzz_passes(ptq_samples_open(&spec, &samples, &err), &err)) {
            read_samples(samples, &values[i]);
            ptq_samples_close(samples);
        }
    }
    return 0;
}
