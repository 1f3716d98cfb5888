/* How text files become a model's input. */
#ifndef PTQ_CONFIG_TEXT_OPTIONS_H
#define PTQ_CONFIG_TEXT_OPTIONS_H

#include <stdint.h>

/* What was not given is NULL or 0. */
typedef struct ptq_text_options {
    const char *tokenizer;
    int64_t length;
    const char *field;
} ptq_text_options;

#endif
