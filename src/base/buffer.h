/* Growing bytes or text. A failed allocation is remembered, so check once, at the end. */
#ifndef PTQ_BASE_BUFFER_H
#define PTQ_BASE_BUFFER_H

#include "base/error.h"
#include "base/sizes.h"

/* A zeroed one is empty. Once anything is appended, a zero byte follows the content. */
#include <stdarg.h>

typedef struct ptq_buffer {
    char *data;
    size_t size, capacity;
    bool failed;
} ptq_buffer;

void ptq_buffer_append(ptq_buffer *buffer, const void *data, size_t size);
void ptq_buffer_printf(ptq_buffer *buffer, const char *format, ...) PTQ_PRINTF(2);
void ptq_buffer_vprintf(ptq_buffer *buffer, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));
void ptq_buffer_free(ptq_buffer *buffer);

static inline ptq_status ptq_buffer_check(const ptq_buffer *buffer, ptq_error *err)
{
    return buffer->failed ? ptq_no_memory(err) : PTQ_OK;
}

#endif
