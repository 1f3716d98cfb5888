#include "data/text/documents.h"

#include "base/files/mapping.h"
#include "base/limits.h"
#include "base/utf8.h"

const char *const ptq_usual_text_fields[] = {"text", "sentence", "content", NULL};

ptq_bytes ptq_take_line(ptq_bytes *rest)
{
    const uint8_t *end = memchr(rest->data, '\n', rest->size);
    const ptq_bytes line = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    const size_t taken = line.size + (end != NULL);

    *rest = (ptq_bytes){rest->data + taken, rest->size - taken};
    return line;
}

bool ptq_is_blank(ptq_bytes text)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] > ' ')
            return false;
    return true;
}

ptq_status ptq_not_a_label(const ptq_text_file *file, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_DATA,
                    "it has no class in a field '%.80s'; give the index of the right output there, "
                    "a whole number from 0",
                    file->selection->label);
}

/* A document for each line that is not blank, or with `joins` for each run of them. */
static ptq_status read_plain(const ptq_text_file *file, bool joins, ptq_error *err)
{
    ptq_documents *documents = file->documents;
    ptq_document document = {{file->text}, {file->path, 1}, .is_file = true};
    bool continues = false;

    if (file->selection->label)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "plain text has no field '%.80s'; give the labels in a CSV file",
                        file->selection->label);
    if (file->selection->whole_files) {
        PTQ_PUSH(*documents, file->arena, err, document);
        return PTQ_OK;
    }
    for (ptq_bytes rest = file->text; rest.size; document.line.number++) {
        const ptq_bytes line = document.texts[0] = ptq_take_line(&rest);

        if (continues && !ptq_is_blank(line))
            documents->items[documents->count - 1].texts[0].size += 1 + line.size;
        else if (!ptq_is_blank(line))
            PTQ_PUSH(*documents, file->arena, err, document);
        continues = joins && !ptq_is_blank(line);
    }
    return PTQ_OK;
}

static ptq_status read_lines(const ptq_text_file *file, ptq_error *err)
{
    return read_plain(file, false, err);
}

static ptq_status read_paragraphs(const ptq_text_file *file, ptq_error *err)
{
    return read_plain(file, true, err);
}

typedef struct text_format {
    const char *extension;
    ptq_status (*read)(const ptq_text_file *file, ptq_error *err);
} text_format;

/* WikiText's files end in .raw. */
static const text_format formats[] = {
    {".txt", read_lines},           {".text", read_lines},
    {".raw", read_lines},           {".md", read_paragraphs},
    {".markdown", read_paragraphs}, {".jsonl", ptq_read_json_lines},
    {".csv", ptq_read_table},       {".ndjson", ptq_read_json_lines},
    {".tsv", ptq_read_table},
};

static const text_format *format_of(const char *path)
{
    for (size_t i = 0; i < PTQ_COUNT(formats); i++)
        if (ptq_path_has_extension(path, formats[i].extension))
            return &formats[i];
    return NULL;
}

bool ptq_is_text_path(const char *path)
{
    return format_of(path);
}

/* A copy without the byte order mark, and with '\n' for each kind of line end. */
static ptq_status copy_text(ptq_bytes given, ptq_arena *arena, ptq_bytes *text, ptq_error *err)
{
    const ptq_bytes bytes = ptq_after_byte_order_mark(given);
    const size_t valid = ptq_utf8_valid_size(bytes);
    size_t size = 0, line = 1;
    uint8_t *copy;

    if (bytes.size >= 2 && bytes.data[0] + bytes.data[1] == 0xff + 0xfe)
        return ptq_fail(err, PTQ_ERR_DATA, "it is UTF-16; save it as UTF-8");
    PTQ_NEW(copy, arena, bytes.size + 1, err);
    for (size_t i = 0; i < bytes.size; i++) {
        const uint8_t byte = bytes.data[i];

        if (i == valid || !byte)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "line %zu: the byte 0x%02X is not UTF-8 text; save the file as UTF-8",
                            line, byte);
        if (byte == '\n' && i && bytes.data[i - 1] == '\r')
            continue;
        copy[size] = byte == '\r' ? '\n' : byte;
        line += copy[size++] == '\n';
    }
    *text = (ptq_bytes){copy, size};
    return PTQ_OK;
}

static ptq_status read_file(ptq_text_file *file, size_t *total, ptq_error *err)
{
    ptq_bytes bytes;

    PTQ_TRY(ptq_file_map(file->path, PTQ_ERR_DATA, &bytes, err));
    *total += bytes.size;

    const ptq_status status =
        *total > PTQ_MOST_TEXT_BYTES
            ? ptq_fail(err, PTQ_ERR_DATA,
                       "with this file there is more than %d MiB of text; give a part of it, as a "
                       "few hundred pages are enough",
                       PTQ_MOST_TEXT_BYTES >> 20)
            : copy_text(bytes, file->arena, &file->text, err);
    ptq_file_unmap(&bytes);
    PTQ_TRY_AT(status, err, "%s", file->path);
    PTQ_TRY_AT(format_of(file->path)->read(file, err), err, "%s", file->path);
    return PTQ_OK;
}

/* One name, or two around a comma. */
static ptq_status split_fields(ptq_text_file *file, ptq_error *err)
{
    const char *field = file->selection->field, *comma = field ? strchr(field, ',') : NULL;

    file->fields[0] = field;
    if (!comma)
        return PTQ_OK;
    file->fields[0] = ptq_arena_text(file->arena, field, (size_t)(comma - field));
    file->fields[1] = comma + 1 + strspn(comma + 1, " ");
    return file->fields[0] ? PTQ_OK : ptq_no_memory(err);
}

ptq_status ptq_documents_read(const ptq_paths *files, const ptq_selection *selection,
                              ptq_arena *arena, ptq_documents *documents, ptq_error *err)
{
    ptq_text_file file = {.selection = selection, .arena = arena, .documents = documents};
    size_t total = 0;

    *documents = (ptq_documents){0};
    PTQ_TRY(split_fields(&file, err));
    for (size_t i = 0; i < files->count; i++) {
        file.path = files->items[i];
        PTQ_TRY(read_file(&file, &total, err));
    }
    return PTQ_OK;
}
