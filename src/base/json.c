#include "base/json.h"

#include "base/arena.h"

#include <errno.h>
#include <math.h>
#include <string.h>

typedef struct reading {
    ptq_bytes rest;
    bool ran_out;
} reading;

/* One byte at a time, to see malloc's errno before jansson clears it to parse a number. */
static size_t next_byte(void *buffer, size_t room, void *context)
{
    reading *in = context;

    in->ran_out |= errno == ENOMEM;
    if (!room || !in->rest.size)
        return 0;
    *(uint8_t *)buffer = *in->rest.data++;
    in->rest.size--;
    return 1;
}

ptq_status ptq_json_decode(ptq_bytes text, size_t flags, json_t **root, json_error_t *why,
                           ptq_error *err)
{
    reading in = {.rest = text};

    errno = 0;
    *root = json_load_callback(next_byte, &in, flags, why);
    if (!in.ran_out && errno != ENOMEM && (*root || why->text[0]))
        return PTQ_OK;

    /* A malloc that succeeds on its second try leaves ENOMEM too. */
    json_t *again = *root ? json_loadb((const char *)text.data, text.size, flags, NULL) : NULL;
    const bool sound = json_equal(*root, again);
    json_decref(again);
    if (sound)
        return PTQ_OK;
    json_decref(*root);
    *root = NULL;
    return ptq_no_memory(err);
}

static int collect(const char *text, size_t size, void *out)
{
    ptq_buffer_append(out, text, size);
    return 0;
}

void ptq_json_encode(const json_t *root, size_t flags, ptq_buffer *out)
{
    if (!root || json_dump_callback(root, collect, out, flags) != 0)
        out->failed = true;
}

static void replace_nuls(char *text, size_t size)
{
    static const char nul[6] = "\\u0000", stand_in[6] = "\\ufdd0";

    for (size_t i = 0; i + sizeof nul <= size; i += text[i] == '\\' ? 2 : 1)
        if (memcmp(text + i, nul, sizeof nul) == 0)
            memcpy(text + i, stand_in, sizeof nul);
}

ptq_status ptq_json_parse(ptq_bytes text, size_t flags, json_t **object, ptq_error *err)
{
    json_error_t why = {0};

    PTQ_TRY(ptq_json_decode(text, flags, object, &why, err));
    if (json_is_object(*object))
        return PTQ_OK;
    if (!*object)
        return ptq_fail(err, PTQ_ERR_MODEL, "line %d: %s; download it again", why.line, why.text);
    json_decref(*object);
    *object = NULL;
    return ptq_fail(err, PTQ_ERR_MODEL, "it is not a JSON object; download it again");
}

ptq_status ptq_json_parse_model_file(ptq_bytes file, json_t **object, ptq_error *err)
{
    ptq_arena scratch = {0};
    const ptq_bytes text = {ptq_arena_copy(&scratch, file.data, file.size), file.size};

    PTQ_TRY_MEMORY(text.data, err);
    replace_nuls((char *)text.data, text.size);

    const ptq_status status = ptq_json_parse(text, JSON_DECODE_INT_AS_REAL, object, err);
    ptq_arena_free(&scratch);
    return status;
}

size_t ptq_json_restore_nuls(char *text)
{
    const size_t stand_in = strlen(PTQ_JSON_NUL);
    size_t size = 0;

    for (const char *at = text; *at; size++) {
        const bool is_nul = strncmp(at, PTQ_JSON_NUL, stand_in) == 0;

        text[size] = (char)(is_nul ? 0 : *at);
        at += is_nul ? stand_in : 1;
    }
    text[size] = 0;
    return size;
}

json_t *ptq_json_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}

const char *ptq_json_get_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : fallback;
}

double ptq_json_get_real(const json_t *object, const char *key, double fallback)
{
    const json_t *value = ptq_json_get(object, key);

    if (!value)
        return fallback;
    return json_is_number(value) ? json_number_value(value) : NAN;
}

bool ptq_json_says(const json_t *object, const char *key, const char *text)
{
    return strcmp(ptq_json_get_text(object, key, ""), text) == 0;
}

size_t ptq_json_count(const json_t *number)
{
    const double value = json_is_number(number) ? json_number_value(number) : -1;

    return value >= 0 && value < 0x1p53 && value == floor(value) ? (size_t)value : SIZE_MAX;
}
