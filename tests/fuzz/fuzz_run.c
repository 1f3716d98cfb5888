/* Folding, fusing, packing and running whatever graph a file gives. */
#include "fuzzing.h"

#include "exec/runner.h"
#include "job/loaded.h"

/* A model may loop for ever. */
static ptq_status count_node(void *user, const ptq_node *node, const ptq_tensor *outputs,
                             ptq_error *err)
{
    enum { MOST_STEPS = 1000 };
    size_t *steps = user;

    (void)node, (void)outputs;
    return ++*steps < MOST_STEPS ? PTQ_OK : ptq_fail(err, PTQ_ERR_CANCELLED, "cancelled");
}

static void run(const ptq_loaded *loaded)
{
    ptq_arena arena = {0};
    ptq_runner *runner = NULL;
    ptq_error err = {""};
    ptq_tensor *inputs;
    size_t steps = 0;

    if (fuzz_make_inputs(loaded->model->graph, &arena, &inputs) &&
        fuzz_passes(ptq_runner_create(loaded->program, &runner, &err), &err))
        fuzz_passes(ptq_runner_run(runner, inputs, &(ptq_tap){.after_node = count_node, &steps}, &err), &err);
    ptq_runner_free(runner);
    ptq_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* TFLite has two kinds of arithmetic, and ONNX refuses the second at once. */
    static const ptq_target_name targets[] = {PTQ_TARGET_FROM_FORMAT, PTQ_TARGET_LITERT_REFERENCE};
    const fuzz_path path = fuzz_save("model", data, size);
    const ptq_engine engine = fuzz_engine();
    bool opens = true;

    for (size_t i = 0; i < PTQ_COUNT(targets) && opens; i++) {
        ptq_error err = {""};
        ptq_loaded loaded;

        opens =
            fuzz_passes(ptq_loaded_open(&loaded, &engine, path.text, NULL, targets[i], &err), &err);
        if (opens)
            run(&loaded);
        ptq_loaded_close(&loaded);
    }
    return 0;
}
