/* A text file, in each of the formats. */
#include "fuzzing.h"

#include "base/utf8.h"
#include "data/text/documents.h"

static void read_as(const char *path, const ptq_selection *selection, size_t size)
{
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_documents documents;

    if (fuzz_passes(
            ptq_documents_read(&(ptq_paths){&path, 1, 1}, selection, &arena, &documents, &err),
            &err))
        for (size_t i = 0; i < documents.count; i++) {
            const ptq_document *document = &documents.items[i];

            fuzz_require(document->line.number && document->line.number <= size + 1,
                         "a document lies outside the file");
            fuzz_require(ptq_utf8_valid_size(document->texts[0]) == document->texts[0].size,
                         "a document is not UTF-8");
        }
    ptq_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"a.txt", "a.md", "a.jsonl", "a.csv", "a.tsv"};
    static const ptq_selection selections[] = {
        {0}, {.whole_files = true}, {.field = "text,b", .label = "label"}, {.field = "2"}};

    for (size_t i = 0; i < PTQ_COUNT(names); i++) {
        const fuzz_path path = fuzz_save(names[i], data, size);

        for (size_t j = 0; j < PTQ_COUNT(selections); j++)
            read_as(path.text, &selections[j], size);
    }
    return 0;
}
