/* JSON Lines: each line is a string, or an object with the text in a field. */
#include "base/json.h"
#include "data/text/documents.h"

#include <string.h>

static json_t *find_text(json_t *record, const char *field)
{
    json_t *found = NULL;

    if (json_is_string(record))
        return record;
    if (field)
        return json_object_get(record, field);
    for (const char *const *name = ptq_usual_text_fields; *name && !found; name++)
        found = json_object_get(record, *name);
    return found;
}

static ptq_status lacks_text(json_t *record, const char *field, ptq_error *err)
{
    char names[200] = "";
    const char *key;
    json_t *value;

    json_object_foreach(record, key, value) if (json_is_string(value)) snprintf(
        names + strlen(names), sizeof names - strlen(names), "%s'%s'", *names ? ", " : "", key);
    if (json_is_array(record) || json_is_array(json_object_get(record, "messages")))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is a list or a chat, and not text; pass chats to ptq.run in Python, "
                        "which applies the model's template");
    return ptq_fail(err, PTQ_ERR_DATA, "it has no text in a field '%.80s'; %s%s%s",
                    field ? field : ptq_usual_text_fields[0],
                    *names ? "set text.field to one of " : "give a string there", names,
                    strstr(names, "', '") ? ", or for pairs to two with a comma between" : "");
}

static ptq_status read_record(const ptq_text_file *file, json_t *record, ptq_document document,
                              ptq_error *err)
{
    for (size_t i = 0; i < (file->fields[1] && !json_is_string(record) ? 2U : 1U); i++) {
        const json_t *text = find_text(record, file->fields[i]);
        const size_t size = json_string_length(text);

        if (json_is_null(text))
            return PTQ_OK;
        if (!json_is_string(text))
            return lacks_text(record, file->fields[i], err);
        document.texts[i] = (ptq_bytes){
            (uint8_t *)ptq_arena_text(file->arena, json_string_value(text), size), size};
        PTQ_TRY_MEMORY(document.texts[i].data, err);
        if (!file->selection->whole_files && ptq_is_blank(document.texts[i]))
            return PTQ_OK;
    }
    if (file->selection->label) {
        const size_t label = ptq_json_count(json_object_get(record, file->selection->label));

        if (label > INT32_MAX)
            return ptq_not_a_label(file, err);
        document.label = (int64_t)label;
    }
    PTQ_PUSH(*file->documents, file->arena, err, document);
    return PTQ_OK;
}

static ptq_status read_line(const ptq_text_file *file, ptq_bytes line, size_t number,
                            ptq_error *err)
{
    json_error_t why = {0};
    json_t *record;

    PTQ_TRY(ptq_json_decode(line, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
                            &record, &why, err));
    if (!record)
        return ptq_fail(err, PTQ_ERR_DATA, "%s; give one whole JSON object on each line", why.text);

    const ptq_status status =
        read_record(file, record, (ptq_document){.line = {file->path, number}}, err);
    json_decref(record);
    return status;
}

ptq_status ptq_read_json_lines(const ptq_text_file *file, ptq_error *err)
{
    size_t number = 1;

    for (ptq_bytes rest = file->text; rest.size; number++) {
        const ptq_bytes line = ptq_take_line(&rest);

        if (!ptq_is_blank(line))
            PTQ_TRY_AT(read_line(file, line, number, err), err, "line %zu", number);
    }
    return PTQ_OK;
}
