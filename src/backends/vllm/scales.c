#include "backends/vllm/scales.h"

#include "formats/safetensors/kv_cache.h"
#include "plan/layer_problem.h"
#include "plan/ranges/ranges.h"
#include "tensor/minifloat.h"

/* A float loses nothing to unused range. This leaves room for a cache's larger keys at later
 * positions, and for weights that the solver moves. */
static const float headroom = 2;

/* Of layers that share their scales. */
typedef struct extent {
    float largest_weight;
    ptq_interval inputs;
} extent;

static ptq_status see_band(const ptq_plan *plan, const ptq_layer *layer, ptq_band band,
                           ptq_arena *scratch, float *largest, ptq_error *err)
{
    ptq_problem problem;

    PTQ_TRY(ptq_layer_problem(plan, layer, 1, scratch, &problem, err));
    PTQ_TRY(ptq_layer_read_band(layer, band, scratch, &problem, err));
    for (size_t i = 0; i < band.rows * layer->columns; i++)
        *largest = PTQ_MAX(*largest, fabsf(problem.weights[i]));
    return PTQ_OK;
}

/* Raises `largest` to the largest weight, with any folded scales. */
static ptq_status see_weights(const ptq_plan *plan, const ptq_layer *layer, float *largest,
                              ptq_error *err)
{
    enum { BAND_ROWS = 256 };

    for (size_t first = 0; first < layer->rows; first += BAND_ROWS) {
        const ptq_band band = {first, PTQ_MIN((size_t)BAND_ROWS, layer->rows - first)};
        ptq_arena scratch = {0};
        const ptq_status status = see_band(plan, layer, band, &scratch, largest, err);

        ptq_arena_free(&scratch);
        PTQ_TRY(status);
    }
    return PTQ_OK;
}

/* An expert that no sample reached has none. */
static ptq_interval range_of(const ptq_plan *plan, ptq_value *value,
                             const ptq_input_rounding *input)
{
    const ptq_tensor_stats *stats = ptq_statistics_of(plan->statistics, value);

    if (!stats)
        return (ptq_interval){0};
    /* The few largest values of a language model matter most, so they are clipped only on demand.
     */
    if (input->type != PTQ_I8 || plan->options->calibration.method == PTQ_RANGE_AUTO)
        return ptq_range_minmax(&stats->histogram);
    return ptq_choose_range(plan, &(ptq_values){&value, .count = 1},
                            (ptq_levels){UINT8_MAX, !input->asymmetric});
}

/* Runtimes load scales in the model's float type, and a power of two is exact in each. */
static float power_from(double least)
{
    return ldexpf(1, ilogb(fmin(fmax(least, 0x1p-24), 0x1p60)) + 1);
}

static void choose_input_scale(ptq_interval range, ptq_dtype model_type, ptq_input_rounding *input)
{
    const double largest = fmax(range.high, -range.low);

    if (input->type == PTQ_F4E2M1) {
        input->scale = power_from(largest / (PTQ_E2M1_LARGEST * PTQ_E4M3_LARGEST));
    } else if (input->type == PTQ_F8E4M3) {
        input->scale = power_from(largest / PTQ_E4M3_LARGEST);
    } else {
        const double step = ptq_interval_step(range, (ptq_levels){UINT8_MAX, !input->asymmetric});

        input->scale = ptq_grid_storable(&(ptq_grid){.scale_type = model_type}, (float)step, 0);
        if (input->asymmetric)
            input->zero = (int)fmin(rint(-range.low / input->scale), UINT8_MAX) + INT8_MIN;
    }
}

static void choose_matrix_scale(const ptq_qmatrix *matrix, float largest, ptq_node_plan *chosen)
{
    const float top = ptq_grid_level(&matrix->grid, matrix->grid.max);

    chosen->matrix_scale = power_from(
        matrix->one_scale ? largest / top : headroom * largest / (top * PTQ_E4M3_LARGEST));
}

static bool has_matrix_scale(const ptq_qmatrix *matrix)
{
    return matrix->one_scale || matrix->grid.scale_type == PTQ_F8E4M3;
}

/* Experts are all fused, but their last layers have another input than the first two. */
static size_t place_of_extent(const ptq_plan *plan, ptq_node *node)
{
    return 2 * plan->target->fused_layers(node).nodes[0]->outputs.items[0]->id +
           (((const ptq_module *)node->source)->role == PTQ_DOWN);
}

static void choose_cache_scales(const ptq_plan *plan, const ptq_node *attention)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, attention);

    for (size_t i = 0; chosen->needs_ranges && i < PTQ_COUNT(chosen->cache_scales); i++) {
        ptq_input_rounding rounding = {.type = PTQ_F8E4M3};

        choose_input_scale(range_of(plan, attention->inputs.items[1 + i], &rounding), PTQ_F32,
                           &rounding);
        chosen->cache_scales[i] = headroom * rounding.scale;
    }
}

ptq_status ptq_vllm_choose_scales(ptq_plan *plan, ptq_error *err)
{
    extent *extents;
    ptq_layer layer;

    if (ptq_plan_needs_ranges(plan) && (!plan->statistics || plan->statistics->importance))
        return ptq_plan_refuse(plan, &(ptq_node_plan){0}, err,
                               "needs samples for fixed scales; set activations.type to dynamic");
    PTQ_NEW(extents, &plan->arena, 2 * plan->graph->values.count, err);
    PTQ_EACH_NODE (node, plan->graph) {
        if (ptq_attention_before(node))
            choose_cache_scales(plan, ptq_attention_before(node));
        if (!ptq_plan_find_matrix(plan, node, &layer))
            continue;
        const ptq_qmatrix matrix = ptq_layer_storage(plan, &layer);
        extent *e = &extents[place_of_extent(plan, node)];

        if (has_matrix_scale(&matrix))
            PTQ_TRY(see_weights(plan, &layer, &e->largest_weight, err));
        if (ptq_plan_of(plan, node)->needs_ranges)
            e->inputs =
                ptq_interval_hull(e->inputs, range_of(plan, node->inputs.items[0], &matrix.input));
    }
    PTQ_EACH_NODE (node, plan->graph) {
        if (!ptq_plan_find_matrix(plan, node, &layer))
            continue;
        const ptq_qmatrix matrix = ptq_layer_storage(plan, &layer);
        const extent *e = &extents[place_of_extent(plan, node)];
        ptq_node_plan *chosen = ptq_plan_of(plan, node);

        if (has_matrix_scale(&matrix))
            choose_matrix_scale(&matrix, e->largest_weight, chosen);
        if (chosen->needs_ranges)
            choose_input_scale(e->inputs, layer.weights->constant->type, &chosen->input);
    }
    return PTQ_OK;
}
