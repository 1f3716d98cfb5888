#include "methods/layer_rounding.h"

#include "exec/tasks.h"
#include "methods/bias_correction.h"
#include "plan/layer_problem.h"

#include <string.h>

static ptq_cached_matrix entry_for(const ptq_plan *plan, const ptq_readers *readers)
{
    const ptq_layer *first = readers->items;
    ptq_cached_matrix entry = {.number = first->node->outputs.items[0]->id,
                               .matrix = ptq_layer_storage(plan, first)};

    for (size_t i = 0; i < readers->count; i++)
        if (ptq_layer_bias_place(plan, &readers->items[i]).node)
            entry.bias_count = (i + 1) * first->rows;
    return entry;
}

static ptq_status assign(const ptq_rounder *r, const ptq_readers *readers,
                         const ptq_cached_matrix *entry, ptq_error *err)
{
    const ptq_qmatrix *matrix = ptq_arena_copy(r->results, &entry->matrix, sizeof *matrix);

    PTQ_TRY_MEMORY(matrix, err);
    for (size_t i = 0; i < readers->count; i++) {
        const ptq_layer *layer = &readers->items[i];
        const ptq_use place = ptq_layer_bias_place(r->plan, layer);
        ptq_node_plan *chosen = ptq_plan_of(r->plan, layer->node);

        chosen->weights = matrix;
        chosen->underdetermined |= entry->underdetermined;
        if (place.node && (r->inputs || ptq_layer_input_stats(r->plan, layer) ||
                           ptq_node_input(place.node, place.slot)))
            chosen->bias = entry->biases + i * layer->rows;
    }
    return PTQ_OK;
}

ptq_status ptq_weights_resume(const ptq_rounder *r, const ptq_readers *readers, bool *found,
                              ptq_error *err)
{
    ptq_cached_matrix entry = entry_for(r->plan, readers);

    *found = false;
    if (r->cache)
        PTQ_TRY(ptq_weight_cache_load(r->cache, &entry, found, err));
    return *found ? assign(r, readers, &entry, err) : PTQ_OK;
}

/* What the bands of one matrix share. */
typedef struct matrix_work {
    const ptq_layer *layer; /* the first reader */
    ptq_cached_matrix entry;
    ptq_problem problem;
    float **means;        /* of each reader's inputs; NULL for no bias correction */
    ptq_energy *energies; /* for each band */
} matrix_work;

typedef struct rounding {
    const ptq_rounder *rounder;
    size_t count, band_rows;
    matrix_work matrices[PTQ_MOST_ROUNDED_TOGETHER];
} rounding;

static ptq_status start_matrix(const ptq_rounder *r, const ptq_readers *readers, ptq_arena *scratch,
                               matrix_work *m, ptq_error *err)
{
    *m = (matrix_work){readers->items, .entry = entry_for(r->plan, readers)};
    PTQ_TRY(ptq_cached_matrix_alloc(&m->entry, r->cache ? scratch : r->results, err));
    PTQ_TRY(ptq_layer_problem(r->plan, m->layer, readers->count, scratch, &m->problem, err));
    PTQ_NEW(m->means, scratch, readers->count, err);
    for (size_t i = 0, rows = m->layer->rows; i < readers->count; i++) {
        float *bias;

        if (!ptq_layer_bias_place(r->plan, &m->layer[i]).node)
            continue;
        PTQ_TRY(ptq_layer_planned_bias(r->plan, &m->layer[i], scratch, &bias, err));
        memcpy(m->entry.biases + i * rows, bias, rows * sizeof *bias);
        PTQ_TRY(ptq_input_means(r->plan, &m->layer[i], scratch, &m->means[i], err));
    }
    return PTQ_OK;
}

static ptq_status keep_band(const matrix_work *m, size_t index, size_t first, const ptq_fit *fit,
                            ptq_arena *scratch, ptq_error *err)
{
    for (size_t i = 0; i < m->entry.bias_count / m->layer->rows; i++) {
        float *bias = m->entry.biases + i * m->layer->rows + first;

        for (size_t row = 0; fit->shifts && row < fit->problem.rows; row++)
            bias[row] += fit->shifts[row];
        if (!fit->shifts && m->means[i])
            PTQ_TRY(ptq_correct_bias(fit, m->means[i], bias, scratch, err));
    }
    return ptq_qmatrix_pack(&m->entry.matrix, first, &fit->problem, &fit->rounded, scratch,
                            &m->energies[index], err);
}

static ptq_status round_band(const void *context, size_t index, ptq_arena *scratch, ptq_error *err)
{
    const rounding *w = context;
    const ptq_rounder *r = w->rounder;
    ptq_fit fits[PTQ_MOST_ROUNDED_TOGETHER] = {0};
    const size_t first = index * w->band_rows;
    const ptq_rounding_task task = {
        fits, w->count, r->inputs, r->breadth, r->inputs ? r->pool : NULL, r->kernels, r->team};

    for (size_t i = 0; i < w->count; i++) {
        const matrix_work *m = &w->matrices[i];
        const ptq_band band = {first, PTQ_MIN(w->band_rows, m->layer->rows - first)};

        fits[i].problem = m->problem;
        fits[i].outputs = r->output_hessians ? &r->output_hessians[m->entry.number] : NULL;
        fits[i].problem.pool = r->pool;
        fits[i].problem.kernels = r->kernels ? &r->kernels->vector : NULL;
        PTQ_TRY(ptq_layer_read_band(m->layer, band, scratch, &fits[i].problem, err));
    }
    PTQ_TRY(r->method(&task, scratch, err));
    for (size_t i = 0; i < w->count; i++)
        PTQ_TRY(keep_band(&w->matrices[i], index, first, &fits[i], scratch, err));
    return PTQ_OK;
}

/* A method prepares its inputs anew for each band, so those are few, and about as large as the
 * layers beside a head. */
static size_t band_rows_for(const ptq_rounder *r, const ptq_layer *layer, const ptq_qmatrix *matrix)
{
    const size_t least = ptq_qmatrix_band_rows(matrix);

    if (!r->inputs)
        return least;
    return ptq_plan_of(r->plan, layer->node)->mode == PTQ_TABLE
               ? ptq_round_up(4 * layer->columns, least)
               : SIZE_MAX;
}

static ptq_status round_all(const ptq_rounder *r, const ptq_readers *all, size_t count,
                            ptq_arena *scratch, ptq_error *err)
{
    rounding w = {r, .count = count};

    for (size_t i = 0; i < count; i++)
        PTQ_TRY(start_matrix(r, &all[i], scratch, &w.matrices[i], err));
    w.band_rows = band_rows_for(r, all->items, &w.matrices->entry.matrix);

    const size_t bands = (all->items->rows - 1) / w.band_rows + 1;
    for (size_t i = 0; i < count; i++)
        PTQ_NEW(w.matrices[i].energies, scratch, bands, err);
    PTQ_TRY(ptq_run_tasks(r->inputs || r->in_task ? NULL : r->pool, bands,
                          (ptq_tasks){round_band, &w}, err));
    for (size_t i = 0; i < count; i++) {
        matrix_work *m = &w.matrices[i];

        for (size_t band = 1; band < bands; band++)
            ptq_energy_add(m->energies, m->energies[band]);
        m->entry.matrix.sqnr_db = ptq_energy_db(*m->energies);
        m->entry.underdetermined = ptq_plan_of(r->plan, m->layer->node)->underdetermined;
        ptq_tensor_release(m->layer->weights->constant);
        if (r->cache)
            PTQ_TRY(ptq_weight_cache_store(r->cache, &m->entry, err));
        PTQ_TRY(assign(r, &all[i], &m->entry, err));
    }
    return PTQ_OK;
}

ptq_status ptq_weights_round(const ptq_rounder *r, const ptq_readers *all, size_t count,
                             ptq_error *err)
{
    ptq_arena scratch = {0};
    const ptq_status status = round_all(r, all, count, &scratch, err);

    ptq_arena_free(&scratch);
    return status;
}

bool ptq_layers_can_share_hessian(const ptq_plan *plan, const ptq_layer *a, const ptq_layer *b)
{
    const ptq_qmatrix first = ptq_layer_storage(plan, a), second = ptq_layer_storage(plan, b);

    return ptq_can_share_hessian(&first.grid, &second.grid, a->columns);
}
