#include "methods/gptq/footprint.h"

#include "methods/gptq/fit.h"

/* With fewer rows, or fewer inputs in a part, a fit gains next to nothing. */
enum { FEWEST_ROWS = 32, NARROWEST_PART = 32 };
/* A wider Hessian and its factor pass 512 MiB, which is not worth spending on a few rows. */
enum { WIDEST_WHOLE_HESSIAN = 8192 };
/* With so many inputs for each row, the low-rank form is also the quicker. */
enum { INPUTS_FOR_EACH_ROW = 4 };
/* The most that a tile of a low-rank Hessian has. */
enum { TILE = 128 };
/* For each weight of a slice: three for each of four trials, and four for its refit and errors. */
enum { VALUES_IN_A_SLICE = 16 };

bool ptq_hessian_fits(size_t columns, size_t limit)
{
    return 2 * columns * columns * sizeof(float) <= limit / 2;
}

/* A thorough search would lose its beam and its prior, which need the whole matrix. */
ptq_gptq_form ptq_gptq_usual_form(const ptq_gptq_sizes *s)
{
    const size_t width = s->columns / s->parts;

    return (ptq_gptq_form){s->rows, s->parts,
                           width > WIDEST_WHOLE_HESSIAN && s->rows * INPUTS_FOR_EACH_ROW <= width &&
                               s->breadth != PTQ_SEARCH_THOROUGH};
}

static bool takes_targets(const ptq_gptq_sizes *s, ptq_gptq_form form)
{
    return s->has_targets && form.parts == 1;
}

/* Each of these counts float32 values. */
static size_t values_of_rows(const ptq_gptq_sizes *s, ptq_gptq_form form)
{
    const size_t inputs = s->groups * s->columns;
    const size_t drift = takes_targets(s, form) ? s->outputs : s->refits * inputs;
    const size_t held_drift = ptq_divide_up(s->outputs, 4); /* a quarter of the rows may be held */

    return form.rows * (inputs + drift + held_drift + PTQ_TALLEST_SLICE + s->other_values);
}

static size_t values_of_hessian(const ptq_gptq_sizes *s, ptq_gptq_form form)
{
    const size_t width = s->columns / form.parts, square = width * width;
    const size_t partial_sums =
        width <= PTQ_WIDEST_HESSIAN_IN_PARTS ? PTQ_HESSIAN_PARTS * square : 0;
    const size_t cross = takes_targets(s, form) ? width * s->outputs : 0;

    if (form.low_rank)
        return 2 * width * (form.rows + TILE) + form.rows * form.rows + cross;
    return 2 * square + partial_sums + s->rounds_columns * form.rows * width +
           (cross || !s->refits || !s->many_outputs ? cross : square);
}

static size_t values_of_weights(const ptq_gptq_sizes *s, ptq_gptq_form form)
{
    const size_t width = s->columns / form.parts;
    const bool thorough = s->breadth == PTQ_SEARCH_THOROUGH;
    /* A part's weights and codes; the correlation; and the last round's three copies. */
    const size_t copies = 2 * (form.parts > 1) + s->refits + 3 * thorough;
    const size_t slice = PTQ_MIN(s->outputs, (size_t)PTQ_TALLEST_SLICE) * width * VALUES_IN_A_SLICE;

    return copies * width * s->outputs + (1 + thorough) * slice + 2 * s->output_hessian_values;
}

size_t ptq_gptq_bytes(const ptq_gptq_sizes *s, ptq_gptq_form form)
{
    return (values_of_rows(s, form) + values_of_hessian(s, form) + values_of_weights(s, form)) *
           sizeof(float);
}

/* By bisection, up to the form's own. */
static ptq_gptq_form with_rows_that_fit(const ptq_gptq_sizes *s, ptq_gptq_form form, size_t limit)
{
    size_t fitting = 0, too_many = form.rows + 1;

    while (fitting + 1 < too_many) {
        form.rows = (fitting + too_many) / 2;
        *(ptq_gptq_bytes(s, form) <= limit ? &fitting : &too_many) = form.rows;
    }
    form.rows = fitting;
    return form;
}

static bool can_be_split(const ptq_gptq_sizes *s, size_t parts)
{
    for (size_t i = 0; i < s->grid_count; i++)
        if (!ptq_can_round_in_parts(&s->grids[i], s->columns, s->taps, parts))
            return false;
    return s->grid_count && s->groups == 1;
}

/* The widest Hessian that still has enough rows, or else the one with the most rows. */
ptq_gptq_form ptq_gptq_form_within(const ptq_gptq_sizes *s, size_t limit)
{
    const size_t most_parts = PTQ_MAX(s->parts, s->columns / NARROWEST_PART);
    ptq_gptq_form best = ptq_gptq_usual_form(s);

    if (ptq_gptq_bytes(s, best) <= limit)
        return best;
    best.rows = 0;
    for (size_t parts = s->parts; parts <= most_parts; parts++) {
        if (parts > s->parts && !can_be_split(s, parts))
            continue;

        /* One more for each input, since some rows are held back. */
        const size_t enough = (PTQ_ENOUGH_ROWS_FOR_EACH_INPUT + 1) * (s->columns / parts);
        const ptq_gptq_form whole =
            with_rows_that_fit(s, (ptq_gptq_form){s->rows, parts, false}, limit);
        const ptq_gptq_form low =
            with_rows_that_fit(s, (ptq_gptq_form){s->rows, parts, true}, limit);
        const ptq_gptq_form form = low.rows > whole.rows ? low : whole;

        if (form.rows >= PTQ_MIN(s->rows, enough))
            return form;
        best = form.rows > best.rows ? form : best;
    }
    best.rows = best.rows < FEWEST_ROWS ? 0 : best.rows;
    return best;
}

bool ptq_gptq_note_savings(const ptq_gptq_sizes *s, ptq_gptq_form form, const char *layer,
                           ptq_savings *savings)
{
    const bool saves[PTQ_SAVINGS] = {
        [PTQ_SAVED_BY_LOW_RANK] = form.rows && form.low_rank && !ptq_gptq_usual_form(s).low_rank,
        [PTQ_SAVED_BY_PARTS] = form.rows && form.parts > s->parts,
        [PTQ_SAVED_BY_FEWER_ROWS] = form.rows && form.rows < s->rows,
        [PTQ_SAVED_BY_NEAREST] = !form.rows && s->rows,
    };
    bool any = false;

    for (ptq_saving saving = 0; saving < PTQ_SAVINGS; saving++) {
        if (saves[saving])
            ptq_savings_add(savings, saving, layer);
        any |= saves[saving];
    }
    return any;
}
