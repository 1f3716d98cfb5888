#include "report/fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef PTQ_LIST(char) any_list;

/* JSON has no infinity, so the cache spells it as strtod does. */
static json_t *write_real(double value, bool decibels, ptq_report_view view)
{
    if (view == PTQ_IN_CACHE && isinf(value))
        return json_string(value > 0 ? "inf" : "-inf");
    return decibels && view != PTQ_IN_CACHE ? ptq_json_decibels(value) : ptq_json_real(value);
}

static double read_real(const json_t *value)
{
    if (json_is_string(value) && isinf(strtod(json_string_value(value), NULL)))
        return strtod(json_string_value(value), NULL);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* The cache lists the bytes of a text that is not UTF-8. */
static json_t *write_text(const char *text, ptq_report_view view, ptq_buffer *texts)
{
    json_t *value = ptq_json_text(text);

    if (text && texts)
        ptq_buffer_append(texts, text, strlen(text) + 1);
    if (view != PTQ_IN_CACHE || !text || !value || strcmp(json_string_value(value), text) == 0)
        return value;
    json_decref(value);
    for (value = json_array(); *text; text++)
        value = ptq_json_append(value, json_integer((uint8_t)*text));
    return value;
}

static ptq_status read_text(const json_t *value, const char **text, ptq_arena *arena,
                            ptq_error *err)
{
    char *bytes = NULL;

    if (json_is_string(value))
        PTQ_TRY_MEMORY(
            bytes = ptq_arena_text(arena, json_string_value(value), json_string_length(value)),
            err);
    if (json_is_array(value))
        PTQ_NEW(bytes, arena, json_array_size(value) + 1, err);
    for (size_t i = 0; bytes && i < json_array_size(value); i++)
        bytes[i] = (char)json_integer_value(json_array_get(value, i));
    *text = bytes;
    return PTQ_OK;
}

static bool is_absent(const ptq_field_row *row, const char *record)
{
    const void *member = record + row->offset;

    if (row->type == PTQ_FIELD_TEXT)
        return !*(const char *const *)member;
    return row->type == PTQ_FIELD_DOUBLE ? isnan(*(const double *)member)
                                         : !*(const uint64_t *)member;
}

static json_t *write_member(const ptq_field_row *row, const char *record, ptq_report_view view,
                            ptq_buffer *texts)
{
    const void *member = record + row->offset;
    const ptq_confidence *interval = member;
    const any_list *list = member;
    const bool shown = view != PTQ_IN_CACHE;
    json_t *array;

    switch (row->type) {
    case PTQ_FIELD_TEXT:
        return write_text(*(const char *const *)member, view, row->movable ? NULL : texts);
    case PTQ_FIELD_BOOL:
        return json_boolean(*(const bool *)member);
    case PTQ_FIELD_INTEGER:
        return json_integer(*(const int64_t *)member);
    case PTQ_FIELD_FLOAT:
        return write_real(*(const float *)member, row->decibels, view);
    case PTQ_FIELD_DOUBLE:
        return write_real(*(const double *)member, row->decibels, view);
    case PTQ_FIELD_INTERVAL:
        return isfinite(interval->low + interval->high)
                   ? json_pack("[ff]", interval->low, interval->high)
                   : json_null();
    case PTQ_FIELD_OBJECT:
        return shown && row->optional && is_absent(row->rows, member)
                   ? json_null()
                   : ptq_fields_write(row->rows, member, view, texts);
    case PTQ_FIELD_COUNTS:
        array = json_array();
        for (size_t i = 0; i < row->size / sizeof(int64_t); i++)
            array = ptq_json_append(array, json_integer(((const int64_t *)member)[i]));
        return array;
    default:
        array = json_array();
        for (size_t i = 0; i < list->count; i++)
            array = ptq_json_append(
                array, shown && row->bare
                           ? write_member(row->rows, list->items + i * row->size, view, texts)
                           : ptq_fields_write(row->rows, list->items + i * row->size, view, texts));
        return array;
    }
}

json_t *ptq_fields_write(const ptq_field_row *rows, const void *record, ptq_report_view view,
                         ptq_buffer *texts)
{
    json_t *object = json_object();

    for (const ptq_field_row *row = rows; object && row->key; row++)
        if (view == PTQ_IN_CACHE ? !row->compute : row->views & view)
            object = ptq_json_set(object, row->key,
                                  row->compute ? row->compute(record)
                                               : write_member(row, record, view, texts));
    return object;
}

static ptq_status read_member(const ptq_field_row *row, const json_t *value, void *member,
                              ptq_arena *arena, ptq_error *err)
{
    any_list *list = member;

    switch (row->type) {
    case PTQ_FIELD_TEXT:
        return read_text(value, member, arena, err);
    case PTQ_FIELD_BOOL:
        *(bool *)member = json_is_true(value);
        break;
    case PTQ_FIELD_INTEGER:
        *(int64_t *)member = json_integer_value(value);
        break;
    case PTQ_FIELD_FLOAT:
        *(float *)member = (float)read_real(value);
        break;
    case PTQ_FIELD_DOUBLE:
        *(double *)member = read_real(value);
        break;
    case PTQ_FIELD_INTERVAL:
        *(ptq_confidence *)member = (ptq_confidence){read_real(json_array_get(value, 0)),
                                                     read_real(json_array_get(value, 1))};
        break;
    case PTQ_FIELD_OBJECT:
        return ptq_fields_read(row->rows, value, member, arena, err);
    case PTQ_FIELD_COUNTS:
        for (size_t i = 0; i < row->size / sizeof(int64_t); i++)
            ((int64_t *)member)[i] = json_integer_value(json_array_get(value, i));
        break;
    default:
        list->count = list->capacity = json_array_size(value);
        PTQ_TRY_MEMORY(list->items = ptq_arena_alloc(arena, list->count, row->size), err);
        for (size_t i = 0; i < list->count; i++)
            PTQ_TRY(ptq_fields_read(row->rows, json_array_get(value, i),
                                    list->items + i * row->size, arena, err));
    }
    return PTQ_OK;
}

ptq_status ptq_fields_read(const ptq_field_row *rows, const json_t *object, void *record,
                           ptq_arena *arena, ptq_error *err)
{
    for (const ptq_field_row *row = rows; row->key; row++)
        if (!row->compute)
            PTQ_TRY(read_member(row, json_object_get(object, row->key),
                                (char *)record + row->offset, arena, err));
    return PTQ_OK;
}
