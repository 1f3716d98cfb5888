#include "check/detections/columns.h"

#include <stdlib.h>
#include <string.h>

enum { SKIPPED = PTQ_COLUMN_ROLES, THE_REST = 0 };

typedef struct word {
    const char *text;
    int role;
    bool has_logits;
    size_t count; /* of columns, unless ":N" follows */
} word;

static const word vocabulary[] = {
    {"x1", PTQ_COLUMN_X1, .count = 1},
    {"y1", PTQ_COLUMN_Y1, .count = 1},
    {"x2", PTQ_COLUMN_X2, .count = 1},
    {"y2", PTQ_COLUMN_Y2, .count = 1},
    {"cx", PTQ_COLUMN_CX, .count = 1},
    {"cy", PTQ_COLUMN_CY, .count = 1},
    {"w", PTQ_COLUMN_W, .count = 1},
    {"h", PTQ_COLUMN_H, .count = 1},
    {"objectness", PTQ_COLUMN_OBJECTNESS, .count = 1},
    {"score", PTQ_COLUMN_SCORES, .count = 1},
    {"scores", PTQ_COLUMN_SCORES, .count = THE_REST},
    {"logits", PTQ_COLUMN_SCORES, .count = THE_REST, .has_logits = true},
    {"background", PTQ_COLUMN_BACKGROUND, .count = 1},
    {"class", PTQ_COLUMN_CLASS, .count = 1},
    {"image", PTQ_COLUMN_IMAGE, .count = 1},
    {"count", PTQ_COLUMN_COUNT, .count = 1},
    {"other", SKIPPED, .count = THE_REST},
};

static const char separators[] = " ,";

/* Moves `text` past the word and what separates it from the next. */
static ptq_status take_word(const char **text, word *taken, ptq_error *err)
{
    const char *start = *text;
    const size_t length = strcspn(start, separators), name = strcspn(start, " ,:");

    *text += length + strspn(start + length, separators);
    for (const word *known = vocabulary; known < vocabulary + PTQ_COUNT(vocabulary); known++) {
        if (strncmp(known->text, start, name) != 0 || known->text[name])
            continue;
        *taken = *known;
        if (name == length)
            return PTQ_OK;

        const size_t digits = strspn(start + name + 1, "0123456789");
        taken->count = strtoul(start + name + 1, NULL, 10);
        if (known->count == THE_REST && name + 1 + digits == length && digits < 9 && taken->count)
            return PTQ_OK;
    }
    return ptq_fail(err, PTQ_ERR_CONFIG,
                    "'%.*s' names no column; use x1 y1 x2 y2, cx cy w h, objectness, score, "
                    "background, class, image and count for one each, and scores, logits or other "
                    "for the rest, or as in scores:80",
                    (int)PTQ_MIN(length, 40), start);
}

/* How many columns are left for the one word that takes the rest. */
static ptq_status count_the_rest(const char *words, size_t width, size_t *rest, ptq_error *err)
{
    size_t named = 0, open = 0;
    word one;

    while (*words) {
        PTQ_TRY(take_word(&words, &one, err));
        named += one.count;
        open += one.count == THE_REST;
    }
    if (open > 1)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "two words each take the rest of the columns; give one its number, as in "
                        "scores:80");
    if (open ? named >= width : named != width)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "that is %s%zu columns, but it has %zu; name each, and call any that do "
                        "not matter 'other'",
                        open ? "more than " : "", named, width);
    *rest = width - named;
    return PTQ_OK;
}

ptq_status ptq_box_layout_add(ptq_box_layout *layout, ptq_table table, const char *words,
                              ptq_error *err)
{
    size_t rest;
    word one;

    words += strspn(words, separators);
    PTQ_TRY(count_the_rest(words, table.width, &rest, err));
    for (size_t first = 0; *words; first += one.count) {
        PTQ_TRY(take_word(&words, &one, err));
        one.count = one.count == THE_REST ? rest : one.count;
        if (one.role == SKIPPED)
            continue;
        if (layout->of[one.role].count)
            return ptq_fail(err, PTQ_ERR_CONFIG, "the model would have '%s' twice; keep one",
                            one.text);
        layout->of[one.role] = (ptq_columns){table, first, one.count};
        layout->has_logits |= one.has_logits;
    }
    return PTQ_OK;
}

static bool has_four(const ptq_columns *first)
{
    return first[0].count && first[1].count && first[2].count && first[3].count;
}

bool ptq_box_layout_has_corners(const ptq_box_layout *layout)
{
    return has_four(&layout->of[PTQ_COLUMN_X1]);
}

bool ptq_box_layout_has_boxes(const ptq_box_layout *layout)
{
    return ptq_box_layout_has_corners(layout) || has_four(&layout->of[PTQ_COLUMN_CX]);
}

const ptq_columns *ptq_box_layout_boxes(const ptq_box_layout *layout)
{
    return &layout->of[ptq_box_layout_has_corners(layout) ? PTQ_COLUMN_X1 : PTQ_COLUMN_CX];
}

ptq_cells ptq_cells_of(const ptq_columns *columns, const ptq_tensor *output)
{
    const ptq_shape *shape = &output->shape;
    const size_t width = columns->table.width, count = ptq_tensor_count(output);
    const int axis = shape->rank + columns->table.axis;

    if (!columns->count || !count || axis < 0 ||
        (axis < shape->rank && (size_t)shape->dims[axis] != width))
        return (ptq_cells){0};

    const size_t stride = axis < shape->rank ? ptq_shape_span(shape, axis + 1, shape->rank) : 1;
    return (ptq_cells){(const float *)output->data + columns->first * stride, count / width, width,
                       stride};
}

ptq_box ptq_box_layout_read(const ptq_box_layout *layout, const ptq_cells *cells, size_t row)
{
    const ptq_cells *own = cells + (ptq_box_layout_boxes(layout) - layout->of);
    const float a = *ptq_cells_row(&own[0], row), b = *ptq_cells_row(&own[1], row);
    const float c = *ptq_cells_row(&own[2], row), d = *ptq_cells_row(&own[3], row);

    return ptq_box_layout_has_corners(layout)
               ? (ptq_box){a, b, c, d}
               : (ptq_box){a - c / 2, b - d / 2, a + c / 2, b + d / 2};
}
