#include "tools/input_roles.h"

#include "data/audio/waveform.h"

#include <string.h>
#include <strings.h>

/* 8 ms at 16 kHz. Shorter rows are mostly features. */
enum { SHORTEST_WINDOW = 128 };

static bool shapes_agree(const ptq_value *input, const ptq_value *output)
{
    if (!input->has_shape || !output->has_shape || input->type != output->type ||
        input->shape.rank != output->shape.rank || !input->shape.rank)
        return false;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const int64_t taken = input->shape.dims[axis], given = output->shape.dims[axis];

        if (taken >= 0 && given >= 0 && taken != given)
            return false;
    }
    return true;
}

/* The longest run of characters that both names have, as "state" in "state_in" and "new_state". */
static size_t shared_length(const char *a, const char *b)
{
    enum { MOST_COMPARED = 64 };
    size_t longest = 0;

    for (size_t i = 0; i < MOST_COMPARED && a[i]; i++)
        for (size_t j = 0; j < MOST_COMPARED && b[j]; j++) {
            size_t length = 0;

            while (length < MOST_COMPARED && a[i + length] && a[i + length] == b[j + length])
                length++;
            longest = PTQ_MAX(longest, length);
        }
    return longest;
}

/* A state is a float input that an output of its shape could feed. The first input and the first
 * output are the signal and the result, unless their names speak of a state. */
static bool may_be_state(const ptq_values *ports, size_t index)
{
    const ptq_value *port = ports->items[index];
    bool has_other = false;

    for (size_t i = 0; i < ports->count; i++)
        has_other |= i != index && !strcasestr(ports->items[i]->name, "state");
    return ptq_dtypes[port->type].is_float &&
           (index || (has_other && strcasestr(port->name, "state")));
}

/* Of the outputs that fit, the one whose name is most like the input's, and of those the first. */
static const ptq_value *take_output(const ptq_graph *graph, const ptq_value *input, bool *taken)
{
    size_t best = SIZE_MAX, best_length = 0;

    for (size_t i = 0; i < graph->outputs.count; i++) {
        const ptq_value *output = graph->outputs.items[i];

        if (taken[i] || !shapes_agree(input, output) || !may_be_state(&graph->outputs, i))
            continue;

        const size_t length = shared_length(input->name, output->name);
        if (best == SIZE_MAX || length > best_length) {
            best = i;
            best_length = length;
        }
    }
    if (best == SIZE_MAX)
        return NULL;
    taken[best] = true;
    return graph->outputs.items[best];
}

static bool is_rate(const ptq_value *input)
{
    static const char *const names[] = {"sr",          "fs",         "rate",
                                        "sample_rate", "samplerate", "sampling_rate"};

    for (size_t i = 0; i < PTQ_COUNT(names); i++)
        if (strcasecmp(input->alias ? input->alias : input->name, names[i]) == 0)
            return input->has_shape && input->shape.rank <= 1;
    return false;
}

static bool is_waveform(const ptq_value *input, ptq_waveform *form)
{
    return input->shape.rank <= 3 && ptq_waveform_of(input, form) &&
           (form->length ? form->length >= SHORTEST_WINDOW
                         : form->time_axis || input->shape.rank == 1);
}

ptq_status ptq_input_roles_guess(const ptq_graph *graph, ptq_arena *arena, ptq_input_roles *roles,
                                 ptq_error *err)
{
    const ptq_values *inputs = &graph->inputs;
    const ptq_value *rate = NULL;
    size_t waveforms = 0;
    ptq_waveform form;
    bool *taken;

    *roles = (ptq_input_roles){0};
    PTQ_NEW(taken, arena, graph->outputs.count, err);
    for (size_t i = 0; i < inputs->count; i++) {
        const ptq_value *input = inputs->items[i];
        const ptq_value *output = may_be_state(inputs, i) ? take_output(graph, input, taken) : NULL;

        if (output) {
            PTQ_PUSH(roles->states, arena, err, (ptq_name_pair){input->name, output->name});
        } else if (is_rate(input)) {
            rate = input;
        } else if (is_waveform(input, &form)) {
            roles->window = form.length;
            waveforms++;
        }
    }
    roles->takes_audio = waveforms == 1;
    roles->rate = roles->takes_audio ? rate : NULL;
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i] != roles->rate)
            PTQ_PUSH(roles->fed, arena, err, inputs->items[i]);
    return PTQ_OK;
}
