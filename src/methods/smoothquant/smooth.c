#include "methods/smoothquant/smooth.h"

#include "exec/tasks.h"
#include "graph/edit.h"
#include "rewrite/layer_edit.h"

/* One tensor, and the layers that share it. */
typedef struct group {
    const ptq_smoothing *settings;
    ptq_value *input;
    size_t channels;
    PTQ_LIST(ptq_smooth_layer) layers;
    const ptq_tensor_stats *stats;
    ptq_channel_map map; /* without factors where the tensor stays as it is */
    bool folds;
    ptq_arena scratch;
} group;

typedef PTQ_LIST(group) group_list;

/* Where a node can take a map of its output's channels. Slots are -1 for none. */
typedef struct intake {
    int gain, offset; /* constants that it multiplies by and adds */
    int upstream;     /* the input that has to take the factors too */
    bool is_layer;
} intake;

static int vector_at(const group *g, const ptq_node *node, int slot)
{
    const ptq_tensor *constant = ptq_node_constant(node, (size_t)slot);

    return constant && constant->type == PTQ_F32 && constant->shape.rank > 0 &&
                   constant->shape.dims[constant->shape.rank - 1] == (int64_t)g->channels &&
                   ptq_tensor_count(constant) == g->channels
               ? slot
               : -1;
}

static bool is_listed_layer(const group *g, const ptq_node *node)
{
    for (size_t i = 0; i < g->settings->layers.count; i++)
        if (g->settings->layers.items[i].layer.node == node)
            return g->settings->layers.items[i].layer.rows == g->channels;
    return false;
}

static bool find_norm_intake(const group *g, const ptq_node *node, intake *found)
{
    const ptq_traits *norm = ptq_traits_of(node);

    found->gain = norm->gain ? vector_at(g, node, norm->gain) : -1;
    found->offset = norm->offset ? vector_at(g, node, norm->offset) : -1;
    return found->gain >= 0 &&
           (found->offset >= 0 || !norm->offset || !ptq_node_input(node, norm->offset));
}

static bool find_intake(const group *g, const ptq_value *value, intake *found);

static bool passes_upstream(const group *g, const ptq_node *node, int slot, intake *found)
{
    const ptq_value *input = ptq_node_input(node, (size_t)slot);
    intake unused;

    found->upstream = slot;
    return input && ptq_only_reader(input) == node && find_intake(g, input, &unused);
}

static bool find_intake(const group *g, const ptq_value *value, intake *found)
{
    const ptq_node *node = value->producer;

    *found = (intake){-1, -1, -1, false};
    if (!node || value->is_output || ptq_node_output(node, 0) != value)
        return false;
    const int vector = PTQ_MAX(vector_at(g, node, 0), vector_at(g, node, 1));
    if (ptq_node_operation(node) == PTQ_ADDITION) {
        found->offset = vector;
        return vector >= 0 && passes_upstream(g, node, !vector, found);
    }
    if (ptq_node_operation(node) ==
        PTQ_MULTIPLICATION) { /* by a norm's gain, or of a gate's two sides */
        found->gain = vector;
        return vector >= 0 || passes_upstream(g, node, 1, found) ||
               passes_upstream(g, node, 0, found);
    }
    if (ptq_node_is(node, "Relu"))
        return passes_upstream(g, node, 0, found);
    found->is_layer = !g->settings->keeps_results && is_listed_layer(g, node);
    return found->is_layer || find_norm_intake(g, node, found);
}

/* Gives `node` a new output in place of `*value`, so that no check takes it for the old one. */
static ptq_status rename_output(ptq_node *node, ptq_value **value, ptq_error *err)
{
    ptq_value *old = node->outputs.items[0];

    PTQ_TRY(ptq_value_derive(node->graph, old->name, "_smooth", value, err));
    ptq_value_take_producer(*value, old);
    return ptq_value_replace_uses(node->graph, old, *value, err);
}

static ptq_status map_constant(const group *g, ptq_node *node, size_t slot, ptq_channel_map map,
                               ptq_error *err)
{
    const ptq_tensor *old = ptq_node_constant(node, slot);
    ptq_tensor mapped = {.type = PTQ_F32, .shape = {1, {(int64_t)g->channels}}};

    if (old && ptq_tensor_count(old) == g->channels)
        mapped.shape = old->shape;
    PTQ_TRY(ptq_tensor_alloc(&mapped, node->graph->arena, err));
    for (size_t i = 0; i < g->channels; i++) {
        const double value = old ? ptq_tensor_real(old, i % ptq_tensor_count(old)) : 0;

        ((float *)mapped.data)[i] =
            (float)((value - (map.shifts ? map.shifts[i] : 0)) * map.factors[i]);
    }
    return ptq_replace_constant(node, slot, &mapped, err);
}

/* Makes the nodes before `*value` give it mapped. */
static ptq_status fold_map(group *g, ptq_value **value, ptq_channel_map map, ptq_error *err)
{
    const ptq_channel_map unshifted = {map.factors, NULL};
    ptq_node *node = (*value)->producer;
    ptq_layer layer;
    intake place;

    find_intake(g, *value, &place);
    if (place.is_layer && ptq_layer_find(node, &layer)) {
        PTQ_TRY(ptq_scale_weights(g->settings->scaler, &layer, NULL, map.factors, err));
        place.offset = ptq_node_input(node, 2) ? 2 : -1;
    }
    if (place.gain >= 0)
        PTQ_TRY(map_constant(g, node, (size_t)place.gain, unshifted, err));
    if (place.offset >= 0)
        PTQ_TRY(map_constant(g, node, (size_t)place.offset, map, err));
    if (place.upstream >= 0)
        PTQ_TRY(fold_map(g, &(ptq_value *){node->inputs.items[place.upstream]}, unshifted, err));
    return rename_output(node, value, err);
}

static ptq_status insert_step(const group *g, const char *op, const char *suffix,
                              const float *operand, ptq_value **value, ptq_error *err)
{
    const ptq_layer *first = &g->layers.items[0].layer;
    ptq_value *input = *value;

    PTQ_TRY(ptq_value_derive(first->node->graph, g->input->name, suffix, value, err));
    return ptq_insert_by_channel(first, first->node, op, input, operand, g->channels, *value, err);
}

/* Adds weights · shifts to the bias. */
static ptq_status restore_shift(group *g, const ptq_smooth_layer *target, const float *shifts,
                                ptq_error *err)
{
    const ptq_layer *layer = &target->layer;
    const ptq_tensor *old = ptq_node_constant(target->bias.node, target->bias.slot);
    ptq_tensor bias = {.type = PTQ_F32, .shape = {1, {(int64_t)layer->rows}}};
    ptq_value *renamed;
    float *weights;

    if (old && ptq_tensor_count(old) == layer->rows)
        bias.shape = old->shape;
    PTQ_TRY(ptq_tensor_alloc(&bias, layer->node->graph->arena, err));
    PTQ_TRY(ptq_layer_read_rows(layer, &g->scratch, &weights, err));
    for (size_t row = 0; row < layer->rows; row++) {
        double sum = old ? ptq_tensor_real(old, row % ptq_tensor_count(old)) : 0;

        for (size_t i = 0; i < layer->columns; i++)
            sum += (double)weights[row * layer->columns + i] * shifts[i];
        ((float *)bias.data)[row] = (float)sum;
    }
    PTQ_TRY(ptq_replace_constant(target->bias.node, target->bias.slot, &bias, err));
    return target->bias.node == layer->node ? PTQ_OK : rename_output(layer->node, &renamed, err);
}

/* Makes the layer give from the mapped input what it gave from the plain one. */
static ptq_status undo_map(group *g, ptq_smooth_layer *target, ptq_channel_map map, ptq_error *err)
{
    float *reciprocals;

    if (map.shifts)
        PTQ_TRY(restore_shift(g, target, map.shifts, err));
    PTQ_NEW(reciprocals, &g->scratch, g->channels, err);
    for (size_t i = 0; i < g->channels; i++)
        reciprocals[i] = 1 / map.factors[i];
    return ptq_scale_weights(g->settings->scaler, &target->layer, reciprocals, NULL, err);
}

static bool has_no_other_reader(const group *g)
{
    size_t readers = 0;

    for (size_t i = 0; i < g->input->uses.count; i++)
        readers += !ptq_node_reads_shape(g->input->uses.items[i].node);
    return readers == g->layers.count;
}

static ptq_status keep_vector(group *g, const float *found, float **kept, ptq_error *err)
{
    if (found)
        PTQ_TRY_MEMORY(*kept = ptq_arena_copy(&g->scratch, found, g->channels * sizeof *found),
                       err);
    return PTQ_OK;
}

/* The edits for one group leave the inputs and weights of later ones alone, so all choose first. */
static ptq_status choose_map(const void *groups, size_t index, ptq_arena *scratch, ptq_error *err)
{
    group *g = &((const group_list *)groups)->items[index];
    ptq_smooth_problem problem = {g->settings, g->stats, g->layers.items,
                                  .layer_count = g->layers.count};
    ptq_channel_map map;
    intake place;

    if (!g->stats || g->stats->unbounded || g->stats->channel_axis != -1 ||
        g->stats->channel_count != g->channels)
        return PTQ_OK;
    problem.folds = g->folds = has_no_other_reader(g) && find_intake(g, g->input, &place);
    if (!problem.folds && g->settings->only_folds)
        return PTQ_OK;
    problem.may_shift = !problem.folds || place.offset >= 0;
    for (size_t i = 0; i < g->layers.count; i++)
        problem.may_shift &= g->layers.items[i].bias.node != NULL;
    PTQ_TRY(ptq_smooth_choose(&problem, scratch, &map, err));
    PTQ_TRY(ptq_smooth_refine(&problem, scratch, &map, err));
    PTQ_TRY(keep_vector(g, map.factors, &g->map.factors, err));
    return keep_vector(g, map.shifts, &g->map.shifts, err);
}

static ptq_status apply_map(group *g, ptq_statistics *statistics, ptq_error *err)
{
    const ptq_channel_map map = g->map;
    ptq_value *smoothed = g->input;

    if (!g->folds && map.shifts)
        PTQ_TRY(insert_step(g, "Sub", "_centred", map.shifts, &smoothed, err));
    PTQ_TRY(g->folds ? fold_map(g, &smoothed, map, err)
                     : insert_step(g, "Mul", "_smooth", map.factors, &smoothed, err));
    for (size_t i = 0; i < g->layers.count; i++) {
        PTQ_TRY(ptq_node_set_input(g->layers.items[i].layer.node, 0, smoothed, err));
        PTQ_TRY(undo_map(g, &g->layers.items[i], map, err));
    }
    return ptq_statistics_derive(statistics, smoothed, g->stats, map, err);
}

/* Takes the layers from `first` on that read its input, in the same graph. */
static ptq_status gather_group(group *g, size_t first, bool *taken, ptq_error *err)
{
    const ptq_smooth_layer *layers = g->settings->layers.items;
    const ptq_node *leader = layers[first].layer.node;

    g->input = leader->inputs.items[0];
    g->channels = layers[first].layer.columns;
    for (size_t i = first; i < g->settings->layers.count; i++) {
        const ptq_layer *layer = &layers[i].layer;

        if (!layers[i].smooths_input || layer->node->inputs.items[0] != g->input ||
            layer->node->graph != leader->graph || layer->columns != g->channels)
            continue;
        PTQ_PUSH(g->layers, &g->scratch, err, layers[i]);
        taken[i] = true;
    }
    return PTQ_OK;
}

static ptq_status smooth_groups(ptq_graph *graph, const ptq_smoothing *settings,
                                ptq_statistics *statistics, group_list *groups, bool *changed,
                                ptq_error *err)
{
    bool *taken;

    PTQ_NEW(taken, graph->arena, settings->layers.count, err);
    for (size_t i = 0; i < settings->layers.count; i++) {
        if (taken[i] || !settings->layers.items[i].smooths_input)
            continue;
        PTQ_PUSH(*groups, graph->arena, err, (group){.settings = settings});

        group *g = &groups->items[groups->count - 1];
        PTQ_TRY(gather_group(g, i, taken, err));
        g->stats = ptq_statistics_of(statistics, g->input);
    }
    PTQ_TRY(
        ptq_run_tasks(settings->scaler.pool, groups->count, (ptq_tasks){choose_map, groups}, err));
    for (size_t i = 0; i < groups->count; i++) {
        if (!groups->items[i].map.factors)
            continue;
        PTQ_TRY(apply_map(&groups->items[i], statistics, err));
        ptq_arena_free(&groups->items[i].scratch);
        *changed = true;
    }
    return ptq_graph_prune(graph, err);
}

ptq_status ptq_smooth(ptq_graph *graph, const ptq_smoothing *settings, ptq_statistics *statistics,
                      bool *changed, ptq_error *err)
{
    group_list groups = {0};

    *changed = false;

    const ptq_status status = smooth_groups(graph, settings, statistics, &groups, changed, err);
    for (size_t i = 0; i < groups.count; i++)
        ptq_arena_free(&groups.items[i].scratch);
    return status;
}
