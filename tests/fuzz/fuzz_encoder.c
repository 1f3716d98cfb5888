/* Any text, through a tokenizer. The input is a tokenizer.json, a zero byte, and the text. */
#include "fuzzing.h"

#include "data/text/windows.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* Changes the text alone, so that the tokenizer stays readable. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    const uint8_t *zero = memchr(data, 0, size);
    const size_t kept = zero ? (size_t)(zero + 1 - data) : 0;

    (void)seed;
    return kept >= most ? size : kept + LLVMFuzzerMutate(data + kept, size - kept, most - kept);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *zero = memchr(data, 0, size);
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_tokenizer *tokenizer;
    ptq_windows windows;

    if (!zero)
        return 0;

    const fuzz_path path = fuzz_save("tokenizer.json", data, (size_t)(zero - data));
    const ptq_bytes text = {zero + 1, size - (size_t)(zero + 1 - data)};
    const ptq_windowing wanted = {.length = 8, .count = 64, .batch = 1 + size % 2};

    if (!fuzz_passes(ptq_tokenizer_read(path.text, &tokenizer, &err), &err))
        return 0;
    if (fuzz_passes(ptq_windows_cut(tokenizer, text, wanted, &arena, &windows, &err), &err))
        for (size_t i = 0; i < windows.rows * windows.length; i++)
            fuzz_require(windows.tokens[i].offset < text.size, "a token lies outside the text");
    ptq_tokenizer_free(tokenizer);
    ptq_arena_free(&arena);
    return 0;
}
