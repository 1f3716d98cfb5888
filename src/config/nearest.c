#include "config/nearest.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Levenshtein's, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    const size_t rows = strnlen(a, PTQ_NEAREST_LENGTH), columns = strnlen(b, PTQ_NEAREST_LENGTH);
    size_t row[PTQ_NEAREST_LENGTH + 1];

    for (size_t j = 0; j <= columns; j++)
        row[j] = j;
    for (size_t i = 0; i < rows; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < columns; j++) {
            const size_t replaced = diagonal + (strncasecmp(&a[i], &b[j], 1) != 0);

            diagonal = row[j + 1];
            row[j + 1] = PTQ_MIN(replaced, PTQ_MIN(row[j], diagonal) + 1);
        }
    }
    return row[columns];
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');

    return dot ? dot + 1 : name;
}

/* A name that is right but for its section counts as one slip. */
static size_t distance_between(const char *wanted, const char *name)
{
    const size_t distance = edit_distance(wanted, name);

    return distance && strcmp(last_part(wanted), last_part(name)) == 0 ? 1 : distance;
}

void ptq_nearest_offer(ptq_nearest *nearest, const char *name, size_t length)
{
    char copy[PTQ_NEAREST_LENGTH + 1] = "";

    memcpy(copy, name, PTQ_MIN(length, PTQ_NEAREST_LENGTH));
    for (size_t i = 0; i < nearest->count; i++)
        if (strcmp(nearest->best[i].name, copy) == 0)
            return;

    const size_t distance = distance_between(nearest->wanted, copy);
    size_t at = nearest->count;
    while (at > 0 && nearest->best[at - 1].distance > distance)
        at--;
    if (at == PTQ_NEAREST_KEPT)
        return;
    nearest->count = PTQ_MIN(nearest->count + 1, PTQ_NEAREST_KEPT);
    for (size_t i = nearest->count - 1; i > at; i--)
        nearest->best[i] = nearest->best[i - 1];
    memcpy(nearest->best[at].name, copy, sizeof copy);
    nearest->best[at].distance = distance;
}

ptq_nearest_text ptq_nearest_print(const ptq_nearest *nearest)
{
    ptq_nearest_text list = {""};
    size_t size = 0;

    for (size_t i = 0; i < nearest->count; i++)
        size += (size_t)snprintf(list.text + size, sizeof list.text - size, "%s'%s'", i ? ", " : "",
                                 nearest->best[i].name);
    return list;
}
