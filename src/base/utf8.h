#ifndef PTQ_BASE_UTF8_H
#define PTQ_BASE_UTF8_H

#include "base/sizes.h"

#include <string.h>
#include <utf8proc.h>

static inline ptq_bytes ptq_bytes_of_text(const char *text)
{
    return (ptq_bytes){(const uint8_t *)text, strlen(text)};
}

/* How many bytes at the start are UTF-8. */
static inline size_t ptq_utf8_valid_size(ptq_bytes text)
{
    size_t at = 0;
    int32_t code;

    while (at < text.size) {
        const ptrdiff_t size = utf8proc_iterate(text.data + at, (ptrdiff_t)(text.size - at), &code);

        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

static inline bool ptq_utf8_continues(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

/* These take valid text: the size of the character that starts with `byte`, and its code. */
static inline size_t ptq_utf8_size(uint8_t byte)
{
    return (size_t)utf8proc_utf8class[byte];
}

static inline int32_t ptq_utf8_code(const uint8_t *character)
{
    int32_t code;

    utf8proc_iterate(character, (ptrdiff_t)ptq_utf8_size(*character), &code);
    return code;
}

/* Where the character before byte `at` starts. */
static inline size_t ptq_utf8_previous(const uint8_t *text, size_t at)
{
    do
        at--;
    while (ptq_utf8_continues(text[at]));
    return at;
}

#endif
