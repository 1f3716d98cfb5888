#include "formats/safetensors/settings.h"

#include <math.h>

bool ptq_json_is_truthy(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

const char *ptq_settings_key(ptq_settings s, const char *key)
{
    const ptq_setting *setting = ptq_family_setting(s.family, key);

    return setting && setting->own_key ? setting->own_key : key;
}

const json_t *ptq_settings_given(ptq_settings s, const char *key)
{
    const json_t *own = json_object_get(s.config, ptq_settings_key(s, key));

    return own ? own : json_object_get(s.config, key);
}

double ptq_settings_real(ptq_settings s, const char *key, double fallback)
{
    const ptq_setting *setting = ptq_family_setting(s.family, key);
    const json_t *given = ptq_settings_given(s, key);

    if (given && !json_is_null(given))
        return json_is_number(given) ? json_number_value(given) : NAN;
    return setting && !isnan(setting->fallback) ? setting->fallback : fallback;
}

double ptq_settings_option(ptq_settings s, const char *key)
{
    const json_t *given = ptq_settings_given(s, key);

    return !ptq_family_setting(s.family, key) || json_is_null(given) ? 0
                                                                     : ptq_settings_real(s, key, 0);
}

bool ptq_settings_flag(ptq_settings s, const char *key)
{
    const json_t *given = ptq_settings_given(s, key);

    return given ? ptq_json_is_truthy(given) : ptq_settings_real(s, key, 0) != 0;
}

/* Null asks for the size that follows from the others, and not for the family's. */
ptq_status ptq_settings_size(ptq_settings s, const char *key, size_t fallback, size_t *size,
                             ptq_error *err)
{
    const json_t *given = ptq_settings_given(s, key);
    const bool is_given = given && !json_is_null(given);

    *size = is_given ? ptq_json_count(given)
            : given  ? fallback
                     : (size_t)ptq_settings_real(s, key, (double)fallback);
    if (*size && *size <= INT32_MAX)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_MODEL, "%s is %s; download the file again",
                    ptq_settings_key(s, key), is_given ? "no possible size" : "missing");
}

ptq_status ptq_settings_refuse(const char *key, const char *value, ptq_error *err)
{
    return ptq_fail(err, PTQ_ERR_MODEL, "%s %s is not supported; " PTQ_OTHER_ROUTES, key, value);
}
