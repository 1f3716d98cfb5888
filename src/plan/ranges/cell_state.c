/* A few cells of an LSTM may grow without bound, far past where their tanh saturates. They would
 * set the scale of the whole state, so they are clipped, as LSTM kernels do with `cell_clip`. */
#include "plan/ranges/cell_state.h"

#include "config/tuning.h"
#include "plan/states.h"

#include <math.h>

typedef struct walk {
    const ptq_plan *plan;
    int visits_left;
    bool clips; /* it has met cells that are larger than the clip */
} walk;

/* The output that feeds this input, or NULL. */
static ptq_value *state_behind(const ptq_plan *plan, const ptq_value *input)
{
    ptq_state_ports state;

    for (size_t i = 0; input->is_input && i < plan->options->calibration.state.count; i++)
        if (ptq_state_find(plan, i, &state) && state.input == input)
            return (ptq_value *)state.output;
    return NULL;
}

/* Whether it is a forget gate times a state. */
static bool is_remembered(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_node *product = value->producer;

    for (size_t slot = 0; ptq_node_operation(product) == PTQ_MULTIPLICATION && slot < 2; slot++)
        if (ptq_producer_with(product->inputs.items[slot], PTQ_OP_GIVES_PROBABILITY) &&
            state_behind(plan, ptq_value_before(product->inputs.items[!slot], PTQ_OP_MOVES)))
            return true;
    return false;
}

/* Whether it adds to that, and only a tanh and the state read the sum. */
static bool is_cell(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_node *sum = value ? value->producer : NULL;
    bool saturates = false;

    if (!sum || ptq_node_operation(sum) != PTQ_ADDITION ||
        !(is_remembered(plan, sum->inputs.items[0]) || is_remembered(plan, sum->inputs.items[1])))
        return false;
    for (size_t i = 0; i < value->uses.count; i++) {
        const ptq_node *reader = value->uses.items[i].node;

        if (!ptq_node_has(reader, PTQ_OP_SATURATES | PTQ_OP_MOVES | PTQ_OP_JOINS))
            return false;
        saturates |= ptq_node_has(reader, PTQ_OP_SATURATES);
    }
    return saturates;
}

static bool holds_cells(const ptq_plan *plan, const ptq_value *value)
{
    const ptq_node *reader = ptq_sole_consumer(value);

    return is_cell(plan, value) ||
           (reader && is_remembered(plan, value) && is_cell(plan, ptq_node_output(reader, 0)));
}

/* The largest magnitude that the value still has. A walk goes back by one run at most. */
static double reach_of(walk *w, const ptq_value *value, bool in_earlier_run)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(w->plan->statistics, value);
    const double seen = stats ? ptq_tensor_reach(stats) : INFINITY;
    const ptq_value *fed_by = in_earlier_run ? NULL : state_behind(w->plan, value);
    const ptq_node *mover = ptq_producer_with(value, PTQ_OP_MOVES | PTQ_OP_JOINS);
    double reach = 0;

    if (w->visits_left-- <= 0)
        return seen;
    if (seen > ptq_cell_clip && holds_cells(w->plan, value)) {
        w->clips = true;
        return ptq_cell_clip;
    }
    if (!fed_by && !mover)
        return seen;
    if (fed_by)
        return fmin(seen, reach_of(w, fed_by, true));
    for (size_t slot = 0; slot < (ptq_node_has(mover, PTQ_OP_JOINS) ? mover->inputs.count : 1);
         slot++)
        reach = fmax(reach, reach_of(w, mover->inputs.items[slot], in_earlier_run));
    return fmin(seen, reach);
}

ptq_interval ptq_cell_state_range(const ptq_plan *plan, const ptq_values *tensors)
{
    enum { MOST_VISITS = 1 << 14 };
    const bool has_integer_state =
        plan->options->calibration.state.count && plan->options->interface == PTQ_INTERFACE_INTEGER;
    walk w = {plan, .visits_left = MOST_VISITS};
    double reach = 0;

    for (size_t i = 0; has_integer_state && i < tensors->count; i++)
        reach = fmax(reach, reach_of(&w, tensors->items[i], false));
    return w.clips ? (ptq_interval){-reach, reach} : (ptq_interval){-INFINITY, INFINITY};
}
