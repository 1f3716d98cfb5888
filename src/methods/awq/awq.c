#include "methods/awq/awq.h"

#include "formats/decoder/folded.h"
#include "methods/sequential/residual_target.h"
#include "methods/sequential/sequential.h"
#include "methods/transform.h"
#include "plan/layer_problem.h"
#include "rewrite/layer_edit.h"
#include "storage/qmatrix.h"

typedef struct folding {
    ptq_transform_call *call;
    ptq_graph *copy;
    ptq_layer_pass pass; /* without a plan where the statistics serve */
    bool changed_norm;
} folding;

static ptq_node *copy_of(const folding *f, const ptq_node *node)
{
    return f->copy->values.items[node->outputs.items[0]->id]->producer;
}

static ptq_status changes_of(ptq_node *node, ptq_basis_changes **changes, ptq_error *err)
{
    PTQ_NEW(*changes, node->graph->arena, 1, err);
    if (node->basis)
        **changes = *node->basis;
    node->basis = *changes;
    return PTQ_OK;
}

static ptq_status change_rows(const folding *f, const ptq_layer *layer, ptq_basis_change change,
                              ptq_error *err)
{
    ptq_node *node = copy_of(f, layer->node);
    ptq_basis_changes *changes;

    PTQ_TRY(changes_of(node, &changes, err));
    changes->rows = change;
    return ptq_change_vector(node, ptq_traits_of(node)->weights.bias, change, err);
}

static ptq_status fold(folding *f, const ptq_site *site, ptq_basis_change change, ptq_error *err)
{
    const size_t width = site->readers->columns;
    ptq_basis_change inverse = change;
    float *scales;

    PTQ_NEW(scales, f->call->arena, width, err);
    for (size_t i = 0; change.scales && i < width; i++)
        scales[ptq_site_row(site, i)] = 1 / change.scales[i];
    inverse.scales = change.scales ? scales : NULL;
    for (size_t r = 0; r < site->reader_count; r++) {
        ptq_basis_changes *changes;

        PTQ_TRY(changes_of(copy_of(f, site->readers[r].node), &changes, err));
        changes->columns = change;
    }
    for (size_t i = 0; i < site->reordered_count; i++)
        if (site->reordered[i].node != site->scaled.node)
            PTQ_TRY(change_rows(f, &site->reordered[i], (ptq_basis_change){.order = change.order},
                                err));
    if (!site->norm)
        return site->scaled.node ? change_rows(f, &site->scaled, inverse, err) : PTQ_OK;

    ptq_node *norm = copy_of(f, site->norm);
    f->changed_norm = true;
    PTQ_TRY(ptq_change_vector(norm, ptq_traits_of(norm)->gain, inverse, err));
    return ptq_change_vector(norm, ptq_traits_of(norm)->offset, inverse, err);
}

static ptq_status treat_site(folding *f, const ptq_site *site, ptq_site_inputs inputs,
                             ptq_error *err)
{
    const ptq_transform_call *call = f->call;
    ptq_basis_change change;

    PTQ_TRY(ptq_choose_basis(call->plan, site, inputs, call->engine, call->arena, &change, err));
    return change.rotation || change.order || change.scales ? fold(f, site, change, err) : PTQ_OK;
}

static ptq_status treat_from_rows(folding *f, size_t index, ptq_arena *scratch, ptq_error *err)
{
    ptq_layer_inputs rows;
    ptq_site site;

    if (!ptq_site_find(f->call->plan, f->pass.layers.items[index].planned, &site))
        return PTQ_OK;
    PTQ_TRY(ptq_layer_pass_to(&f->pass, index, err));
    PTQ_TRY(ptq_gather_layer_inputs(&f->pass, index, site.readers, (ptq_fitting){0}, scratch, &rows,
                                    err));
    PTQ_TRY(ptq_limit_row_lengths(rows.inputs, rows.fitted + rows.held, site.readers->columns,
                                  scratch, err));
    return rows.fitted
               ? treat_site(f, &site,
                            (ptq_site_inputs){rows.inputs, rows.fitted, .held = rows.held}, err)
               : PTQ_OK;
}

static ptq_status treat_from_statistics(folding *f, size_t index, ptq_arena *scratch,
                                        ptq_error *err)
{
    const ptq_plan *plan = f->call->plan;
    ptq_importance importance;
    ptq_site site;

    if (!ptq_site_find(plan, plan->order.items[index], &site))
        return PTQ_OK;
    PTQ_TRY(ptq_layer_importance(plan, site.readers, scratch, &importance, err));
    return importance.values
               ? treat_site(f, &site, (ptq_site_inputs){.energies = importance.values}, err)
               : PTQ_OK;
}

static ptq_status treat(void *context, size_t index, size_t worker, ptq_error *err)
{
    folding *f = context;
    ptq_arena scratch = {0};
    const ptq_status status =
        (f->pass.plan ? treat_from_rows : treat_from_statistics)(f, index, &scratch, err);

    (void)worker;
    ptq_arena_free(&scratch);
    return status;
}

static ptq_status treat_all(folding *f, ptq_error *err)
{
    const ptq_transform_call *call = f->call;

    PTQ_TRY(ptq_graph_copy(call->plan->graph, call->arena, &f->copy, err));
    if (call->few)
        PTQ_TRY(ptq_layer_pass_start(&f->pass, call->plan, call->few, call->engine, err));
    return ptq_progress_run(&call->engine->progress, "scaling channels", NULL,
                            call->few ? f->pass.layers.count : call->plan->order.count, treat, f,
                            err);
}

static bool has_norm_site(const ptq_plan *plan)
{
    ptq_site site;

    PTQ_EACH_NODE (node, plan->graph)
        if (ptq_site_find(plan, node, &site) && site.norm)
            return true;
    return false;
}

ptq_status ptq_awq(ptq_transform_call *call, ptq_error *err)
{
    const ptq_plan *plan = call->plan;
    folding f = {call, .pass.copies = 1};

    if (!plan->target->takes_folded_scales || !(call->few || plan->statistics) ||
        !has_norm_site(plan))
        return PTQ_OK;

    const ptq_status status = treat_all(&f, err);
    ptq_layer_pass_free(&f.pass);
    if (status != PTQ_OK || !f.changed_norm) /* by which a check knows such a file */
        return status;
    call->graph = f.copy;
    call->statistics = plan->statistics;
    return ptq_decoder_mark_folded(f.copy, err);
}
