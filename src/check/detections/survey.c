#include "check/detections/survey.h"

#include <math.h>

static ptq_cells cells_in(const ptq_output_evidence *evidence, const ptq_columns *columns,
                          size_t sample)
{
    return ptq_cells_of(columns, &evidence[columns->table.output].samples.items[sample]);
}

static float highest_of(const float *row, size_t count, size_t stride)
{
    float highest = -INFINITY;

    for (size_t i = 0; i < count; i++)
        highest = PTQ_MAX(highest, row[i * stride]);
    return highest;
}

ptq_column_survey ptq_survey_columns(const ptq_output_evidence *evidence,
                                     const ptq_columns *columns)
{
    const float slack = 1e-3F; /* of float16 */
    ptq_column_survey s = {.are_probabilities = true, .are_whole = true, .descends = true};

    for (size_t sample = 0; sample < evidence->samples.count; sample++) {
        const ptq_cells cells = cells_in(evidence, columns, sample);

        for (size_t r = 0; r < cells.rows; r++) {
            const float *row = ptq_cells_row(&cells, r);
            const float highest = highest_of(row, columns->count, cells.stride);
            /* Over a half, as a probability or as its logarithm. */
            const bool is_likely = highest > 0.5F || (!s.are_probabilities && highest > -0.7F);

            if (isnan(highest))
                continue;
            for (size_t i = 0; i < columns->count; i++) {
                const float value = row[i * cells.stride];

                /* Rows that only fill a fixed length may hold -1. */
                s.are_probabilities &= (value >= -slack && value <= 1 + slack) || value == -1;
                s.are_whole &= value == floorf(value) && value >= -1;
            }
            s.descends &= !r || *row <= *ptq_cells_row(&cells, r - 1);
            s.first_wins += is_likely && row[0] == highest;
            s.last_wins += is_likely && row[(columns->count - 1) * cells.stride] == highest;
            s.mean_highest += (highest - s.mean_highest) / (double)++s.rows;
        }
    }
    return s;
}

/* With objectness, even the background has a likely class, and so has each object. Without it, the
 * first column is one more class, which excludes the others. */
bool ptq_starts_with_objectness(const ptq_output_evidence *evidence, const ptq_columns *columns)
{
    const ptq_columns first = {columns->table, columns->first, 1};
    const ptq_columns rest = {columns->table, columns->first + 1, columns->count - 1};
    size_t objects = 0, with_a_class = 0, classes_alone = 0;

    if (!rest.count)
        return false;

    const double of_classes = ptq_survey_columns(evidence, &rest).mean_highest;
    const bool classes_everywhere = of_classes > 0.15;
    if (columns->table.axis != -1) /* as YOLO has had it since it dropped the objectness */
        return classes_everywhere && ptq_survey_columns(evidence, &first).mean_highest < 0.05;
    for (size_t sample = 0; sample < evidence->samples.count; sample++) {
        const ptq_cells cells = cells_in(evidence, columns, sample);

        for (size_t r = 0; r < cells.rows; r++) {
            const float *row = ptq_cells_row(&cells, r);
            const float best = highest_of(row + cells.stride, rest.count, cells.stride);

            objects += *row > 0.5F;
            with_a_class += *row > 0.5F && best > 0.25F;
            classes_alone += *row <= 0.5F && best > 0.5F;
        }
    }
    return classes_everywhere || (objects ? 2 * with_a_class > objects : !classes_alone);
}

typedef struct box_counts {
    size_t rows, small, sized, inside, outside_as_is, outside_swapped;
    size_t returns[2]; /* of x and of y, from the far side to the near one */
    double centre_sum;
    double x_sum, y_sum, reach; /* in shorter sides */
} box_counts;

/* `sides` are the width and the height in the boxes' units, and `most` bounds their centres. */
static void count_boxes(const ptq_box_layout *layout, const ptq_cells *cells, size_t rows,
                        const double *sides, double most, box_counts *c)
{
    const double shorter = fmin(sides[0], sides[1]);
    double last[2] = {0};

    for (size_t r = 0; r < rows; r++) {
        const ptq_box box = ptq_box_layout_read(layout, cells, r);
        const double x = ((double)box.left + box.right) / 2, y = ((double)box.top + box.bottom) / 2;

        if (!isfinite(x + y) || (x == y && x <= 0 && box.right <= box.left))
            continue;
        c->rows++;
        c->small += fmax(x, y) <= 1.5 && fmaxf(box.right - box.left, box.bottom - box.top) <= 3;
        c->sized += box.right >= box.left && box.bottom >= box.top;
        c->inside += fmin(x, y) >= 0 && fmax(x, y) <= most;
        c->outside_as_is += x > 1.05 * sides[0] || y > 1.05 * sides[1];
        c->outside_swapped += y > 1.05 * sides[0] || x > 1.05 * sides[1];
        c->returns[0] += last[0] - x > shorter / 2;
        c->returns[1] += last[1] - y > shorter / 2;
        c->x_sum += x / shorter;
        c->y_sum += y / shorter;
        c->centre_sum += (x + y) / (sides[0] + sides[1]);
        c->reach = fmax(c->reach, fmaxf(box.right, box.bottom) / shorter);
        last[0] = x;
        last[1] = y;
    }
}

static box_counts count_in_units(const ptq_output_evidence *evidence, const ptq_detector *detector,
                                 bool normalized)
{
    const ptq_image_size size = ptq_image_port_batch(&detector->image, evidence->inputs).size;
    const double sides[] = {normalized ? 1 : (double)size.width,
                            normalized ? 1 : (double)size.height};
    /* Only the first sample's size is known. */
    const bool is_bounded =
        normalized || (detector->image.form.size.height && detector->image.form.size.width);
    box_counts c = {0};

    for (size_t sample = 0; sample < evidence->samples.count && (is_bounded || !c.rows); sample++) {
        ptq_cells cells[PTQ_COLUMN_ROLES];
        size_t rows = SIZE_MAX;

        for (ptq_column_role role = 0; role <= PTQ_COLUMN_H; role++) {
            cells[role] = cells_in(evidence, &detector->layout.of[role], sample);
            rows = detector->layout.of[role].count ? PTQ_MIN(rows, cells[role].rows) : rows;
        }
        count_boxes(&detector->layout, cells, rows, sides,
                    is_bounded || !sample ? 1.1 * fmax(sides[0], sides[1]) : INFINITY, &c);
    }
    return c;
}

ptq_box_survey ptq_survey_boxes(const ptq_output_evidence *evidence, const ptq_detector *detector)
{
    box_counts c = count_in_units(evidence, detector, true);
    const bool normalized = c.rows && 10 * c.small >= 9 * c.rows;

    if (!normalized)
        c = count_in_units(evidence, detector, false);

    const size_t often = PTQ_MAX(c.returns[0], c.returns[1]);
    const size_t seldom = PTQ_MIN(c.returns[0], c.returns[1]);
    const bool on_grid = often >= 4 && often > 2 * seldom && 4 * seldom < c.rows / 16;
    const bool sides_tell =
        c.outside_as_is > 4 * c.outside_swapped || c.outside_swapped > 4 * c.outside_as_is;
    return (ptq_box_survey){
        c.rows,
        normalized,
        .are_in_image = c.reach > 0.2 && 50 * c.sized >= 49 * c.rows && 10 * c.inside >= 9 * c.rows,
        .cover_image = fabs(c.centre_sum / (double)c.rows - 0.5) < 0.25 &&
                       fmin(c.x_sum, c.y_sum) > 0.25 * (double)c.rows,
        .follow_a_grid = on_grid,
        .are_swapped = sides_tell ? c.outside_as_is > c.outside_swapped
                                  : on_grid && c.returns[1] > c.returns[0],
    };
}
