/* An importance matrix, in either form. */
#include "fuzzing.h"

#include "formats/gguf/imatrix.h"

#include <math.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const ptq_bytes file = {data, size};
    ptq_imatrix matrix = {0};
    ptq_arena arena = {0};
    ptq_error err = {""};

    if (ptq_imatrix_recognizes(file))
        fuzz_passes(ptq_imatrix_parse(file, &matrix, &arena, &err), &err);
    for (size_t i = 0; i < matrix.entries.count; i++) {
        const ptq_imatrix_entry *entry = &matrix.entries.items[i];

        fuzz_require(isfinite(entry->means[entry->count - 1]), "a mean is not finite");
    }
    ptq_arena_free(&arena);
    return 0;
}
