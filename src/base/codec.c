#include "base/codec.h"

#include <endian.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

void ptq_put_number(ptq_buffer *out, uint64_t number)
{
    uint8_t bytes[10];
    size_t count = 0;

    for (; number >= 0x80; number >>= 7)
        bytes[count++] = (uint8_t)(number | 0x80);
    bytes[count++] = (uint8_t)number;
    ptq_buffer_append(out, bytes, count);
}

void ptq_put_signed(ptq_buffer *out, int64_t number)
{
    ptq_put_number(out, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
}

void ptq_put_float(ptq_buffer *out, float value)
{
    uint32_t bits = 0;

    if (value != 0)
        memcpy(&bits, &value, sizeof bits);
    ptq_buffer_append(out, &(uint32_t){htole32(bits)}, sizeof bits);
}

void ptq_put_text(ptq_buffer *out, const char *text)
{
    ptq_put_number(out, strlen(text));
    ptq_buffer_append(out, text, strlen(text));
}

void ptq_put_seal(ptq_buffer *out)
{
    const uint64_t seal = htole64(XXH3_64bits(out->data, out->size));

    ptq_buffer_append(out, &seal, sizeof seal);
}

ptq_cursor ptq_unseal(ptq_bytes file)
{
    uint64_t seal;

    if (file.size < sizeof seal)
        return (ptq_cursor){.failed = true};
    ptq_cursor in = {.rest = {file.data, file.size - sizeof seal}};
    memcpy(&seal, file.data + in.rest.size, sizeof seal);
    ptq_expect(&in, le64toh(seal) == XXH3_64bits(in.rest.data, in.rest.size));
    return in;
}

void ptq_expect(ptq_cursor *in, bool holds)
{
    if (!holds)
        *in = (ptq_cursor){.failed = true};
}

void ptq_take_bytes(ptq_cursor *in, void *data, size_t size)
{
    if (in->failed || size > in->rest.size) {
        ptq_expect(in, false);
        memset(data, 0, size);
        return;
    }
    memcpy(data, in->rest.data, size);
    in->rest = (ptq_bytes){in->rest.data + size, in->rest.size - size};
}

uint64_t ptq_take_number(ptq_cursor *in)
{
    uint64_t number = 0;
    uint8_t byte = 0x80;

    for (unsigned shift = 0; byte & 0x80 && shift < 64; shift += 7) {
        ptq_take_bytes(in, &byte, 1);
        ptq_expect(in, shift < 63 || byte <= 1);
        number |= (uint64_t)(byte & 0x7f) << shift;
    }
    return in->failed ? 0 : number;
}

int64_t ptq_take_signed(ptq_cursor *in)
{
    const uint64_t folded = ptq_take_number(in);

    return (int64_t)(folded & 1 ? ~(folded >> 1) : folded >> 1);
}

float ptq_take_float(ptq_cursor *in)
{
    uint32_t bits;
    float value;

    ptq_take_bytes(in, &bits, sizeof bits);
    memcpy(&value, &(uint32_t){le32toh(bits)}, sizeof value);
    ptq_expect(in, isfinite(value));
    return in->failed ? 0 : value;
}

size_t ptq_take_count(ptq_cursor *in, size_t item_bytes)
{
    const uint64_t count = ptq_take_number(in);

    ptq_expect(in, count <= in->rest.size / item_bytes);
    return in->failed ? 0 : count;
}

const char *ptq_take_text(ptq_cursor *in, ptq_arena *arena)
{
    const size_t length = ptq_take_count(in, 1);
    char *text = ptq_arena_alloc(arena, length + 1, 1);

    if (text) {
        ptq_take_bytes(in, text, length);
        ptq_expect(in, strlen(text) == length);
    }
    return text;
}
