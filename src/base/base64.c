#include "base/base64.h"

#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t ptq_base64_decode(const char *text, uint8_t *bytes)
{
    unsigned pending = 0, bits = 0;
    size_t size = 0;

    for (; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);

        if (!digit)
            return 0;
        pending = (pending & 0xff) << 6 | (unsigned)(digit - digits);
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            bytes[size++] = (uint8_t)(pending >> bits);
        }
    }
    return size;
}

const char *ptq_base64_encode(ptq_bytes bytes, ptq_arena *arena)
{
    char *text = ptq_arena_alloc(arena, 4 * ptq_divide_up(bytes.size, 3) + 1, 1), *to = text;

    for (size_t at = 0; text && at < bytes.size; at += 3) {
        const size_t count = PTQ_MIN(bytes.size - at, 3);
        uint32_t bits = 0;

        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *to++ = (char)(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=');
    }
    return text;
}
