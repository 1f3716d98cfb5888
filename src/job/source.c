/* Reading the float model, and making it ready to quantize. */
#include "base/files/memory_file.h"
#include "graph/subgraphs.h"
#include "job/check/check.h"
#include "job/check/user_metric.h"
#include "job/importance/importance.h"
#include "ops/recurrent/recurrent.h"
#include "plan/layer_problem.h"
#include "plan/resident.h"
#include "rewrite/float32.h"
#include "rewrite/global_pool.h"
#include "rewrite/qat.h"
#include "search/parts.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void set_memory_aside(const ptq_options *options, const ptq_model *model)
{
    ptq_graph *graph = model->graph;

    graph->resident = ptq_resident_estimate(graph);
    graph->streams_weights |= ptq_memory_streams(options, ptq_model_bytes(model));
}

static ptq_status warn_of_model_over_cap(const ptq_job *job, const ptq_graph *graph, ptq_error *err)
{
    const size_t least = ptq_mib_for_model(job->options, graph->resident);

    if (!least)
        return PTQ_OK;
    return ptq_warn(job->report, true, err,
                    "the job may pass memory_mib: %" PRId64 ", since this model can need %zu MiB",
                    job->options->memory_mib, least);
}

ptq_status ptq_source_read(const ptq_job *job, ptq_source *source, ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_loaded *loaded = &source->loaded;
    ptq_report *report = job->report;

    PTQ_TRY(ptq_options_require_paths(options, err));
    PTQ_TRY(ptq_progress_report(&job->engine->progress, "reading the model", 0, 1, err));
    PTQ_TRY(ptq_loaded_read_floats(loaded, job->engine, options->model,
                                   options->calibration.signature, ptq_target_asked(options), err));
    PTQ_TRY(ptq_progress_report(&job->engine->progress, "reading the model", 1, 1, err));
    set_memory_aside(options, loaded->model);
    report->model = ptq_arena_printf(&report->arena, "%s", ptq_path_shown(options->model));
    report->output = ptq_arena_printf(&report->arena, "%s", ptq_path_shown(options->output));
    PTQ_TRY_MEMORY(report->model && report->output, err);
    report->target = loaded->target->name;
    report->passed = true;
    report->size.float_bytes = ptq_model_bytes(loaded->model) + loaded->decoded_growth;
    report->size.bits_per_weight = report->accuracy.of_float = report->accuracy.of_quantized = NAN;
    report->top5_accuracy = report->accuracy;
    return PTQ_OK;
}

void ptq_source_free(ptq_source *source)
{
    ptq_arena_free(&source->outline.arena);
    ptq_arena_free(&source->arena);
    ptq_loaded_close(&source->loaded);
    *source = (ptq_source){0};
}

static bool needs_calibration(const ptq_plan *plan)
{
    return ptq_plan_needs_ranges(plan) || plan->options->interface == PTQ_INTERFACE_INTEGER;
}

/* The float type of a layer that cannot be quantized in it, or PTQ_NO_TYPE. Integer kernels take
 * float32 alone, and weights by themselves float16 too. */
static ptq_dtype other_float_type(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_mode mode = ptq_plan_of(plan, node)->mode;
        ptq_layer layer;

        if (mode == PTQ_LEFT_FLOAT || !(ptq_layer_find(node, &layer) || ptq_node_recurs(node)))
            continue;
        /* Other families have operators of their own, which take the weights in any type. */
        if (!ptq_node_recurs(node) &&
            ptq_layer_storage(plan, &layer).storage->family != &ptq_uniform_family)
            continue;
        const ptq_dtype type = ptq_node_constant(node, 1)->type;
        if (type != PTQ_F32 && (type != PTQ_F16 || mode != PTQ_WEIGHT_ONLY))
            return type;
    }
    return PTQ_NO_TYPE;
}

static ptq_status widen(const ptq_job *job, ptq_source *source, ptq_dtype type, ptq_error *err)
{
    source->widened = true;
    return ptq_rewrite_as_float32(source->graph, type,
                                  job->options->interface == PTQ_INTERFACE_FLOAT, err);
}

/* The float model goes on rounding as it was trained to, and calibration sees that. */
static ptq_status choose_graph(const ptq_job *job, ptq_source *source, bool has_statistics,
                               ptq_error *err)
{
    ptq_graph *graph = source->loaded.model->graph;
    const ptq_dtype type = ptq_learned_float_type(graph);

    source->graph = graph;
    source->qat = type != PTQ_NO_TYPE;
    if (!source->qat)
        return PTQ_OK;
    if (type != PTQ_F32)
        PTQ_TRY(widen(job, source, type, err));
    PTQ_TRY(ptq_graph_copy(graph, &source->arena, &source->graph, err));
    PTQ_TRY(ptq_lift_learned(source->graph, source->loaded.target, job->engine, err));
    if (!has_statistics)
        ptq_learn_means(source->graph);
    return PTQ_OK;
}

static ptq_status outline_in_float32(const ptq_job *job, ptq_source *source, ptq_error *err)
{
    const ptq_target *target = source->loaded.target;

    for (;;) {
        ptq_arena_free(&source->outline.arena);
        PTQ_TRY(ptq_plan_modes(&source->outline, source->graph, job->options, target, NULL, err));

        const ptq_dtype type = other_float_type(&source->outline);
        if (type == PTQ_NO_TYPE)
            return PTQ_OK;
        PTQ_TRY(widen(job, source, type, err));
    }
}

static bool rounds_activations(const ptq_plan *plan)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph)
        if (ptq_plan_of(plan, node)->mode == PTQ_STATIC ||
            ptq_plan_of(plan, node)->mode == PTQ_DYNAMIC)
            return true;
    return false;
}

/* Rules decide whether a half-precision model is widened. */
ptq_status ptq_source_suits(const ptq_job *job, const ptq_source *source, bool *suits,
                            ptq_error *err)
{
    ptq_plan plan;
    const ptq_status status =
        ptq_plan_modes(&plan, source->graph, job->options, source->loaded.target, NULL, err);

    *suits = status == PTQ_OK && !source->lacks_samples && other_float_type(&plan) == PTQ_NO_TYPE &&
             (!source->widened || rounds_activations(&plan));
    ptq_arena_free(&plan.arena);
    return status;
}

/* For a refusal that names no remedy of its own, after a semicolon. */
static ptq_status advise_weights_alone(ptq_error *err)
{
    const ptq_error cause = *err;

    if (strchr(cause.message, ';'))
        return PTQ_ERR_MODEL;
    return ptq_fail(err, PTQ_ERR_MODEL,
                    "%s; export the model without it, or set effort: fast and activations.type: "
                    "float to round the weights alone, unchecked",
                    cause.message);
}

/* Weights alone can be rounded past an operator that we cannot run. */
static ptq_status pack(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_status status = ptq_loaded_pack(&source->loaded, job->engine, err);

    if (status != PTQ_ERR_MODEL)
        return status;
    if (options->effort != PTQ_EFFORT_FAST ||
        options->scheme.activations.type != PTQ_ACTIVATIONS_FLOAT || data->shard.count ||
        needs_calibration(&source->outline) || ptq_requires_samples(options))
        return source->loaded.target->integer_only ? status : advise_weights_alone(err);
    ptq_samples_close(data->calibration);
    data->calibration = NULL;
    data->trial = (ptq_trial){0};
    return ptq_warn(job->report, true, err,
                    "the samples were not used, and the output is unchecked: %s", err->message);
}

static ptq_status find_sizes(const ptq_source *source, ptq_data *data, ptq_error *err)
{
    ptq_trial trial = data->trial;

    if (!trial.samples || data->shard.count || !source->loaded.target->cost)
        return PTQ_OK;
    trial.reference = ptq_loaded_runnable(&source->loaded);

    const ptq_status status = ptq_run_sizes_of_trial(&trial, &data->arena, &data->sizes, err);
    /* The stage that needs a bad sample reports it, with its place. */
    return status == PTQ_ERR_MODEL || status == PTQ_ERR_DATA ? PTQ_OK : status;
}

static ptq_status open_no_samples(const ptq_job *job, const ptq_loaded *loaded, ptq_data *data,
                                  ptq_error *err)
{
    const char *reason = loaded->model->cannot_run;
    ptq_options without = *job->options;

    if (ptq_requires_samples(&without) || data->shard.count)
        return ptq_fail(
            err, PTQ_ERR_MODEL, "%s: ptq cannot run it, since %s; %s", without.model, reason,
            data->shard.count ? "make its importance matrix with llama-imatrix"
                              : "require only its size, and judge it with llama-perplexity");
    PTQ_TRY(ptq_warn(
        job->report, true, err, "ptq cannot run this model, so %sthe output is unchecked: %s",
        without.calibration.data || without.check.data ? "the samples were not used and " : "",
        reason));
    without.calibration.data = without.check.data = NULL;
    return ptq_data_open(&(ptq_job){job->engine, &without, job->report}, loaded, data, err);
}

static ptq_status open_data(const ptq_job *job, const ptq_source *source, ptq_data *data,
                            ptq_error *err)
{
    const ptq_loaded *loaded = &source->loaded;
    const ptq_status status =
        (loaded->model->cannot_run ? open_no_samples : ptq_data_open)(job, loaded, data, err);

    if (status == PTQ_ERR_DATA && source->has_sampled_shapes)
        ptq_error_locate(err, "%s takes the shapes of the first sample", loaded->target->name);
    return status;
}

/* What goes into a subgraph and comes out of it is float. */
static ptq_status refuse_subgraphs(const ptq_loaded *loaded, ptq_error *err)
{
    PTQ_EACH_NODE (node, loaded->model->graph)
        if (loaded->target->integer_only && ptq_node_has_subgraphs(node))
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "%s: %s node '%s' would carry floats, and %s takes integers only; "
                            "convert the model with its loops unrolled and without branches, or "
                            "use the target litert",
                            loaded->model->path, node->op, ptq_node_label(node),
                            loaded->target->name);
    return PTQ_OK;
}

ptq_status ptq_prepare(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_loaded *loaded = &source->loaded;

    PTQ_TRY(ptq_importance_is_given(options, &data->has_importance, err));

    const bool has_file = options->calibration.statistics && !data->has_importance;
    const bool has_statistics = options->calibration.data || has_file;
    if (has_file && !options->calibration.data && options->effort != PTQ_EFFORT_FAST)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the higher efforts need the samples, and not only their statistics; "
                        "set effort: fast, or calibration.data too",
                        options->source ? options->source : options->calibration.statistics);
    PTQ_TRY(ptq_source_read(job, source, err));
    if (loaded->totals.first_stored_as_codes)
        return ptq_fail(err, PTQ_ERR_MODEL,
                        "%s: it is quantized already (weights '%s' are integers); start from the "
                        "float model, or judge this one with `quantize check`",
                        options->model, loaded->totals.first_stored_as_codes);
    PTQ_TRY(refuse_subgraphs(loaded, err));
    PTQ_TRY(warn_of_model_over_cap(job, loaded->model->graph, err));
    if (loaded->model->left_out)
        PTQ_TRY(ptq_warn(job->report, false, err, "%s", loaded->model->left_out));
    if (loaded->target->fixed_shapes)
        PTQ_TRY(ptq_source_fix_shapes(job, source, err));
    PTQ_TRY(open_data(job, source, data, err));
    PTQ_TRY(ptq_rewrite_global_pools(loaded->model->graph, loaded->target, err));
    if (loaded->target->rewrite)
        PTQ_TRY(loaded->target->rewrite(loaded->model->graph, options, err));
    PTQ_TRY(choose_graph(job, source, has_statistics, err));
    PTQ_TRY(outline_in_float32(job, source, err));
    if (loaded->target->admit_plan)
        PTQ_TRY_AT(loaded->target->admit_plan(loaded->model, &source->outline, err), err, "%s",
                   options->model);
    if (!loaded->model->cannot_run && !data->has_importance)
        PTQ_TRY(ptq_data_generate(job, source, data, err));
    if (data->fits_once)
        PTQ_TRY(ptq_data_extend(job, data, err));

    const bool is_auto =
        ptq_options_are_auto(options) && !source->qat && !ptq_model_is_decoder(loaded->model);
    const bool writes_text = ptq_model_predicts_tokens(loaded->model) && !data->has_importance &&
                             options->effort != PTQ_EFFORT_FAST &&
                             ptq_rows_to_fit(&source->outline);
    source->lacks_samples =
        !has_statistics && !writes_text && !source->qat && needs_calibration(&source->outline);
    if (source->lacks_samples && !options->named && !ptq_model_is_decoder(loaded->model) &&
        !source->qat && options->scheme.activations.type == PTQ_ACTIVATIONS_INT8 &&
        options->interface == PTQ_INTERFACE_FLOAT && !ptq_target_shuns_floats(loaded->target))
        return PTQ_OK;
    if (source->lacks_samples)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: %s need samples; set calibration.data or pass --data",
                        options->source ? options->source : options->model,
                        ptq_model_is_decoder(loaded->model) ? "fixed scales for activations"
                                                            : "integer activations");
    if (data->trial.samples)
        PTQ_TRY(pack(job, source, data, err));
    data->chooses = is_auto && data->trial.samples && !data->shard.count;
    if (data->chooses || (ptq_options_have_budget(options) && data->trial.samples))
        PTQ_TRY(ptq_data_choose_evidence(job, data, err));
    job->report->calibration_samples = data->calibration ? ptq_samples_count(data->calibration) : 0;
    PTQ_TRY(ptq_requirements_try(job, data, err));
    PTQ_TRY(find_sizes(source, data, err));
    return ptq_user_metric_of_float(job, data, err);
}
