/* Labels in a CSV file. */
#include "fuzzing.h"

#include "data/label_csv.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_save("labels.csv", data, size);
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_label_rows rows;

    if (fuzz_passes(ptq_label_csv_read(path.text, &arena, &rows, &err), &err)) {
        fuzz_require(rows.count, "no rows, and no error");
        for (size_t i = 0; i < rows.count; i++)
            fuzz_require(rows.items[i].label >= 0 && !rows.items[i].file == !rows.items[0].file,
                         "a row is unlike the first, or has no class");
    }
    ptq_arena_free(&arena);
    return 0;
}
