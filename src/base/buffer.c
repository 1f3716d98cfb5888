#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `size` more bytes and the terminator. */
static bool reserve(ptq_buffer *buffer, size_t size)
{
    if (size > PTRDIFF_MAX / 2 - buffer->size)
        buffer->failed = true;
    if (buffer->failed)
        return false;
    if (size < buffer->capacity - buffer->size)
        return true;

    const size_t capacity = PTQ_MAX(buffer->size + size + 64, 2 * buffer->capacity);
    char *data = realloc(buffer->data, capacity);
    if (data) {
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->failed = !data;
    return data;
}

void ptq_buffer_append(ptq_buffer *buffer, const void *data, size_t size)
{
    if (!reserve(buffer, size))
        return;
    if (size)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = 0;
}

/* Not vasprintf: glibc 2.36's can write past its buffer when an allocation fails. */
void ptq_buffer_vprintf(ptq_buffer *buffer, const char *format, va_list args)
{
    va_list copy;

    va_copy(copy, args);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    if (!reserve(buffer, length))
        return;
    vsnprintf(buffer->data + buffer->size, length + 1, format, args);
    buffer->size += length;
}

void ptq_buffer_printf(ptq_buffer *buffer, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    ptq_buffer_vprintf(buffer, format, args);
    va_end(args);
}

void ptq_buffer_free(ptq_buffer *buffer)
{
    free(buffer->data);
    *buffer = (ptq_buffer){0};
}
