#include "config/numbers.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

ptq_status ptq_number_read(const ptq_key *key, const char *text, size_t length, double *number,
                           ptq_error *err)
{
    const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    const bool counts = key->kind == PTQ_KEY_COUNT || key->kind == PTQ_KEY_SIDES;
    char *end;

    PTQ_TRY_MEMORY(plain, err);
    *number = strtod_l(text, &end, plain);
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
