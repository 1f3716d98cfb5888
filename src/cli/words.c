#include "words.h"

#include <string.h>

static const char blanks[] = " \t\r\n";

/* Moves `*from` past one word, and writes its characters. NULL where a quote is not closed. */
static char *copy_word(const char **from, char *to)
{
    const char *at = *from;
    char quote = 0;

    for (; *at && (quote || !strchr(blanks, *at)); at++) {
        if (*at == '\\' && at[1] && quote != '\'' && (!quote || strchr("\"\\$`", at[1])))
            *to++ = *++at;
        else if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else
            *to++ = *at;
    }
    *from = at + strspn(at, blanks);
    return quote ? NULL : to;
}

bool cli_split_words(char *text, char **words, size_t *count)
{
    const char *from = text + strspn(text, blanks);

    for (*count = 0; *from; ++*count) {
        words[*count] = text;
        text = copy_word(&from, text);
        if (!text)
            return false;
        *text++ = 0;
    }
    return true;
}
