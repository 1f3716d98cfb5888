/* Round to nearest, and the pass that takes a whole plan through it. */
#include "methods/layer_rounding.h"
#include "plan/layer_problem.h"

ptq_status ptq_round_nearest(const ptq_rounding_task *task, ptq_arena *arena, ptq_error *err)
{
    for (size_t i = 0; i < task->count; i++)
        PTQ_TRY(ptq_round_to_grid(&task->fits[i].problem, arena, &task->fits[i].rounded, err));
    return PTQ_OK;
}

typedef struct pass {
    ptq_rounder rounder;
    PTQ_LIST(ptq_readers) matrices;
    ptq_arena *results; /* for each worker */
} pass;

static bool read_alike(const ptq_plan *plan, const ptq_layer *a, const ptq_layer *b)
{
    const ptq_node_plan *first = ptq_plan_of(plan, a->node), *second = ptq_plan_of(plan, b->node);

    return a->weights == b->weights && a->axis == b->axis && a->groups == b->groups &&
           first->mode == second->mode && ptq_same_weights(&first->scheme, &second->scheme) &&
           (first->mode == PTQ_TABLE ||
            (first->rule == second->rule &&
             first->scheme.activations.type == second->scheme.activations.type));
}

static ptq_status add_reader(pass *p, ptq_plan *plan, const ptq_layer *layer, ptq_error *err)
{
    size_t at = layer->weights->uses.count > 1 ? 0 : p->matrices.count;

    while (at < p->matrices.count && !read_alike(plan, p->matrices.items[at].items, layer))
        at++;
    if (at == p->matrices.count)
        PTQ_PUSH(p->matrices, &plan->arena, err, (ptq_readers){0});
    PTQ_PUSH(p->matrices.items[at], &plan->arena, err, *layer);

    ptq_node_plan *chosen = ptq_plan_of(plan, layer->node);
    if (!chosen->tied) /* tables that share codes must read them in the same form */
        chosen->tied = ptq_plan_of(plan, p->matrices.items[at].items->node)->tied;
    return PTQ_OK;
}

static ptq_status round_matrix(void *context, size_t index, size_t worker, ptq_error *err)
{
    const pass *p = context;
    const ptq_readers *readers = &p->matrices.items[index];
    ptq_rounder r = p->rounder;
    bool done = ptq_plan_of(r.plan, readers->items->node)->weights;

    r.results = &p->results[worker];
    if (!done)
        PTQ_TRY(ptq_weights_resume(&r, readers, &done, err));
    return done ? PTQ_OK : ptq_weights_round(&r, readers, 1, err);
}

/* Threads share the bands of a table, which is large, and of a matrix that goes to the cache, so
 * that only one is in memory. Otherwise each takes whole matrices. */
static ptq_status round_matrices(pass *p, const ptq_engine *engine, ptq_error *err)
{
    for (size_t i = 0; !p->rounder.cache && i < p->matrices.count; i++)
        if (ptq_plan_of(p->rounder.plan, p->matrices.items[i].items->node)->mode == PTQ_TABLE)
            PTQ_TRY(round_matrix(p, i, 0, err));
    p->rounder.in_task = !p->rounder.cache;
    return ptq_progress_run(&engine->progress, "rounding weights",
                            p->rounder.in_task ? engine->pool : NULL, p->matrices.count,
                            round_matrix, p, err);
}

static bool takes_tied_weights(const ptq_plan *plan, const ptq_node *node)
{
    return ptq_plan_of(plan, node)->tied && ptq_node_multiplies(node);
}

static void share_tied_weights(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        if (takes_tied_weights(plan, node))
            ptq_plan_of(plan, node)->weights =
                ptq_plan_of(plan, ptq_plan_of(plan, node)->tied)->weights;
}

ptq_status ptq_plan_blank_weights(ptq_plan *plan, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        ptq_cached_matrix *entry;
        ptq_layer layer;

        if (takes_tied_weights(plan, node) || !ptq_plan_find_matrix(plan, node, &layer))
            continue;
        PTQ_NEW(entry, &plan->arena, 1, err);
        entry->matrix = ptq_layer_storage(plan, &layer);
        PTQ_TRY(ptq_cached_matrix_alloc(entry, &plan->arena, err));
        ptq_plan_of(plan, node)->weights = &entry->matrix;
    }
    share_tied_weights(plan);
    return PTQ_OK;
}

ptq_status ptq_plan_round_nearest(ptq_plan *plan, ptq_weight_cache *cache, const ptq_engine *engine,
                                  ptq_error *err)
{
    pass p = {.rounder = {plan, NULL, cache, engine->pool, .method = ptq_round_nearest,
                          .kernels = &engine->kernels}};

    PTQ_NEW(p.results, &plan->arena, ptq_pool_size(engine->pool), err);
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        ptq_layer layer;

        if (!ptq_plan_of(plan, node)->weights && !takes_tied_weights(plan, node) &&
            ptq_plan_find_matrix(plan, node, &layer))
            PTQ_TRY(add_reader(&p, plan, &layer, err));
    }

    const ptq_status status = round_matrices(&p, engine, err);
    for (size_t i = 0; i < ptq_pool_size(engine->pool); i++)
        ptq_arena_adopt(&plan->arena, &p.results[i]);
    share_tied_weights(plan);
    return status;
}
