#include "ops/transformer/equation.h"

#include <string.h>

static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

ptq_labels ptq_term_labels(const ptq_term *term)
{
    ptq_labels set = 0;

    for (int axis = 0; axis < term->rank; axis++)
        set |= PTQ_LABEL(term->labels[axis]);
    return set;
}

static bool append(ptq_term *term, int label)
{
    if (term->rank == PTQ_MAX_RANK)
        return false;
    term->labels[term->rank++] = (uint8_t)label;
    return true;
}

/* Reads up to a comma, an arrow or the end. Dots stand for the last `dots` of their labels. */
static bool read_term(const char **text, int dots, ptq_term *term)
{
    bool dotted = false, fits = true;

    for (const char *at = *text; fits && *at && *at != ',' && *at != '-'; *text = ++at) {
        const char *letter = strchr(letters, *at);

        if (letter) {
            fits = append(term, PTQ_MAX_RANK + (int)(letter - letters));
        } else if (!dotted && strncmp(at, "...", 3) == 0) {
            for (int label = PTQ_MAX_RANK - dots; fits && label < PTQ_MAX_RANK; label++)
                fits = append(term, label);
            dotted = true;
            at += 2;
        } else {
            fits = *at == ' ';
        }
    }
    return fits;
}

static bool read_input(const char **text, int rank, ptq_term *term, int *most_dots)
{
    const char *again = *text;
    ptq_term named = {0};

    if (!read_term(&again, 0, &named) || named.rank > rank)
        return false;
    *most_dots = PTQ_MAX(*most_dots, rank - named.rank);
    return read_term(text, rank - named.rank, term) && term->rank == rank;
}

/* Without an arrow, the output has the dots and then the letters that appear once. */
static bool read_output(const char *text, const int uses[PTQ_LABELS], int dots, ptq_term *output)
{
    bool fits = true;

    if (!*text) {
        for (int label = PTQ_MAX_RANK - dots; fits && label < PTQ_LABELS; label++)
            if (label < PTQ_MAX_RANK || uses[label] == 1)
                fits = append(output, label);
        return fits;
    }
    if (strncmp(text, "->", 2) != 0)
        return false;
    text += 2;
    fits = read_term(&text, dots, output) && !*text;
    for (int axis = 0; axis < output->rank; axis++)
        fits &= uses[output->labels[axis]] > 0;
    return fits && __builtin_popcountll(ptq_term_labels(output)) == output->rank;
}

static bool take_sizes(const ptq_term *term, const ptq_shape *shape, int64_t sizes[PTQ_LABELS],
                       int uses[PTQ_LABELS])
{
    for (int axis = 0; axis < term->rank; axis++) {
        const int label = term->labels[axis];

        if (!uses[label]++ || sizes[label] == 1)
            sizes[label] = shape->dims[axis];
        else if (shape->dims[axis] != 1 && shape->dims[axis] != sizes[label])
            return false;
    }
    return true;
}

ptq_status ptq_equation_read(const ptq_call *call, ptq_equation *equation, ptq_error *err)
{
    const char *const whole = ptq_attr_text(call->node, "equation", ""), *text = whole;
    int uses[PTQ_LABELS] = {0}, dots = 0;

    *equation = (ptq_equation){0};
    PTQ_NEW(equation->inputs, call->arena, call->in_count, err);
    for (size_t slot = 0; slot < call->in_count; slot++) {
        const ptq_shape *shape = &call->in[slot]->shape;
        ptq_term *term = &equation->inputs[slot];

        if ((slot && *text++ != ',') || !read_input(&text, shape->rank, term, &dots) ||
            !take_sizes(term, shape, equation->sizes, uses))
            return ptq_fail(err, PTQ_ERR_MODEL, "input %zu, of shape %s, does not fit '%s'", slot,
                            ptq_shape_print(shape).text, whole);
    }
    if (!read_output(text, uses, dots, &equation->output))
        return ptq_fail(err, PTQ_ERR_MODEL, "'%s' gives no possible result for %zu inputs", whole,
                        call->in_count);
    return PTQ_OK;
}
