/* How an output is read, and the decisions that it stands for. */
#ifndef PTQ_CHECK_DECISIONS_H
#define PTQ_CHECK_DECISIONS_H

#include "config/options.h"
#include "tensor/tensor.h"

typedef enum ptq_decision_rule {
    PTQ_DECIDES_NOTHING,
    PTQ_HIGHEST_SCORE,  /* along the class axis */
    PTQ_OVER_THRESHOLD, /* each value decides between the classes 0 and 1 */
    PTQ_IS_LABEL,       /* each value is a class already */
} ptq_decision_rule;

/* What NaN decides, and the background of an output that has none. */
#define PTQ_NO_CLASS INT64_MIN

/* The probability over which a decision is clear. */
static inline double ptq_clear_chance(double threshold)
{
    return PTQ_MIN(threshold + 0.05, (1 + threshold) / 2);
}

/* Where an output holds its scores beside other things, along the class axis. */
typedef struct ptq_score_slice {
    size_t first, count; /* a count of 0 is the whole output */
    bool has_objectness; /* the probability that multiplies each of them */
    size_t objectness;
} ptq_score_slice;

/* How an output is read. */
typedef struct ptq_output_view {
    ptq_output_kind kind;
    ptq_decision_rule rule;
    int axis;       /* of the classes, counted back from -1 */
    size_t classes; /* along it */
    ptq_score_slice slice;
    bool logits; /* of a softmax for the highest score, and else of a sigmoid */
    /* In the output's own units; for a softmax's logits, probabilities. A score below `near` has a
     * ninth of the threshold's odds, and the last two are the probabilities 0 and 1. */
    float threshold, clear, near, zero, one;
    int64_t background;   /* a class that wins nearly everywhere */
    bool is_state;        /* only the model's next run reads it */
    bool is_binary_map;   /* two classes, for each of many pixels or anchors */
    size_t values;        /* for each item of a batch */
    bool has_chosen_rows; /* by a detector's own suppression, so two models' rows do not pair up */
    const struct ptq_detector *detector; /* for the output that holds its boxes */
} ptq_output_view;

/* The class that is no find: the background, or else the first of a binary map's two. */
int64_t ptq_background_of(const ptq_output_view *view);

/* The part of a plain float32 output that decides: all of it, or a copy of its slice. */
ptq_status ptq_scores_of(const ptq_output_view *view, const ptq_tensor *output, ptq_arena *arena,
                         ptq_tensor *scores, ptq_error *err);

/* Of one tensor. */
typedef struct ptq_decisions {
    const ptq_output_view *view;
    const float *values;
    size_t count;
    size_t classes;         /* 0 where the output does not show how many there are */
    size_t stride;          /* from one class's score to the next */
    const int64_t *highest; /* for each decision, once ptq_decisions_settle has found them */
} ptq_decisions;

/* `scores` are as ptq_scores_of gives them. */
ptq_decisions ptq_decisions_of(const ptq_output_view *view, const ptq_tensor *scores);

/* Makes the next function quick for a rule of the highest score. */
ptq_status ptq_decisions_settle(ptq_decisions *decisions, ptq_arena *arena, ptq_error *err);

/* The first of equal scores wins. */
int64_t ptq_decision_at(const ptq_decisions *decisions, size_t index);

/* The rest are for the rule of the highest score. This gives the first class's score. */
const float *ptq_scores_at(const ptq_decisions *decisions, size_t index);

/* Whether fewer than five classes beat that one. */
bool ptq_is_in_top_five(const ptq_decisions *decisions, size_t index, int64_t class);

#endif
