#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void ptq_error_set(ptq_error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

void ptq_error_set_no_memory(ptq_error *err, size_t count, size_t size)
{
    const double kib = (double)count * (double)size / 1024;
    char amount[64] = "";

    if (kib >= 1024)
        snprintf(amount, sizeof amount, " for %.0f MiB more", kib / 1024);
    else if (count)
        snprintf(amount, sizeof amount, " for %zu bytes more", count * size);
    ptq_error_set(err, "out of memory%s; set a lower memory_mib, use fewer threads, or free memory",
                  amount);
}

void ptq_error_locate(ptq_error *err, const char *format, ...)
{
    const ptq_error cause = *err;
    char place[sizeof err->message / 2];
    va_list args;

    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);
    ptq_error_set(err, "%s: %s", place, cause.message);
}
