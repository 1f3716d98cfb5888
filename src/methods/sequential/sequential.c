#include "methods/sequential/sequential.h"

#include "config/tuning.h"
#include "formats/decoder/decoder.h"
#include "methods/experts/experts.h"
#include "methods/layer_rounding.h"
#include "ops/qmatrix_gemm.h"
#include "ops/table.h"
#include "ops/transformer/experts.h"
#include "plan/layer_problem.h"
#include "rewrite/layer_edit.h"
#include "storage/codes.h"

/* Its Hessian and factor then take 2 GiB, and there are too few rows to learn more from. A matrix
 * that is itself so large may have twice the columns. */
enum { MOST_COLUMNS = 16384, LARGE_MATRIX = 1 << 26 };

typedef struct sequence {
    ptq_plan *plan;
    ptq_fitting fitting;
    ptq_layer_pass pass;
    ptq_layer_inputs inputs; /* of the layers being fitted */
    ptq_loss_weights loss_weights;
    ptq_rounder rounder;
    double *shares;               /* of the samples, for each layer; NULL where all take all */
    ptq_arena fake_quant_weights; /* of the layers that a sample has yet to run */
    /* The errors of 8-bit inputs are then small, and the fake-quantized copy runs faster on such.
     */
    bool is_coarse;
} sequence;

static bool can_be_fitted(const ptq_plan *plan, const ptq_layer *layer)
{
    const ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);

    return (chosen->mode == PTQ_TABLE || (layer->weights->uses.count == 1 && !chosen->tied)) &&
           layer->columns <= MOST_COLUMNS * (layer->rows * layer->columns < LARGE_MATRIX ? 1 : 2);
}

static bool has_bias(const ptq_plan *plan, const ptq_layer *layer)
{
    return ptq_layer_bias_place(plan, layer).node;
}

static bool see_the_same_rows(const ptq_plan *plan, const ptq_layer *a, const ptq_layer *b)
{
    const ptq_node_plan *first = ptq_plan_of(plan, a->node), *second = ptq_plan_of(plan, b->node);

    return !a->convolves && !b->convolves && a->node->inputs.items[0] == b->node->inputs.items[0] &&
           a->columns == b->columns && first->mode == second->mode &&
           (first->mode != PTQ_STATIC || first->inputs[0] == second->inputs[0]) &&
           has_bias(plan, a) == has_bias(plan, b);
}

/* Adds the later layers that see the same rows as the first, as attention's projections do. */
static size_t claim_siblings(const sequence *s, size_t index, ptq_layer *layers)
{
    const ptq_value *input = s->pass.layers.items[index].planned->inputs.items[0];
    /* No layer reads it from there on. */
    const size_t end = PTQ_MIN(s->pass.last_segment[input->id], s->pass.layers.count);
    size_t count = 1;

    for (size_t later = index + 1; later < end && count < PTQ_MOST_ROUNDED_TOGETHER; later++) {
        ptq_layer *layer = &layers[count];

        if (s->pass.layers.items[later].finished ||
            !ptq_layer_find(s->pass.layers.items[later].planned, layer) ||
            !see_the_same_rows(s->plan, layers, layer) || !can_be_fitted(s->plan, layer) ||
            !ptq_layers_can_share_hessian(s->plan, layers, layer))
            continue;
        s->pass.layers.items[later].finished = true;
        count++;
    }
    return count;
}

static float tied_damping(size_t blocks)
{
    return ptq_tied_damping * PTQ_MAX(ptq_shallow_blocks / (float)blocks, 1);
}

float ptq_own_error_share(const ptq_plan *plan, const ptq_node *node)
{
    enum { FEWEST_BLOCKS = 2 };

    if (!ptq_plan_of(plan, node)->tied)
        return 0;
    /* An ONNX model does not say how many blocks it has, so its table gets the most damping. */
    if (!ptq_formats[plan->target->format].is_decoder)
        return tied_damping(FEWEST_BLOCKS);

    const ptq_decoder *decoder = plan->graph->source;
    return tied_damping(PTQ_MAX(decoder->blocks, FEWEST_BLOCKS));
}

/* Of the layer with the most; with `widest`, no fewer than any amount of memory would give. */
static size_t output_hessian_values(const sequence *s, const ptq_readers *layers, bool widest)
{
    size_t most = 0;

    for (size_t i = 0; s->loss_weights.outputs && i < layers->count; i++) {
        const ptq_layer *layer = &layers->items[i];
        const size_t block = widest
                                 ? PTQ_MIN(layer->rows, (size_t)PTQ_LARGEST_OUTPUT_BLOCK)
                                 : s->loss_weights.outputs[layer->node->outputs.items[0]->id].block;

        most = PTQ_MAX(most, layer->group_outputs * block);
    }
    return most;
}

/* It goes by all the layers, so a resumed job chooses and warns as a whole one does. */
static ptq_status choose_form(const sequence *s, const ptq_readers *layers, ptq_arena *scratch,
                              ptq_gptq_sizes *sizes, ptq_gptq_form *form, ptq_error *err)
{
    const ptq_options *options = s->plan->options;
    ptq_savings *savings = &s->plan->savings;

    PTQ_TRY(ptq_layer_sizes(&s->pass, layers, s->fitting, scratch, sizes, err));
    sizes->output_hessian_values = output_hessian_values(s, layers, false);
    *form = ptq_gptq_form_within(sizes, ptq_plan_memory(s->plan).layer);

    ptq_gptq_sizes usual = *sizes;
    bool saves = savings->has_smaller_output_hessians;

    usual.output_hessian_values = output_hessian_values(s, layers, saves);
    for (size_t i = 0; i < layers->count; i++)
        saves |=
            ptq_gptq_note_savings(sizes, *form, ptq_node_label(layers->items[i].node), savings);
    if (saves)
        ptq_savings_need(
            savings,
            ptq_mib_for_layer(options, ptq_gptq_bytes(&usual, ptq_gptq_usual_form(&usual))));
    return PTQ_OK;
}

static ptq_status solve(sequence *s, size_t index, const ptq_layer *first, ptq_arena *scratch,
                        ptq_error *err)
{
    ptq_layer layers[PTQ_MOST_ROUNDED_TOGETHER] = {*first};
    ptq_readers missing[PTQ_MOST_ROUNDED_TOGETHER];
    const size_t siblings = claim_siblings(s, index, layers);
    ptq_gptq_sizes sizes;
    ptq_gptq_form form;
    size_t count = 0;

    PTQ_TRY(choose_form(s, &(ptq_readers){.items = layers, .count = siblings}, scratch, &sizes,
                        &form, err));
    if (sizes.rows && !form.rows)
        return PTQ_OK;
    for (size_t i = 0; i < siblings; i++) {
        bool found;

        missing[count] = (ptq_readers){.items = &layers[i], .count = 1};
        PTQ_TRY(ptq_weights_resume(&s->rounder, &missing[count], &found, err));
        count += !found;
    }
    if (!count)
        return PTQ_OK;
    PTQ_TRY(ptq_gather_in_form(&s->pass, index, first, s->fitting, form, scratch, &s->inputs, err));
    s->inputs.own_error_share = ptq_own_error_share(s->plan, first->node);
    if (s->inputs.own_error_share > 0) /* a refit would change the embedding too */
        s->inputs.drift = NULL;
    s->inputs.is_fine = s->fitting.decoder && !s->is_coarse;
    s->inputs.has_bias = has_bias(s->plan, first);
    s->inputs.many_outputs = sizes.many_outputs;
    for (size_t i = 0; i < siblings; i++)
        ptq_plan_of(s->plan, layers[i].node)->underdetermined =
            s->inputs.fitted < first->columns / s->inputs.parts;
    if (s->inputs.fitted < 2 || !s->inputs.held)
        return PTQ_OK;
    return ptq_weights_round(&s->rounder, missing, count, err);
}

static ptq_status set_fake_quant_constant(ptq_node *node, size_t slot, ptq_tensor values,
                                          ptq_dtype type, ptq_arena *arena, ptq_error *err)
{
    PTQ_TRY(ptq_tensor_load(&values, type, arena, &values, err));
    return ptq_replace_constant(node, slot, &values, err);
}

/* In the order of the float weights. */
static ptq_status dequantize(const ptq_qmatrix *matrix, ptq_arena *arena, ptq_tensor *reals,
                             ptq_error *err)
{
    const ptq_weight_order *order = &matrix->order;
    const ptq_strides by_rows = ptq_tensor_strides(&(ptq_tensor){.shape = order->parts});
    float *rows;

    *reals = (ptq_tensor){.type = PTQ_F32, .shape = order->shape};
    PTQ_TRY(ptq_tensor_alloc(reals, arena, err));
    if (ptq_qmatrix_is_uniform(matrix)) {
        ptq_dequantize_tensor(&matrix->codes, &matrix->type, reals);
        return PTQ_OK;
    }
    PTQ_NEW(rows, arena, matrix->rows * matrix->columns, err);
    PTQ_TRY(ptq_qmatrix_decode(matrix, (ptq_band){0, matrix->rows}, arena, rows, err));
    ptq_copy_strided(reals->data, &order->strides, rows, &by_rows, &order->parts, sizeof *rows);
    return PTQ_OK;
}

static ptq_status set_fake_quant_weights(sequence *s, ptq_node *node, const ptq_qmatrix *matrix,
                                         ptq_error *err)
{
    ptq_arena *arena = &s->fake_quant_weights;
    ptq_tensor reals;

    if (ptq_formats[s->plan->target->format].is_decoder) {
        const ptq_input_blocks blocks = s->is_coarse ? PTQ_SHORT_BLOCKS : PTQ_FLOAT_INPUT;

        PTQ_TRY(ptq_gemm_take_band(node, matrix, (ptq_band){0, matrix->rows}, blocks, arena, err));
        ptq_qmatrix_release(matrix);
        return PTQ_OK;
    }
    PTQ_TRY(dequantize(matrix, arena, &reals, err));
    ptq_qmatrix_release(matrix);
    return set_fake_quant_constant(node, 1, reals, matrix->order.type, arena, err);
}

static ptq_status update_fake_quant(sequence *s, size_t index, const ptq_layer *layer,
                                    ptq_error *err)
{
    const ptq_node_plan *chosen = ptq_plan_of(s->plan, layer->node);
    const ptq_use place = ptq_layer_bias_place(s->plan, layer);
    ptq_node *node = s->pass.layers.items[index].nodes[PTQ_FAKE_QUANT_COPY];

    PTQ_TRY(set_fake_quant_weights(s, node, chosen->weights, err));
    if (!chosen->bias)
        return PTQ_OK;

    const ptq_tensor bias = {
        .type = PTQ_F32, .shape = {1, {(int64_t)layer->rows}}, .data = (void *)chosen->bias};
    return set_fake_quant_constant(
        place.node == layer->node ? node : ptq_sole_consumer(node->outputs.items[0]), place.slot,
        bias, layer->weights->constant->type, &s->pass.arena, err);
}

/* Then the other's output need not be kept for all the samples. */
static bool runs_with_the_one_before(const sequence *s, size_t index, const ptq_layer *layer)
{
    ptq_layer before;

    return s->pass.layers.items[index].finished && index &&
           ptq_layer_find(s->pass.layers.items[index - 1].planned, &before) &&
           see_the_same_rows(s->plan, &before, layer);
}

static ptq_status round_to_nearest(const sequence *s, ptq_layer *layer, ptq_error *err)
{
    const ptq_readers alone = {.items = layer, .count = 1};
    ptq_rounder nearest = s->rounder;
    bool found = ptq_plan_of(s->plan, layer->node)->weights;

    nearest.method = ptq_round_nearest;
    nearest.inputs = NULL;
    if (!found)
        PTQ_TRY(ptq_weights_resume(&nearest, &alone, &found, err));
    return found ? PTQ_OK : ptq_weights_round(&nearest, &alone, 1, err);
}

static ptq_status fit_layer(sequence *s, size_t index, ptq_error *err)
{
    ptq_arena scratch = {0};
    ptq_layer layer;

    ptq_layer_find(s->pass.layers.items[index].planned, &layer);
    if (!runs_with_the_one_before(s, index, &layer)) {
        PTQ_TRY(ptq_layer_pass_to(&s->pass, index, err));
        if (s->shares)
            PTQ_TRY(ptq_layer_pass_admit(&s->pass, s->shares[index], err));
        if (!s->shares || s->shares[index] == s->shares[s->pass.layers.count - 1])
            ptq_arena_free(&s->fake_quant_weights);
    }
    if (ptq_node_is_router(layer.node))
        return ptq_fit_experts(&s->pass, index, s->fitting, s->rounder, &s->plan->savings, err);

    const ptq_status status =
        !s->pass.layers.items[index].finished && can_be_fitted(s->plan, &layer)
            ? solve(s, index, &layer, &scratch, err)
            : PTQ_OK;
    ptq_arena_free(&scratch);
    if (status != PTQ_OK || s->pass.copies == 1 || index + 1 == s->pass.layers.count)
        return status;

    PTQ_TRY(round_to_nearest(s, &layer, err));
    return update_fake_quant(s, index, &layer, err);
}

static ptq_status fit_named_layer(void *context, size_t index, size_t worker, ptq_error *err)
{
    sequence *s = context;
    const ptq_status status = fit_layer(s, index, err);

    (void)worker;
    if (status == PTQ_ERR_MEMORY)
        ptq_error_locate(err, "layer '%s'", ptq_node_label(s->pass.layers.items[index].planned));
    return status;
}

/* Floats of 4 bits are not counted, since they gain over half a dB from the longer fit. */
static bool has_coarse_codes(const ptq_storage *storage)
{
    return storage->bits <= 4 && !ptq_storage_is_fp4(storage);
}

bool ptq_plan_is_coarse(const ptq_plan *plan)
{
    double coarse = 0, all = 0;
    ptq_layer layer;

    PTQ_EACH_NODE (node, plan->graph)
        if (ptq_plan_find_matrix(plan, node, &layer) &&
            ptq_plan_of(plan, node)->mode != PTQ_TABLE) {
            all += (double)(layer.rows * layer.columns);
            coarse += has_coarse_codes(ptq_layer_storage(plan, &layer).storage)
                          ? (double)(layer.rows * layer.columns)
                          : 0;
        }
    return coarse > ptq_least_coarse_share * all;
}

static bool is_table(const ptq_plan *plan, const ptq_node *node)
{
    return ptq_plan_of(plan, node)->mode == PTQ_TABLE;
}

/* An embedding has no inputs to be fitted to, but the layers can make up for some of its error.
 * One that is tied to the head waits for the head's codes. */
static ptq_status round_embedding(sequence *s, ptq_error *err)
{
    const ptq_node *tied = ptq_plan_of(s->plan, ptq_last_layer(s->plan->graph))->tied;
    ptq_node *copy = s->pass.graphs[PTQ_FAKE_QUANT_COPY]->first;
    ptq_layer table;

    PTQ_EACH_NODE (node, s->plan->graph) {
        if (node == tied || !is_table(s->plan, node) || !ptq_table_find(node, &table))
            continue;
        PTQ_TRY(round_to_nearest(s, &table, err));
        while (copy->outputs.items[0]->id != node->outputs.items[0]->id)
            copy = copy->next;
        PTQ_TRY(ptq_qmatrix_apply(copy, ptq_plan_of(s->plan, node)->weights, err));
    }
    return PTQ_OK;
}

static ptq_status measure_loss_weights(sequence *s, const ptq_split *split,
                                       const ptq_engine *engine, ptq_error *err)
{
    ptq_savings *savings = &s->plan->savings;

    PTQ_TRY(ptq_loss_weights_measure(&s->loss_weights, s->plan, split, engine, err));
    savings->has_smaller_output_hessians =
        s->loss_weights.usual_bytes > ptq_plan_memory(s->plan).output_hessians;
    if (savings->has_smaller_output_hessians)
        ptq_savings_need(savings, ptq_mib_for_output_hessians(s->loss_weights.usual_bytes));
    return PTQ_OK;
}

static ptq_status fit_all(sequence *s, const ptq_split *split, const ptq_engine *engine,
                          ptq_error *err)
{
    const ptq_node *last = ptq_last_layer(s->plan->graph); /* of a decoder, the head */

    s->plan->savings = (ptq_savings){0};
    if (s->fitting.weighs_by_loss)
        PTQ_TRY(measure_loss_weights(s, split, engine, err));
    s->pass.token_weights = s->loss_weights.tokens;
    s->rounder.output_hessians = s->loss_weights.outputs;
    s->pass.takes_head = s->fitting.decoder && is_table(s->plan, last);
    s->pass.is_light = s->fitting.breadth == PTQ_SEARCH_LIGHT;
    PTQ_TRY(ptq_layer_pass_start(&s->pass, s->plan, split, engine, err));
    if (s->pass.is_light)
        PTQ_TRY(ptq_sample_shares(&s->pass, s->fitting, &s->pass.arena, &s->shares, err));
    s->is_coarse = ptq_plan_is_coarse(s->plan);
    if (s->fitting.decoder)
        PTQ_TRY(round_embedding(s, err));
    PTQ_TRY(ptq_progress_run(&engine->progress, "fitting layers", NULL, s->pass.layers.count,
                             fit_named_layer, s, err));
    if (s->pass.takes_head && ptq_plan_of(s->plan, last)->tied)
        ptq_plan_of(s->plan, ptq_plan_of(s->plan, last)->tied)->weights =
            ptq_plan_of(s->plan, last)->weights;
    return PTQ_OK;
}

ptq_status ptq_plan_sequentially(ptq_plan *plan, const ptq_split *split, ptq_fitting fitting,
                                 const ptq_engine *engine, ptq_error *err)
{
    sequence s = {
        .plan = plan, .fitting = fitting, .pass = {.copies = fitting.refits ? PTQ_COPIES : 1}};

    s.rounder = (ptq_rounder){plan,
                              &plan->arena,
                              fitting.weight_cache,
                              engine->pool,
                              .method = fitting.method,
                              &s.inputs,
                              fitting.breadth,
                              &engine->kernels,
                              .team = &engine->team};

    const ptq_status status = fit_all(&s, split, engine, err);
    ptq_arena_free(&s.fake_quant_weights);
    ptq_arena_free(&s.loss_weights.arena);
    ptq_layer_pass_free(&s.pass);
    return status;
}
