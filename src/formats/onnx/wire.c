#include "formats/onnx/wire.h"

#include <string.h>

enum { LONGEST_VARINT = 10, LARGEST_FIELD_NUMBER = (1 << 29) - 1 };

static void skip(ptq_bytes *bytes, size_t count)
{
    bytes->data += count;
    bytes->size -= count;
}

/* Each `take` that fails for want of bytes leaves none. */
static bool take_varint(ptq_bytes *from, uint64_t *value)
{
    *value = 0;
    for (unsigned i = 0; i < LONGEST_VARINT && from->size; i++) {
        const uint8_t byte = from->data[0];

        skip(from, 1);
        *value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool take_bytes(ptq_bytes *from, uint64_t count, ptq_bytes *taken)
{
    *taken = (ptq_bytes){from->data, PTQ_MIN(count, from->size)};
    skip(from, taken->size);
    return taken->size == count;
}

static bool take_number(ptq_bytes *from, ptq_wire_type type, uint64_t *bits)
{
    ptq_bytes fixed;

    if (type == PTQ_WIRE_VARINT)
        return take_varint(from, bits);
    if (!take_bytes(from, type == PTQ_WIRE_FIXED32 ? 4 : 8, &fixed))
        return false;
    *bits = 0;
    memcpy(bits, fixed.data, fixed.size);
    return true;
}

static bool take_payload(ptq_field *field)
{
    uint64_t length;

    if (field->type != PTQ_WIRE_BYTES)
        return take_number(&field->rest, field->type, &field->bits);
    return take_varint(&field->rest, &length) && take_bytes(&field->rest, length, &field->bytes);
}

static bool is_tag(uint64_t tag)
{
    const uint64_t number = tag >> 3, type = tag & 7;

    return number && number <= LARGEST_FIELD_NUMBER &&
           (type <= PTQ_WIRE_BYTES || type == PTQ_WIRE_FIXED32);
}

ptq_field ptq_wire_first(ptq_bytes message)
{
    ptq_field field = {.rest = message};
    uint64_t tag;

    if (!take_varint(&field.rest, &tag))
        return (ptq_field){.cut_off = message.size && !field.rest.size};
    if (!is_tag(tag))
        return (ptq_field){0};
    field.number = (uint32_t)(tag >> 3);
    field.type = (ptq_wire_type)(tag & 7);
    if (!take_payload(&field))
        return (ptq_field){.cut_off = !field.rest.size};
    field.whole = (ptq_bytes){message.data, message.size - field.rest.size};
    return field;
}

ptq_field ptq_wire_find(ptq_bytes message, uint32_t number)
{
    ptq_field field = ptq_wire_first(message);

    while (field.number && field.number != number)
        field = ptq_wire_first(field.rest);
    return field;
}

ptq_field ptq_wire_get(ptq_bytes message, uint32_t number)
{
    ptq_field last = {0};

    PTQ_EACH_FIELD (field, message, number)
        last = field;
    return last;
}

bool ptq_numbers_next(ptq_numbers *numbers, uint64_t *bits)
{
    while (!numbers->packed.size) {
        const ptq_field field = ptq_wire_find(numbers->message, numbers->number);

        if (!field.number)
            return false;
        numbers->message = field.rest;
        numbers->packed = field.bytes;
        if (field.type == numbers->type) {
            *bits = field.bits;
            return true;
        }
    }
    return take_number(&numbers->packed, numbers->type, bits);
}

size_t ptq_numbers_count(ptq_numbers numbers)
{
    size_t count = 0;
    uint64_t bits;

    while (ptq_numbers_next(&numbers, &bits))
        count++;
    return count;
}

void ptq_numbers_copy(ptq_numbers numbers, void *to, size_t width)
{
    uint64_t bits;

    for (uint8_t *at = to; ptq_numbers_next(&numbers, &bits); at += width)
        memcpy(at, &bits, width);
}

bool ptq_wire_is_text(ptq_bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && (!bytes.size || memcmp(bytes.data, text, bytes.size) == 0);
}
