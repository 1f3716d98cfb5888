/* A config in YAML. */
#include "fuzzing.h"

#include "batch/batch.h"
#include "config/load.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_save("job.yaml", data, size);
    ptq_options options = ptq_options_default();
    ptq_error err = {""};

    if (!fuzz_passes(ptq_options_load(&options, path.text, &err), &err))
        fuzz_require(!options.model && !options.rules.count, "a failure changed the options");
    ptq_options_free(&options);

    ptq_batch batch = {0};
    if (fuzz_passes(ptq_batch_read_path(&batch, path.text, &err), &err))
        fuzz_require(batch.jobs.count, "a config gave no job, not even a failed one");
    ptq_batch_clear(&batch);
    return 0;
}
