/* The GGUF reader, running the blocks that it finds, and the tokenizer inside. */
#include "fuzzing.h"

#include "formats/gguf/gguf.h"
#include "generate/markers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ptq_arena arena = {0};
    ptq_error err = {""};

    if (!ptq_gguf_recognizes((ptq_bytes){data, size}))
        return 0;

    const fuzz_path path = fuzz_save("model.gguf", data, size);
    fuzz_run_model(path.text, PTQ_TARGET_FROM_FORMAT);
    fuzz_passes(ptq_markers_read(path.text, 352, &arena, &(ptq_markers){0}, &err), &err);
    ptq_arena_free(&arena);
    return 0;
}
