#include "report/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* With the characters that break a line or reverse its direction, and two that YAML forbids. */
static bool is_control(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_CC || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

static void append(ptq_buffer *out, const char *text, bool keep_controls)
{
    ptq_buffer_append(out, "", 0);
    for (const char *end = text + strlen(text); text < end;) {
        int32_t code;
        const utf8proc_ssize_t read = utf8proc_iterate((const uint8_t *)text, end - text, &code);
        const size_t length = (size_t)PTQ_MAX(read, 0);

        if (length && (keep_controls || !is_control(code)))
            ptq_buffer_append(out, text, length);
        else if (length > 1)
            ptq_buffer_printf(out, "\\u%04" PRIx32, (uint32_t)code);
        else
            ptq_buffer_printf(out, "\\x%02x", (uint8_t)*text);
        text += PTQ_MAX(length, 1);
    }
}

void ptq_text_escape(ptq_buffer *out, const char *text)
{
    append(out, text, false);
}

void ptq_text_repair(ptq_buffer *out, const char *text)
{
    append(out, text, true);
}

void ptq_text_line(ptq_buffer *out, const char *format, ...)
{
    va_list args;
    ptq_buffer line = {0};

    va_start(args, format);
    ptq_buffer_vprintf(&line, format, args);
    va_end(args);
    if (line.failed)
        out->failed = true;
    else
        ptq_text_escape(out, (const char *)line.data);
    ptq_buffer_append(out, "\n", 1);
    ptq_buffer_free(&line);
}

ptq_figure ptq_bytes_figure(uint64_t bytes)
{
    static const char *const units[] = {" bytes", " kB", " MB", " GB", " TB"};
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= 999.95 && unit + 1 < PTQ_COUNT(units); unit++)
        amount /= 1000;
    return ptq_real_figure(amount, unit ? 1 : 0, units[unit]);
}

ptq_figure ptq_real_figure(double value, int decimals, const char *unit)
{
    ptq_figure figure = {"-"};

    if (!isnan(value))
        snprintf(figure.text, sizeof figure.text, fabs(value) < 1e15 ? "%.*f%s" : "%.*e%s",
                 decimals, value, unit);
    return figure;
}

ptq_figure ptq_decibels_figure(double value)
{
    return value == INFINITY ? (ptq_figure){"exact"} : ptq_real_figure(value, 1, " dB");
}

ptq_figure ptq_percent_figure(double fraction)
{
    return ptq_real_figure(100 * fraction, 2, "%");
}

ptq_figure ptq_interval_figure(ptq_confidence fractions)
{
    ptq_figure figure = {"-"};

    if (!isnan(fractions.low))
        snprintf(figure.text, sizeof figure.text, "%.1f%% to %.1f%%", 100 * fractions.low,
                 100 * fractions.high);
    return figure;
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

ptq_name_text ptq_short_name(const char *name)
{
    enum { MOST = 100, END = 48 };
    const size_t whole = strlen(name), length = whole > MOST ? strcspn(name, ";") : whole;
    size_t head = length > MOST ? END : length, tail = length > MOST ? length - END : length;
    ptq_name_text shown;

    while (head && continues_character(name[head]))
        head--;
    while (tail < length && continues_character(name[tail]))
        tail++;
    snprintf(shown.text, sizeof shown.text, "%.*s%s%.*s%s", (int)head, name,
             head < tail ? "..." : "", (int)(length - tail), name + tail,
             length < whole ? ";..." : "");
    return shown;
}
