/* The GGUF reader, and running the blocks that it finds. */
#include "fuzzing.h"

#include "formats/gguf/gguf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (ptq_gguf_recognizes((ptq_bytes){data, size}))
        fuzz_run_model(fuzz_save("model.gguf", data, size).text, PTQ_TARGET_FROM_FORMAT);
    return 0;
}
