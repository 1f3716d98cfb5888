/* A command's text as the arguments of a program. */
#ifndef PTQ_CLI_WORDS_H
#define PTQ_CLI_WORDS_H

#include <stdbool.h>
#include <stddef.h>

/* Splits at blanks, with quotes and backslashes as in a shell, and expands nothing. The words take
 * the place of `text`. `words` has room for half its length, and one more. False where a quote is
 * not closed. */
bool cli_split_words(char *text, char **words, size_t *count);

#endif
