/* A field is a value of the JSON report, so that every figure it gains can be read here too. */
#include "api/handles.h"

#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const json_t *value_of(const ptq_field *field)
{
    return (const json_t *)field;
}

ptq_status ptq_report_fields(ptq_context *context, const ptq_report *report, ptq_field **root)
{
    char *text;

    PTQ_NEED(context, report && root);
    *root = NULL;
    PTQ_TRY(ptq_report_render(context, report, PTQ_STYLE_JSON, &text));

    json_t *parsed;
    const ptq_status status = ptq_json_decode((ptq_bytes){(const uint8_t *)text, strlen(text)}, 0,
                                              &parsed, &(json_error_t){0}, &context->err);
    ptq_text_free(text);
    *root = (ptq_field *)parsed;
    return ptq_api_end(context, status);
}

const ptq_field *ptq_field_find(const ptq_field *field, const char *path)
{
    const json_t *value = path ? value_of(field) : NULL;

    for (size_t length; value && *path; path += length + (path[length] == '.')) {
        length = strcspn(path, ".");
        if (length && strspn(path, "0123456789") == length)
            value = json_array_get(value, strtoul(path, NULL, 10));
        else
            value = json_object_getn(value, path, length);
    }
    return (const ptq_field *)value;
}

size_t ptq_field_count(const ptq_field *list)
{
    return json_array_size(value_of(list));
}

const ptq_field *ptq_field_at(const ptq_field *list, size_t index)
{
    return (const ptq_field *)json_array_get(value_of(list), index);
}

double ptq_field_number(const ptq_field *field)
{
    const json_t *value = value_of(field);

    if (json_is_boolean(value))
        return json_is_true(value);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *ptq_field_text(const ptq_field *field)
{
    return json_string_value(value_of(field));
}

void ptq_field_free(ptq_field *root)
{
    json_decref((json_t *)root);
}
