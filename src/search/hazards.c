#include "search/hazards.h"

/* Most anchors or frames hold nothing, so the samples show little of how high a find can score. */
static bool makes_rare_decisions(const ptq_output_view *view)
{
    return view->rule == PTQ_OVER_THRESHOLD ||
           (view->rule == PTQ_HIGHEST_SCORE && view->background != PTQ_NO_CLASS);
}

/* Marks what lies between the marked values and the last layers before them. */
static void mark_back_to_layers(const ptq_plan *plan, const char **hazards, const char *why)
{
    for (size_t i = plan->order.count; i-- > 0;) {
        ptq_node *node = plan->order.items[i];
        bool marked = false;

        for (size_t slot = 0; slot < node->outputs.count; slot++)
            marked |= node->outputs.items[slot] && hazards[node->outputs.items[slot]->id] == why;
        if (!marked || ptq_node_multiplies(node) || ptq_traits_of(node)->weights.use)
            continue;
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (node->inputs.items[slot] && !node->inputs.items[slot]->constant)
                hazards[node->inputs.items[slot]->id] = why;
    }
}

/* Float nodes beside the layers, and SmoothQuant, are enough for the last three. */
static bool needs_wide_layers(const ptq_plan *plan, ptq_obstacle obstacle)
{
    switch (obstacle) {
    case PTQ_NO_OBSTACLE:
        return false;
    case PTQ_FEEDS_DIVISOR:
    case PTQ_AWAITS_NORMALIZATION:
    case PTQ_OUTLIER_CHANNELS:
        return ptq_target_shuns_floats(plan->target);
    default:
        return true;
    }
}

ptq_status ptq_find_hazards(const ptq_plan *plan, const ptq_output_view *views, ptq_arena *arena,
                            const char ***hazards, ptq_error *err)
{
    static const char rare[] = "rare decisions depend on values that the samples may not show";
    const ptq_values *outputs = &plan->graph->outputs;

    PTQ_NEW(*hazards, arena, plan->graph->values.count, err);
    for (size_t i = 0; ptq_plan_avoids_obstacles(plan) && i < outputs->count; i++)
        if (makes_rare_decisions(&views[i]))
            (*hazards)[outputs->items[i]->id] = rare;
    mark_back_to_layers(plan, *hazards, rare);
    for (size_t id = 0; id < plan->graph->values.count; id++)
        if (!(*hazards)[id] && needs_wide_layers(plan, plan->obstacles[id]))
            (*hazards)[id] = ptq_obstacle_text(plan->obstacles[id]);
    return PTQ_OK;
}
