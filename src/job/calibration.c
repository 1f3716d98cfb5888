/* Where a job's statistics come from: its samples, a file or the cache. */
#include "calibration/collect.h"
#include "calibration/merge.h"
#include "calibration/rescale.h"
#include "check/probes.h"
#include "config/fingerprint.h"
#include "config/tuning.h"
#include "graph/subgraphs.h"
#include "job/cache_hooks.h"
#include "job/importance/importance.h"
#include "plan/branches.h"

ptq_digest ptq_running_digest(const ptq_options *options, const ptq_source *source)
{
    ptq_digest digest = {0};

    ptq_digest_add_text(&digest, options->calibration.signature);
    ptq_digest_add_number(&digest, source->widened ? 1 + options->interface : 0);
    ptq_pairs_digest(&options->calibration.state, &digest);
    return digest;
}

/* Makes empty statistics for the tensors that matter, which a plan without any shows. */
static ptq_status create_statistics(const ptq_job *job, const ptq_target *target,
                                    ptq_calibrated *calibrated, bool **wanted, ptq_error *err)
{
    const ptq_graph *graph = calibrated->graph;
    ptq_plan plan;

    PTQ_NEW(*wanted, &calibrated->arena, graph->values.count, err);

    const ptq_status status = ptq_plan_modes(&plan, graph, job->options, target, NULL, err);
    if (status == PTQ_OK)
        ptq_plan_mark_touched(&plan, *wanted);
    ptq_arena_free(&plan.arena);
    PTQ_TRY(status);
    ptq_branches_mark_witnesses(graph, *wanted);
    for (size_t i = 0; job->options->interface == PTQ_INTERFACE_INTEGER && i < graph->outputs.count;
         i++)
        (*wanted)[graph->outputs.items[i]->id] = true;
    calibrated->known = &calibrated->statistics;
    return ptq_statistics_create(&calibrated->statistics, graph, *wanted, err);
}

/* For the samples that candidates are scored on, or else those of the check. A decoder's logits
 * are too large to keep. */
static ptq_status start_output_cache(ptq_data *data, const ptq_graph *own, const bool *wanted,
                                     ptq_error *err)
{
    enum { MOST_OUTPUTS = 64 }; /* each may take a temporary file */
    const ptq_graph *graph = data->model->fused;
    const ptq_split *split = &data->split;
    const ptq_trial *first = split->held ? &data->held : &data->trial;
    const ptq_trial *all = data->evidence.samples ? &data->evidence : first;

    if ((data->validation && !split->held && !data->evidence.samples) ||
        graph->outputs.count > MOST_OUTPUTS || ptq_model_is_decoder(data->model->model))
        return PTQ_OK;
    PTQ_TRY(ptq_output_cache_start(&data->output_cache, graph, all->chosen, all->chosen_count,
                                   data->validation         ? 0
                                   : data->evidence.samples ? data->first_evidence
                                                            : first->chosen_count,
                                   &data->arena, err));
    ptq_probes_foresee(&data->output_cache.watch, graph);
    for (size_t id = 0; id < own->values.count; id++)
        if (wanted[id] && !own->values.items[id]->constant)
            ptq_watch_add(&data->output_cache.watch, id);
    return PTQ_OK;
}

static ptq_status collect(const ptq_job *job, const ptq_collection *collection,
                          ptq_calibrated *calibrated, ptq_error *err)
{
    PTQ_TRY(ptq_collect(&calibrated->statistics, collection, job->engine, err));
    return ptq_refuse_constant_data(&calibrated->statistics, calibrated->graph, err);
}

static ptq_collection collection_of(const ptq_source *source, ptq_data *data)
{
    return (ptq_collection){source->graph, source->loaded.program, data->calibration, data->skipped,
                            data->reused ? NULL : &data->output_cache};
}

static ptq_status observe_all(const ptq_job *job, const ptq_collection *collection,
                              ptq_named_statistics *named, ptq_error *err)
{
    ptq_statistics all = {0};
    ptq_status status = ptq_statistics_create(&all, collection->graph, NULL, err);

    if (status == PTQ_OK)
        status = ptq_collect(&all, collection, job->engine, err);
    ptq_arena_adopt(&named->arena, &all.arena);
    PTQ_TRY(status);
    named->provenance.samples = all.samples;
    return ptq_named_statistics_list(named, &all, collection->graph, err);
}

ptq_status ptq_observe_all(const ptq_job *job, const ptq_source *source, ptq_data *data,
                           ptq_error *err)
{
    const ptq_collection collection = collection_of(source, data);

    return observe_all(job, &collection, &data->all_statistics, err);
}

static ptq_status read_statistics_file(const ptq_job *job, const ptq_source *source,
                                       ptq_named_statistics *named, ptq_error *err)
{
    const char *path = job->options->calibration.statistics;
    const ptq_provenance *provenance = &named->provenance;

    PTQ_TRY(ptq_named_statistics_load(named, path, err));
    if (!ptq_digest_equal(provenance->model, ptq_model_digest(source->loaded.model)))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: these statistics are of another model than %s; calibrate again", path,
                        job->options->model);
    if (!ptq_digest_equal(provenance->running, ptq_running_digest(job->options, source)))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: these statistics are of the model run with another signature, state "
                        "or float type; calibrate with this config",
                        path);
    PTQ_TRY_AT(ptq_named_statistics_require_whole(named, err), err, "%s", path);
    return PTQ_OK;
}

ptq_status ptq_calibrated_fill(ptq_calibrated *calibrated, const ptq_named_statistics *named,
                               ptq_error *err)
{
    PTQ_TRY(ptq_named_statistics_fill(named, &calibrated->statistics, calibrated->graph, err));
    return ptq_refuse_constant_data(&calibrated->statistics, calibrated->graph, err);
}

static ptq_status observe_through_cache(const ptq_job *job, const ptq_float_pass *pass,
                                        ptq_named_statistics *named, ptq_error *err)
{
    ptq_cache_hooks *hooks = job->options->hooks;

    if (hooks)
        PTQ_TRY(hooks->find_statistics(hooks, pass, named, err));
    if (named->entries.count)
        return PTQ_OK;
    PTQ_TRY(observe_all(job, &pass->collection, named, err));
    if (hooks)
        hooks->keep_statistics(hooks, pass, named);
    return PTQ_OK;
}

static ptq_status observe_source(const ptq_job *job, const ptq_source *source, ptq_data *data,
                                 ptq_error *err)
{
    ptq_float_pass pass = {collection_of(source, data), source->loaded.fused, job->engine,
                           .variant = ptq_running_digest(job->options, source)};

    ptq_digest_add(&pass.variant, data->skipped, ptq_samples_count(data->calibration));
    PTQ_EACH_NODE_DEEP (node, source->graph)
        ptq_digest_add_text(&pass.variant, node->op);
    return observe_through_cache(job, &pass, &data->all_statistics, err);
}

static bool may_try_again(const ptq_job *job, const ptq_data *data)
{
    return data->chooses || ptq_options_have_budget(job->options) ||
           job->options->check.on_miss == PTQ_ON_MISS_SEARCH;
}

/* More precision needs fewer statistics, so those of the first try mostly serve the rest. */
static ptq_status keep_for_later_tries(ptq_data *data, ptq_calibrated *calibrated,
                                       const bool *wanted, ptq_error *err)
{
    ptq_named_statistics *named = &data->all_statistics;

    PTQ_TRY_MEMORY(data->observed =
                       ptq_arena_copy(&data->arena, wanted, calibrated->graph->values.count),
                   err);
    ptq_arena_adopt(&named->arena, &calibrated->statistics.arena);
    named->provenance.samples = calibrated->statistics.samples;
    return ptq_named_statistics_list(named, &calibrated->statistics, calibrated->graph, err);
}

static void forget_statistics(ptq_data *data)
{
    ptq_arena_free(&data->all_statistics.arena);
    data->all_statistics = (ptq_named_statistics){0};
    data->observed = NULL;
}

/* Statistics that other schemes will use too are of every tensor. */
static ptq_status fill_from_samples(const ptq_job *job, const ptq_source *source, ptq_data *data,
                                    const bool *wanted, ptq_calibrated *calibrated, ptq_error *err)
{
    const ptq_collection collection = collection_of(source, data);

    if (!job->options->hooks && !data->reused) {
        PTQ_TRY(collect(job, &collection, calibrated, err));
        return may_try_again(job, data) ? keep_for_later_tries(data, calibrated, wanted, err)
                                        : PTQ_OK;
    }
    for (size_t id = 0; data->observed && id < source->graph->values.count; id++)
        if (wanted[id] && !data->observed[id])
            forget_statistics(data);
    if (!data->all_statistics.entries.count)
        PTQ_TRY(observe_source(job, source, data, err));
    return ptq_calibrated_fill(calibrated, &data->all_statistics, err);
}

ptq_status ptq_calibrate_source(const ptq_job *job, const ptq_source *source, ptq_data *data,
                                ptq_calibrated *calibrated, ptq_error *err)
{
    const char *file = job->options->calibration.statistics;
    bool *wanted;

    *calibrated = (ptq_calibrated){.graph = source->graph, .qat = source->qat};
    calibrated->known = source->qat ? &calibrated->statistics : NULL;

    const bool needs_ranges = ptq_plan_needs_ranges(&source->outline);
    if (file && (data->fits_once || (data->has_importance && needs_ranges))) {
        PTQ_TRY(ptq_warn(job->report, false, err, "calibration.statistics was not read, since %s",
                         data->fits_once
                             ? "above effort fast a checkpoint is fitted to the samples alone"
                             : "an importance matrix has no ranges"));
        file = NULL;
    }
    if ((data->fits_once && !needs_ranges) || (!file && !data->calibration))
        return PTQ_OK;
    if (file && data->has_importance)
        return ptq_importance_load(job, source, calibrated, err);
    PTQ_TRY(create_statistics(job, source->loaded.target, calibrated, &wanted, err));
    if (!file && !data->reused)
        PTQ_TRY(start_output_cache(data, source->graph, wanted, err));
    if (file && !data->all_statistics.entries.count)
        PTQ_TRY(read_statistics_file(job, source, &data->all_statistics, err));
    if (file) {
        PTQ_TRY_AT(ptq_calibrated_fill(calibrated, &data->all_statistics, err), err, "%s", file);
        job->report->calibration_samples = data->all_statistics.provenance.samples;
    } else {
        PTQ_TRY_AT(fill_from_samples(job, source, data, wanted, calibrated, err), err,
                   "calibrating on %s", data->calibration_path);
    }
    if (!may_try_again(job, data))
        forget_statistics(data);
    return PTQ_OK;
}

/* A transform often gives other targets the same graph. */
static ptq_status observe_transformed(const ptq_job *job, const ptq_float_pass *pass,
                                      ptq_calibrated *calibrated, ptq_error *err)
{
    ptq_named_statistics named = {0};

    if (!job->options->hooks || !job->options->hooks->among_targets)
        return collect(job, &pass->collection, calibrated, err);

    ptq_status status = observe_through_cache(job, pass, &named, err);
    if (status == PTQ_OK)
        status = ptq_calibrated_fill(calibrated, &named, err);
    ptq_arena_free(&named.arena);
    return status;
}

/* One in so many samples is run again. A named method's ranges are by its definition, which takes
 * them all, and a few might miss a branch. */
static size_t thinning_for(const ptq_job *job, const ptq_graph *graph,
                           const ptq_statistics *carried, size_t samples)
{
    if (job->options->effort != PTQ_EFFORT_STANDARD ||
        job->options->calibration.method != PTQ_RANGE_AUTO ||
        ptq_pass_products(graph, carried) < ptq_quick_pass_products)
        return 1;
    PTQ_EACH_NODE (node, graph)
        if (ptq_node_has_subgraphs(node))
            return 1;
    return PTQ_MIN(PTQ_MAX(samples / PTQ_RECALIBRATED_SAMPLES, 1), (size_t)PTQ_MOST_THINNING);
}

static ptq_status observe_again(const ptq_job *job, const ptq_data *data,
                                const ptq_statistics *carried, size_t share,
                                ptq_calibrated *calibrated, ptq_arena *scratch,
                                ptq_program **program, ptq_error *err)
{
    const ptq_graph *graph = calibrated->graph;
    ptq_statistics *statistics = &calibrated->statistics;
    const size_t samples = ptq_samples_count(data->calibration);
    ptq_graph *fused;
    bool *wanted, *skipped;

    PTQ_NEW(skipped, scratch, samples, err);
    for (size_t i = 0, counted = 0; i < samples; i++)
        skipped[i] = data->skipped[i] || counted++ % share;
    PTQ_TRY(create_statistics(job, data->model->target, calibrated, &wanted, err));
    for (size_t id = 0; id < graph->values.count; id++)
        if (ptq_statistics_carry_whole(carried, graph->values.items[id]))
            statistics->of[id] = NULL;
    PTQ_TRY(
        ptq_make_runnable(graph, data->model->target, job->engine, scratch, &fused, program, err));

    ptq_float_pass pass = {{graph, *program, data->calibration, skipped, NULL},
                           fused,
                           job->engine,
                           .is_transformed = true};
    ptq_digest_add(&pass.variant, skipped, samples);
    return observe_transformed(job, &pass, calibrated, err);
}

static ptq_status observe_share(const ptq_job *job, const ptq_data *data,
                                const ptq_statistics *carried, size_t share,
                                ptq_calibrated *calibrated, ptq_error *err)
{
    ptq_arena scratch = {0};
    ptq_program *program = NULL;
    const ptq_status status =
        observe_again(job, data, carried, share, calibrated, &scratch, &program, err);

    ptq_program_free(program);
    ptq_arena_free(&scratch);
    PTQ_TRY_AT(status, err, "calibrating on %s", data->calibration_path);
    return PTQ_OK;
}

ptq_status ptq_calibrate_again(const ptq_job *job, const ptq_data *data,
                               const ptq_statistics *carried, ptq_calibrated *calibrated,
                               ptq_error *err)
{
    const ptq_graph *graph = calibrated->graph;
    ptq_statistics *statistics = &calibrated->statistics;
    size_t share = thinning_for(job, graph, carried, ptq_samples_count(data->calibration));

    PTQ_TRY(observe_share(job, data, carried, share, calibrated, err));
    if (share > 1 && ptq_statistics_reached(statistics, carried, graph) < ptq_least_reached) {
        ptq_arena_free(&statistics->arena);
        *statistics = (ptq_statistics){0};
        share = 1;
        PTQ_TRY(observe_share(job, data, carried, share, calibrated, err));
    }
    return ptq_statistics_complete(statistics, carried, graph, share, err);
}

void ptq_calibrated_free(ptq_calibrated *calibrated)
{
    ptq_arena_free(&calibrated->statistics.arena);
    ptq_arena_free(&calibrated->arena);
    *calibrated = (ptq_calibrated){0};
}
