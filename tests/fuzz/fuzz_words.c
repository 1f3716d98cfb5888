/* The command of --metric, as words. */
#include "fuzzing.h"

#include "cli/words.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    const size_t length = strlen(text);
    char **words = (char **)calloc(length / 2 + 1, sizeof *words);
    size_t count, total = 0;

    if (cli_split_words(text, words, &count))
        for (size_t i = 0; i < count; i++)
            total += strlen(words[i]) + 1;
    fuzz_require(total <= length + 1, "the words are longer than their text");
    free((void *)words);
    free(text);
    return 0;
}
