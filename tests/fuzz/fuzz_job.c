/* A whole job on whatever model a file gives, with settings that its size picks. */
#include "fuzzing.h"

#include "config/load.h"
#include "config/values.h"
#include "data/npy.h"
#include "formats/model.h"
#include "job/job.h"

#include <unistd.h>

static const struct {
    const char *effort, *weights, *activations;
} schemes[] = {
    {"fast", "{type: int8}", "int8"},
    {"standard", "{type: int8}", "int8"},
    {"fast", "{type: int8}", "int16"},
    {"fast", "{type: int8}", "dynamic"},
    {"fast", "{type: int4, granularity: block}", "float"},
    {"fast", "{type: auto}", "auto"},
};

static bool save_samples(const char *model_path, const char *path)
{
    ptq_model *model;
    ptq_tensor *inputs;
    ptq_error err = {""};

    if (!fuzz_passes(ptq_model_read(model_path, NULL, &model, &err), &err))
        return false;

    const ptq_values *values = &model->graph->inputs;
    ptq_npz_array *arrays = ptq_arena_alloc(&model->arena, values->count, sizeof *arrays);
    const bool made = arrays && fuzz_make_inputs(model->graph, &model->arena, &inputs);
    for (size_t i = 0; made && i < values->count; i++)
        arrays[i] = (ptq_npz_array){values->items[i]->name, .tensor = inputs[i]};
    unlink(path);

    const bool saved = made && ptq_npz_write(path, arrays, values->count, &err) == PTQ_OK;
    ptq_model_free(model);
    return saved;
}

static ptq_status run(ptq_options *options, size_t choice, ptq_report *report, ptq_error *err)
{
    const ptq_engine engine = fuzz_engine();

    PTQ_TRY(ptq_options_set(options, "effort", schemes[choice].effort, err));
    PTQ_TRY(ptq_options_set_yaml(options, "weights", schemes[choice].weights, err));
    PTQ_TRY(ptq_options_set(options, "activations.type", schemes[choice].activations, err));
    return ptq_job_quantize(&engine, options, false, report, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path model = fuzz_save("model", data, size), samples = fuzz_path_of("samples.npz");
    const fuzz_path output = fuzz_path_of("output"), json = fuzz_path_of("report.json");
    ptq_options options = ptq_options_default();
    ptq_report report = {0};
    ptq_error err = {""};

    options.model = model.text;
    options.output = output.text;
    options.calibration.data = samples.text;
    options.report.json = json.text;
    unlink(output.text);
    unlink(json.text);
    if (save_samples(model.text, samples.text)) {
        const bool passes =
            fuzz_passes(run(&options, size % PTQ_COUNT(schemes), &report, &err), &err);

        fuzz_require(passes == (access(output.text, F_OK) == 0), "the output belies the status");
    }
    ptq_arena_free(&report.arena);
    ptq_options_free(&options);
    return 0;
}
