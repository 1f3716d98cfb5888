/* A detector's outputs as tables, with a row for each box, and the words that name their columns.
 */
#ifndef PTQ_CHECK_DETECTIONS_COLUMNS_H
#define PTQ_CHECK_DETECTIONS_COLUMNS_H

#include "data/annotations/annotations.h"
#include "tensor/tensor.h"

typedef enum ptq_column_role {
    PTQ_COLUMN_X1,
    PTQ_COLUMN_Y1,
    PTQ_COLUMN_X2,
    PTQ_COLUMN_Y2,
    PTQ_COLUMN_CX,
    PTQ_COLUMN_CY,
    PTQ_COLUMN_W,
    PTQ_COLUMN_H,
    PTQ_COLUMN_OBJECTNESS,
    PTQ_COLUMN_SCORES, /* one for each class, or one in all */
    PTQ_COLUMN_BACKGROUND,
    PTQ_COLUMN_CLASS,
    PTQ_COLUMN_IMAGE, /* within the batch */
    PTQ_COLUMN_COUNT, /* of the rows in use; it has one row for each image */
    PTQ_COLUMN_ROLES,
} ptq_column_role;

typedef struct ptq_table {
    size_t output;
    int axis; /* along which the columns lie, counted back from -1; 0 where there is only one */
    size_t width;
} ptq_table;

typedef struct ptq_columns {
    ptq_table table;
    size_t first, count; /* none where `count` is 0 */
} ptq_columns;

typedef struct ptq_box_layout {
    ptq_columns of[PTQ_COLUMN_ROLES];
    bool has_logits; /* for a softmax where there is a background, and otherwise for a sigmoid */
} ptq_box_layout;

/* Adds a table whose columns are as in "cx cy w h objectness scores". */
ptq_status ptq_box_layout_add(ptq_box_layout *layout, ptq_table table, const char *words,
                              ptq_error *err);

/* Whether it has all four corners, or else the centre and the size. */
bool ptq_box_layout_has_corners(const ptq_box_layout *layout);
bool ptq_box_layout_has_boxes(const ptq_box_layout *layout);

/* The first column of those. */
const ptq_columns *ptq_box_layout_boxes(const ptq_box_layout *layout);

/* Some columns of one run's output. */
typedef struct ptq_cells {
    const float *values;
    size_t rows; /* of all the batch's images; 0 for absent columns, or a table of another width */
    size_t width, stride;
} ptq_cells;

/* `output` is the table's, in plain float32. */
ptq_cells ptq_cells_of(const ptq_columns *columns, const ptq_tensor *output);

/* The row's first cell. The next column's is `stride` further on. */
static inline const float *ptq_cells_row(const ptq_cells *cells, size_t row)
{
    return cells->values + row / cells->stride * cells->stride * cells->width + row % cells->stride;
}

/* In the model's units. `cells` has those of each role. */
ptq_box ptq_box_layout_read(const ptq_box_layout *layout, const ptq_cells *cells, size_t row);

#endif
