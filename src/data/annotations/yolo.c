#include "data/annotations/annotations.h"

#include "base/files/mapping.h"
#include "base/limits.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct reader {
    ptq_arena work, *arena;
    locale_t locale;
    PTQ_LIST(double) numbers; /* of the line being read */
    ptq_annotations *result;
} reader;

static const char blanks[] = " \t";

static ptq_status read_numbers(reader *self, const char *line, ptq_error *err)
{
    self->numbers.count = 0;
    for (line += strspn(line, blanks); *line; line += strspn(line, blanks)) {
        const size_t length = strcspn(line, blanks);
        char *end;
        const double number = strtod_l(line, &end, self->locale);

        if (end != line + length || !isfinite(number))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "'%.*s' is not a number; write a class and its box with blanks between "
                            "them, as in '0 0.5 0.5 0.2 0.4'",
                            (int)PTQ_MIN(length, 40), line);
        PTQ_PUSH(self->numbers, &self->work, err, number);
        line = end;
    }
    return PTQ_OK;
}

static ptq_box box_of(const double *at, size_t count)
{
    ptq_box box = {INFINITY, INFINITY, -INFINITY, -INFINITY};

    if (count == 4)
        return (ptq_box){(float)(at[0] - at[2] / 2), (float)(at[1] - at[3] / 2),
                         (float)(at[0] + at[2] / 2), (float)(at[1] + at[3] / 2)};
    for (size_t i = 0; i < count; i += 2) {
        const float x = (float)at[i], y = (float)at[i + 1];

        box = (ptq_box){fminf(box.left, x), fminf(box.top, y), fmaxf(box.right, x),
                        fmaxf(box.bottom, y)};
    }
    return box;
}

static ptq_status add_line(reader *self, const char *line, ptq_error *err)
{
    const double slack = 0.01; /* tools let a box stray a little over the edge */

    PTQ_TRY(read_numbers(self, line, err));

    const double *at = self->numbers.items;
    const size_t count = self->numbers.count;
    if (!count)
        return PTQ_OK;
    if (count < 5 || count % 2 == 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it has %zu numbers; give the class, and then the centre's x and y, the "
                        "width and the height, or the points of an outline",
                        count);
    if (at[0] < 0 || at[0] > PTQ_MOST_CATEGORY_ID || at[0] != floor(at[0]))
        return ptq_fail(err, PTQ_ERR_DATA, "%g is not a class; start with a whole number from 0",
                        at[0]);
    for (size_t i = 1; i < count; i++)
        if (at[i] > 1 + slack || at[i] < (count == 5 && i > 2 ? 0 : -slack))
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%g is not between 0 and 1; divide pixels by the image's width and "
                            "height",
                            at[i]);

    const ptq_annotation object = {box_of(at + 1, count - 1), .id = (int32_t)at[0],
                                   .rank = (int32_t)at[0]};
    PTQ_PUSH(self->result->objects, self->arena, err, object);
    return PTQ_OK;
}

static ptq_status parse(reader *self, ptq_bytes file, ptq_error *err)
{
    if (!file.size)
        return PTQ_OK;
    if (file.size > PTQ_MOST_LABEL_BYTES)
        return ptq_fail(err, PTQ_ERR_DATA, "%zu bytes are too many for labels; check the path",
                        file.size);
    if (memchr(file.data, 0, file.size))
        return ptq_fail(err, PTQ_ERR_DATA, "it is not UTF-8 text; save it as UTF-8");

    char *rest = ptq_arena_text(&self->work, (const char *)file.data, file.size);
    PTQ_TRY_MEMORY(rest, err);
    PTQ_TRY_MEMORY(self->locale = newlocale(LC_NUMERIC_MASK, "C", NULL), err);
    for (size_t number = 1; *rest; number++) {
        char *line = rest, *end = line + strcspn(line, "\r\n");

        rest = end + (*end != 0) + (*end == '\r' && end[1] == '\n');
        *end = 0;
        PTQ_TRY_AT(add_line(self, line, err), err, "line %zu", number);
    }
    return PTQ_OK;
}

ptq_status ptq_yolo_list_files(const char *path, ptq_arena *arena, ptq_paths *files, ptq_error *err)
{
    ptq_folder folder = {0};

    if (ptq_is_folder(path))
        PTQ_TRY(ptq_folder_list(path, true, arena, &folder, err));
    for (size_t i = 0; i < folder.files.count; i++)
        if (ptq_path_has_extension(folder.files.items[i], ".txt"))
            PTQ_PUSH(*files, arena, err, folder.files.items[i]);
    return PTQ_OK;
}

ptq_status ptq_yolo_read(const char *path, ptq_arena *arena, ptq_annotations *boxes, ptq_error *err)
{
    reader self = {.arena = arena, .result = boxes};
    ptq_bytes file;

    *boxes = (ptq_annotations){.is_normalized = true};
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = parse(&self, ptq_after_byte_order_mark(file), err);
    if (self.locale)
        freelocale(self.locale);
    ptq_file_unmap(&file);
    ptq_arena_free(&self.work);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}
