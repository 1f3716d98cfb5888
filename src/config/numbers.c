#include "config/numbers.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Takes a unit and the spaces before it off the text's end, and gives its bytes. */
static double take_unit(const char *text, size_t *length)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"kB", 1e3},
                 {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {"bytes", 1},    {"B", 1},
                 {"k", 1e3},      {"M", 1e6},      {"G", 1e9}};

    for (size_t i = 0; i < PTQ_COUNT(units); i++) {
        const size_t letters = strlen(units[i].name);

        if (*length <= letters ||
            strncasecmp(text + *length - letters, units[i].name, letters) != 0)
            continue;
        for (*length -= letters; *length && text[*length - 1] == ' ';)
            --*length;
        return units[i].bytes;
    }
    return 1;
}

ptq_status ptq_number_read(const ptq_key *key, const char *text, size_t length, double *number,
                           ptq_error *err)
{
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    const double unit = key->kind == PTQ_KEY_BYTES ? take_unit(text, &length) : 1;
    const bool counts = key->kind == PTQ_KEY_COUNT || key->kind == PTQ_KEY_SIDES;
    char *end;

    PTQ_TRY_MEMORY(plain, err);
    *number = strtod_l(text, &end, plain) * unit;
    freelocale(plain);
    /* A count has no point, since 1.000 is a thousand to half the world. */
    if (!length || end != text + length ||
        strspn(text, counts ? "0123456789+-eE" : "0123456789+-eE.") < length ||
        !(*number >= key->min && *number <= key->max) || (counts && *number != floor(*number)))
        *number = NAN;
    return PTQ_OK;
}

ptq_status ptq_tuple_read(const ptq_key *key, const char *text, ptq_tuple *numbers, ptq_error *err)
{
    const size_t wanted = key->kind == PTQ_KEY_SIDES ? 2 : 3;
    /* Round ones come with a tuple that is pasted from Python. */
    const char *closing = *text == '[' ? "]" : *text == '(' ? ")" : "";
    ptq_tuple read = {0};

    *numbers = read;
    for (text += strlen(closing); read.count < (*closing ? wanted : 1); read.count++) {
        const size_t blanks = strspn(text, " "), length = strcspn(text + blanks, " ,])");

        if (!length)
            break;
        PTQ_TRY(ptq_number_read(key, text + blanks, length, &read.items[read.count], err));
        if (isnan(read.items[read.count]))
            return PTQ_OK;
        text += blanks + length;
        text += strspn(text, " ");
        text += *closing && *text == ',';
    }
    if (strcmp(text, closing) == 0 && (read.count == 1 || read.count == wanted))
        *numbers = read;
    return PTQ_OK;
}
