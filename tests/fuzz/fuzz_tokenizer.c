/* A tokenizer.json, and what it makes of a short text and a pair. */
#include "fuzzing.h"

#include "base/utf8.h"
#include "tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { MOST_TOKENS = 16 };
    const ptq_bytes text = ptq_bytes_of_text("<s> It's 12 na\u00efve,\n\n\ufb01ne e\u0301 \u4e2d!");
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_tokenizer *tokenizer;
    ptq_tokens texts[2], row;

    if (!fuzz_passes(
            ptq_tokenizer_read(fuzz_save("tokenizer.json", data, size).text, &tokenizer, &err),
            &err))
        return 0;
    if (fuzz_passes(ptq_tokenize(tokenizer, text, NULL, &arena, &texts[0], &err), &err)) {
        texts[1] = texts[0];
        for (size_t count = 1; count <= 2; count++)
            if (fuzz_passes(ptq_add_special_tokens(tokenizer, texts, count, MOST_TOKENS, &arena,
                                                   &row, &err),
                            &err))
                fuzz_require(row.count <= MOST_TOKENS, "a row is too long");
    }
    ptq_tokenizer_free(tokenizer);
    ptq_arena_free(&arena);
    return 0;
}
