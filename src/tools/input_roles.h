/* What a model's inputs seem to be for, to judge by their names, types and shapes. */
#ifndef PTQ_TOOLS_INPUT_ROLES_H
#define PTQ_TOOLS_INPUT_ROLES_H

#include "config/options.h"
#include "graph/graph.h"

typedef struct ptq_input_roles {
    ptq_name_pairs states; /* as for calibration.state */
    bool takes_audio;      /* one of the other inputs could be a waveform */
    size_t window;         /* its length, where that is fixed */
    const ptq_value *rate; /* takes its sample rate; or NULL */
    ptq_values fed;        /* all but that one */
} ptq_input_roles;

ptq_status ptq_input_roles_guess(const ptq_graph *graph, ptq_arena *arena, ptq_input_roles *roles,
                                 ptq_error *err);

#endif
