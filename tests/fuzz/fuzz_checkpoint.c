/* A checkpoint's folder: reading and running it, and converting its tokenizer and its card. The
 * input is its files in turn, with a mark between them. */
#include "fuzzing.h"

#include "formats/gguf/gguf.h"
#include "formats/gguf/origin.h"
#include "generate/markers.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void save_files(ptq_bytes rest)
{
    static const char mark[] = "<next file>";
    static const char *const names[] = {"config.json",        "model.safetensors",
                                        "tokenizer.json",     "tokenizer_config.json",
                                        "shard.safetensors",  "model.safetensors.index.json",
                                        "README.md",          "modules.json",
                                        "pooling/config.json"};

    mkdir(fuzz_path_of("pooling").text, 0777);

    for (size_t i = 0; i < PTQ_COUNT(names); i++) {
        const uint8_t *end = memmem(rest.data, rest.size, mark, strlen(mark));
        const size_t size = end ? (size_t)(end - rest.data) : rest.size;
        const size_t used = size + (end ? strlen(mark) : 0);

        if (size)
            fuzz_save(names[i], rest.data, size);
        else
            unlink(fuzz_path_of(names[i]).text);
        rest = (ptq_bytes){rest.data + used, rest.size - used};
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path folder = fuzz_path_of("");
    ptq_model *model = NULL;
    ptq_gguf_keys keys = {0};
    ptq_arena arena = {0};
    ptq_error err = {""};

    save_files((ptq_bytes){data, size});
    fuzz_passes(ptq_gguf_put_origin(&keys, folder.text, &err), &err);
    ptq_buffer_free(&keys.bytes);
    fuzz_passes(ptq_markers_read(folder.text, 352, &arena, &(ptq_markers){0}, &err), &err);
    ptq_arena_free(&arena);
    if (fuzz_run_model(folder.text, PTQ_TARGET_FROM_FORMAT) &&
        fuzz_passes(ptq_model_read(folder.text, NULL, &model, &err), &err))
        fuzz_passes(ptq_gguf_accepts(model, "out.gguf", &err), &err);
    ptq_model_free(model);
    return 0;
}
