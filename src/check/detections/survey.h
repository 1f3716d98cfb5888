/* What the float model's values show of some columns. */
#ifndef PTQ_CHECK_DETECTIONS_SURVEY_H
#define PTQ_CHECK_DETECTIONS_SURVEY_H

#include "check/detections/detector.h"
#include "check/kinds/output_kinds.h"

/* Of the rows that have no NaN there. */
typedef struct ptq_column_survey {
    size_t rows;
    bool are_probabilities, are_whole;
    bool descends;                /* the first column does, within each sample */
    double mean_highest;          /* of each row's highest value */
    size_t first_wins, last_wins; /* rows in which that column is the highest, and not unlikely */
} ptq_column_survey;

/* `evidence` is that of all the model's outputs. */
ptq_column_survey ptq_survey_columns(const ptq_output_evidence *evidence,
                                     const ptq_columns *columns);

/* Whether the first of a joined output's probabilities says that there is an object, and the others
 * only which. */
bool ptq_starts_with_objectness(const ptq_output_evidence *evidence, const ptq_columns *columns);

/* Of the rows that do not just fill a fixed length. */
typedef struct ptq_box_survey {
    size_t rows;
    bool is_normalized;
    bool are_in_image;  /* nearly all have a size and a centre in it, and some reach well into it */
    bool cover_image;   /* as the boxes of anchors do, and offsets from anchors do not */
    bool follow_a_grid; /* row by row, or column by column */
    bool are_swapped;   /* what the layout calls x is y */
} ptq_box_survey;

ptq_box_survey ptq_survey_boxes(const ptq_output_evidence *evidence, const ptq_detector *detector);

#endif
