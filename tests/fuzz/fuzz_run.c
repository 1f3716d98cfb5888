/* Folding, fusing, packing and running whatever graph a file gives. */
#include "fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_save("model", data, size);

    /* TFLite has two kinds of arithmetic, and ONNX refuses the second at once. */
    if (fuzz_run_model(path.text, PTQ_TARGET_FROM_FORMAT))
        fuzz_run_model(path.text, PTQ_TARGET_LITERT_REFERENCE);
    return 0;
}
