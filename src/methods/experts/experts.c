#include "methods/experts/experts.h"

#include "config/tuning.h"
#include "exec/runner.h"
#include "exec/tasks.h"
#include "graph/qmatrix_node.h"
#include "methods/experts/tokens.h"
#include "methods/sequential/residual_target.h"
#include "ops/transformer/experts.h"
#include "plan/layer_problem.h"

#include <cblas.h>
#include <string.h>

enum { GATE, UP, DOWN, MATRICES };
enum { CHUNK_ROWS = 512 };

typedef struct mixture {
    ptq_layer_pass *pass;
    size_t index;
    ptq_fitting fitting;
    ptq_rounder rounder;
    ptq_savings *savings;
    ptq_layer router;
    ptq_arena arena;
    ptq_layer_inputs inputs; /* of all tokens, once an expert needs them */
    ptq_routing routing;
} mixture;

typedef struct expert {
    size_t number;
    ptq_layer layers[MATRICES];
    ptq_expert_tokens tokens;
    ptq_arena arena;
} expert;

/* A part of the graph, from one matrix with a row for each token to another. */
typedef struct part {
    const ptq_value *input, *output;
    size_t count, input_width, output_width;
    const float *inputs;
    float *outputs;
    ptq_program *program;
} part;

static ptq_status run_chunk(const void *context, size_t chunk, ptq_arena *scratch, ptq_error *err)
{
    const part *p = context;
    const size_t first = chunk * CHUNK_ROWS, count = PTQ_MIN(p->count - first, (size_t)CHUNK_ROWS);
    ptq_tensor input = {PTQ_F32,
                        {3, {1, (int64_t)count, (int64_t)p->input_width}},
                        .data = (float *)p->inputs + first * p->input_width};
    ptq_runner *runner;

    PTQ_TRY(ptq_tensor_load(&input, PTQ_F32, scratch, &input, err));
    PTQ_TRY(ptq_runner_create(p->program, &runner, err));

    const ptq_status status = ptq_runner_run(runner, &input, NULL, err);
    for (size_t i = 0; status == PTQ_OK && i < count * p->output_width; i++)
        p->outputs[first * p->output_width + i] =
            ptq_finite_or_zero(((const float *)ptq_runner_outputs(runner)->data)[i]);
    ptq_runner_free(runner);
    return status;
}

static ptq_status run_part(const ptq_layer_pass *pass, ptq_model_copy copy, part p,
                           ptq_arena *arena, float **outputs, ptq_error *err)
{
    const ptq_graph *graph = pass->graphs[copy];
    const ptq_range range = {&graph->values.items[p.input->id], &graph->values.items[p.output->id],
                             .input_count = 1, .output_count = 1};

    PTQ_NEW(p.outputs, arena, p.count * p.output_width, err);
    *outputs = p.outputs;
    PTQ_TRY(ptq_program_create(graph, &range, pass->plan->target, pass->engine, &p.program, err));

    const ptq_status status = ptq_run_tasks(pass->engine->pool, ptq_divide_up(p.count, CHUNK_ROWS),
                                            (ptq_tasks){run_chunk, &p}, err);
    ptq_program_free(p.program);
    return status;
}

static ptq_value *input_of(const ptq_layer *layer)
{
    return layer->node->inputs.items[0];
}

/* Where the experts read the router's input times a gain. */
static ptq_status pass_to_experts(mixture *m, ptq_error *err)
{
    const ptq_node *dispatch = m->router.node->next->next;
    part p = {input_of(&m->router), dispatch->inputs.items[0], m->inputs.fitted + m->inputs.held,
              m->router.columns,    m->router.columns,         .inputs = m->inputs.inputs};
    float *drift;

    if (p.output == p.input)
        return PTQ_OK;
    PTQ_TRY(run_part(m->pass, PTQ_FLOAT_COPY, p, &m->arena, &m->inputs.inputs, err));
    p.inputs = m->inputs.drift;
    PTQ_TRY(run_part(m->pass, PTQ_FLOAT_COPY, p, &m->arena, &drift, err));
    m->inputs.drift = drift;
    return PTQ_OK;
}

static ptq_status note_fewer_tokens(mixture *m, ptq_fitting fitting, ptq_error *err)
{
    ptq_gptq_sizes usual;

    PTQ_TRY(ptq_layer_sizes(m->pass, &(ptq_readers){.items = &m->router}, fitting, &m->arena,
                            &usual, err));
    if (m->inputs.fitted + m->inputs.held == usual.rows)
        return PTQ_OK;

    const size_t bytes = usual.rows * PTQ_COPIES * usual.columns * sizeof(float);
    ptq_savings_add(m->savings, PTQ_SAVED_BY_FEWER_ROWS, ptq_node_label(m->router.node));
    ptq_savings_need(m->savings,
                     ptq_mib_for_layer(m->pass->plan->options, PTQ_SHARE_OF_COPIED_ROWS * bytes));
    return PTQ_OK;
}

/* As the quantized model routes them. */
static ptq_status gather_tokens(mixture *m, ptq_error *err)
{
    const ptq_value *scores = m->router.node->outputs.items[0];
    ptq_routing *r = &m->routing;
    ptq_fitting wide = m->fitting;

    wide.breadth = PTQ_SEARCH_THOROUGH; /* since each expert is given only some of the rows */
    PTQ_TRY(
        ptq_gather_layer_inputs(m->pass, m->index, &m->router, wide, &m->arena, &m->inputs, err));
    PTQ_TRY(note_fewer_tokens(m, wide, err));
    *r = (ptq_routing){m->router.rows, m->inputs.fitted, .held = m->inputs.held};

    const size_t count = r->fitted + r->held;
    PTQ_TRY(run_part(m->pass, PTQ_FLOAT_COPY,
                     (part){input_of(&m->router), scores, count, m->router.columns, r->experts,
                            .inputs = m->inputs.inputs},
                     &m->arena, &r->scores, err));
    PTQ_TRY(pass_to_experts(m, err));
    return run_part(m->pass, PTQ_FLOAT_COPY,
                    (part){scores, ptq_sole_consumer(scores)->outputs.items[0], count, r->experts,
                           r->experts, .inputs = r->scores},
                    &m->arena, &r->shares, err);
}

static ptq_status pick_rows(const expert *e, const float *all, ptq_arena *arena, float **rows,
                            ptq_error *err)
{
    const size_t count = e->tokens.fitted + e->tokens.held, width = e->layers[GATE].columns;

    PTQ_NEW(*rows, arena, count * width, err);
    for (size_t i = 0; i < count; i++)
        memcpy(*rows + i * width, all + e->tokens.indices[i] * width, width * sizeof *all);
    return PTQ_OK;
}

/* Replaces the expert's inputs and their drift by those of its last layer. */
static ptq_status pass_to_down(const mixture *m, const expert *e, ptq_arena *arena, float **seen,
                               float **drift, ptq_error *err)
{
    part p = {input_of(&e->layers[GATE]),        input_of(&e->layers[DOWN]),
              e->tokens.fitted + e->tokens.held, e->layers[GATE].columns,
              e->layers[DOWN].columns,           .inputs = *drift};

    for (size_t i = 0; i < p.count * p.input_width; i++)
        (*drift)[i] += (*seen)[i];
    PTQ_TRY(run_part(m->pass, PTQ_FLOAT_COPY, p, arena, drift, err));
    p.inputs = *seen;
    PTQ_TRY(run_part(m->pass, PTQ_FAKE_QUANT_COPY, p, arena, seen, err));
    for (size_t i = 0; i < p.count * p.output_width; i++)
        (*drift)[i] -= (*seen)[i];
    return PTQ_OK;
}

static void weigh_rows(const ptq_expert_tokens *tokens, size_t width, float *seen, float *drift)
{
    for (size_t i = 0; i < tokens->fitted + tokens->held; i++) {
        cblas_sscal((int)width, tokens->weights[i], seen + i * width, 1);
        cblas_sscal((int)width, tokens->weights[i], drift + i * width, 1);
    }
}

/* A fit could then only move its weights off their grid. */
static bool is_stored_exactly(const ptq_plan *plan, const ptq_layer *layer)
{
    return strcmp(ptq_attr_text(layer->node, PTQ_DECODED_FROM, ""),
                  ptq_layer_storage(plan, layer).storage->name) == 0;
}

static ptq_status round_to_nearest(ptq_rounder rounder, const ptq_readers *layers, size_t count,
                                   ptq_error *err)
{
    rounder.method = ptq_round_nearest;
    rounder.inputs = NULL;
    for (size_t i = 0; i < count; i++)
        PTQ_TRY(ptq_weights_round(&rounder, &layers[i], 1, err));
    return PTQ_OK;
}

/* The tokens of all the experts may have half of a layer's memory. */
static ptq_gptq_form choose_form(const mixture *m, const expert *e, const ptq_readers *layers,
                                 size_t count)
{
    const ptq_options *options = m->pass->plan->options;
    const bool is_down = layers->items == &e->layers[DOWN];
    const ptq_gptq_sizes sizes = {
        e->tokens.fitted + e->tokens.held,
        .parts = 1,
        .groups = 1,
        layers->items->columns,
        .taps = 1,
        .outputs = is_down ? e->layers[DOWN].rows : e->layers[GATE].rows + e->layers[UP].rows,
        .other_values = is_down ? PTQ_COPIES * e->layers[GATE].columns : 0,
        .breadth = m->fitting.breadth,
        .refits = true,
        .many_outputs = true,
        .rounds_columns = true};
    const ptq_gptq_form form =
        ptq_gptq_form_within(&sizes, ptq_plan_memory(m->pass->plan).layer / 2);
    const size_t usual_bytes = ptq_gptq_bytes(&sizes, ptq_gptq_usual_form(&sizes));

    for (size_t i = 0; i < count; i++)
        if (ptq_gptq_note_savings(&sizes, form, ptq_node_label(layers[i].items->node), m->savings))
            ptq_savings_need(m->savings, ptq_mib_for_layer(options, 2 * usual_bytes));
    return form;
}

/* `count` of the expert's layers that have one input. */
static ptq_status solve(mixture *m, expert *e, const ptq_readers *layers, size_t count,
                        ptq_arena *scratch, ptq_error *err)
{
    const size_t width = layers->items->columns;
    ptq_rounder rounder = m->rounder;
    float *seen, *drift;

    if (is_stored_exactly(rounder.plan, layers->items))
        return round_to_nearest(rounder, layers, count, err);
    if (!m->inputs.inputs)
        PTQ_TRY(gather_tokens(m, err));
    if (m->routing.fitted < 2 || !m->routing.held)
        return round_to_nearest(rounder, layers, count, err);
    if (!e->tokens.indices)
        PTQ_TRY(ptq_expert_tokens_choose(&m->routing, e->number,
                                         PTQ_MAX(e->layers[GATE].columns, e->layers[DOWN].columns),
                                         &e->arena, &e->tokens, err));

    const ptq_gptq_form form = choose_form(m, e, layers, count);
    expert thinned = *e;
    if (!form.rows)
        return round_to_nearest(rounder, layers, count, err);
    PTQ_TRY(ptq_expert_tokens_thin(&thinned.tokens, form.rows, scratch, err));
    PTQ_TRY(pick_rows(&thinned, m->inputs.inputs, scratch, &seen, err));
    PTQ_TRY(pick_rows(&thinned, m->inputs.drift, scratch, &drift, err));
    if (layers->items == &e->layers[DOWN])
        PTQ_TRY(pass_to_down(m, &thinned, scratch, &seen, &drift, err));
    weigh_rows(&thinned.tokens, width, seen, drift);
    for (size_t i = 0; i < count; i++)
        ptq_plan_of(rounder.plan, layers[i].items->node)->underdetermined =
            thinned.tokens.fitted < width;

    const ptq_layer_inputs inputs = {
        thinned.tokens.fitted, thinned.tokens.held,      seen, drift, .has_outliers = true,
        .many_outputs = true,  .low_rank = form.low_rank};
    rounder.inputs = &inputs;
    return ptq_weights_round(&rounder, layers, count, err);
}

static bool is_quantized(const ptq_plan *plan, const ptq_layer *layer)
{
    return ptq_plan_of(plan, layer->node)->mode == PTQ_WEIGHT_ONLY;
}

/* Those from `first` to `last` that an earlier run has not left in the cache. */
static ptq_status fit_layers(mixture *m, expert *e, size_t first, size_t last, ptq_error *err)
{
    const ptq_plan *plan = m->pass->plan;
    ptq_readers missing[MATRICES];
    ptq_arena scratch = {0};
    size_t count = 0;

    for (size_t i = first; i <= last; i++) {
        bool found = !is_quantized(plan, &e->layers[i]);

        missing[count] = (ptq_readers){.items = &e->layers[i], .count = 1};
        if (!found)
            PTQ_TRY(ptq_weights_resume(&m->rounder, &missing[count], &found, err));
        count += !found;
    }

    const ptq_status status = count ? solve(m, e, missing, count, &scratch, err) : PTQ_OK;
    ptq_arena_free(&scratch);
    PTQ_TRY(status);
    for (size_t i = first; i <= last; i++) {
        const ptq_node *node = e->layers[i].node;
        const ptq_value *copy =
            m->pass->graphs[PTQ_FAKE_QUANT_COPY]->values.items[node->outputs.items[0]->id];

        if (is_quantized(plan, &e->layers[i]))
            PTQ_TRY(ptq_qmatrix_apply(copy->producer, ptq_plan_of(plan, node)->weights, err));
    }
    return PTQ_OK;
}

static ptq_status fit_expert(mixture *m, expert *e, ptq_error *err)
{
    const ptq_plan *plan = m->pass->plan;
    const bool share_hessian = is_quantized(plan, &e->layers[GATE]) &&
                               is_quantized(plan, &e->layers[UP]) &&
                               ptq_layers_can_share_hessian(plan, &e->layers[GATE], &e->layers[UP]);

    if (!share_hessian)
        PTQ_TRY(fit_layers(m, e, GATE, GATE, err));
    PTQ_TRY(fit_layers(m, e, share_hessian ? GATE : UP, UP, err));
    return fit_layers(m, e, DOWN, DOWN, err);
}

size_t ptq_rows_to_fit_experts(ptq_node *router)
{
    const size_t used = (size_t)ptq_attr_int(router->next, "k", 1);
    ptq_layer layer;

    if (!ptq_layer_find(router, &layer))
        return 0;
    return PTQ_MIN(PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * layer.columns * layer.rows / used,
                   (size_t)PTQ_MOST_TOKENS_FOR_EXPERTS);
}

ptq_status ptq_fit_experts(ptq_layer_pass *pass, size_t index, ptq_fitting fitting,
                           ptq_rounder rounder, ptq_savings *savings, ptq_error *err)
{
    mixture m = {pass, index, fitting, rounder, .savings = savings};
    ptq_node *node = pass->layers.items[index].planned;
    ptq_status status = PTQ_OK;

    ptq_layer_find(node, &m.router);
    for (size_t number = 0; status == PTQ_OK && number < m.router.rows; number++) {
        expert e = {.number = number};

        for (size_t found = 0; found < MATRICES; found += ptq_layer_find(node, &e.layers[found]))
            node = node->next;
        status = fit_expert(&m, &e, err);
        ptq_arena_free(&e.arena);
    }
    ptq_arena_free(&m.arena);
    return status;
}
