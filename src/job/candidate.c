/* From a calibrated graph to a plan with rounded weights, and what that scores. */
#include "job/stages.h"
#include "job/stream.h"
#include "methods/layer_rounding.h"
#include "methods/sequential/sequential.h"
#include "plan/rules.h"

static ptq_status refuse_float_nodes(const ptq_plan *plan, ptq_error *err)
{
    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);

        if (chosen->reason || chosen->mode == PTQ_DYNAMIC || chosen->mode == PTQ_WEIGHT_ONLY)
            return ptq_fail(err, PTQ_ERR_MODEL,
                            "%s: %s node '%s' would stay in float (%s), and %s takes integers "
                            "only; change the model or the settings, or use the target litert",
                            plan->options->model, node->op, ptq_node_label(node),
                            chosen->reason ? chosen->reason : "its activations are not static",
                            plan->target->name);
    }
    return PTQ_OK;
}

ptq_transform_call ptq_transform_call_for(const ptq_job *job, const ptq_data *data)
{
    return (ptq_transform_call){.model = ptq_loaded_runnable(data->model),
                                .samples = data->calibration,
                                .skipped = data->skipped,
                                .engine = job->engine};
}

/* The plan starts anew on the graph that the transform makes. */
static ptq_status transform(ptq_transform *method, ptq_transform_call call, ptq_error *err)
{
    ptq_plan *plan = call.plan;

    PTQ_TRY(method(&call, err));
    if (!call.graph)
        return PTQ_OK;
    ptq_arena_free(&plan->arena);
    return ptq_plan_modes(plan, call.graph, plan->options, plan->target, call.statistics, err);
}

/* A few samples show which channels are large. */
static ptq_status fold_scales(const ptq_data *data, ptq_transform_call call, ptq_error *err)
{
    enum { SEEN = 3 };
    ptq_split few;

    PTQ_TRY(ptq_data_pick(data, SEEN, 1, call.arena, &few, err));
    call.few = data->fits_once ? &few : NULL;
    return transform(ptq_awq, call, err);
}

static ptq_status smooth_and_clip(const ptq_data *data, int guided, ptq_transform_call call,
                                  ptq_candidate *candidate, ptq_error *err)
{
    const ptq_plan *plan = call.plan;
    const ptq_graph *before = plan->graph;

    call.probed = guided & PTQ_GUIDED_SMOOTHING ? &data->split : NULL;
    PTQ_TRY(transform(ptq_smoothquant, call, err));
    candidate->is_smoothed = plan->graph != before;
    candidate->guided = candidate->is_smoothed ? guided & PTQ_GUIDED_SMOOTHING : 0;
    if (!(guided & PTQ_GUIDED_RANGES))
        return PTQ_OK;

    const ptq_statistics *unmeasured = plan->statistics;
    call.probed = &data->split;
    PTQ_TRY(transform(ptq_measure_clipping, call, err));
    candidate->guided |= plan->statistics != unmeasured ? PTQ_GUIDED_RANGES : 0;
    return PTQ_OK;
}

static ptq_status fit_decoder(const ptq_job *job, const ptq_data *data, ptq_plan *plan,
                              ptq_weight_cache *cache, ptq_error *err)
{
    const bool brief = job->options->effort != PTQ_EFFORT_BEST;
    const ptq_fitting fitting = {ptq_round_gptq,
                                 .refits = true,
                                 .breadth = brief ? PTQ_SEARCH_BRIEF : PTQ_SEARCH_THOROUGH,
                                 .decoder = true,
                                 .weighs_by_loss = !brief,
                                 .weight_cache = cache};
    ptq_split split;

    PTQ_TRY(brief ? ptq_data_thin(data, plan, &split, err)
                  : ptq_data_pick(data, SIZE_MAX, data->split.held, &plan->arena, &split, err));
    job->report->calibration_samples = 0;
    for (size_t i = 0; i < split.fitted + split.held; i++)
        job->report->calibration_samples += split.indices[i] < ptq_samples_count(data->calibration);
    return ptq_plan_sequentially(plan, &split, fitting, job->engine, err);
}

ptq_weight_cache *ptq_choice_next_pass(ptq_choice *choice)
{
    choice->weight_cache.pass++;
    return choice->weight_cache.folder ? &choice->weight_cache : NULL;
}

ptq_weight_cache *ptq_choice_rescaled_weights(ptq_choice *choice)
{
    if (choice->weight_cache.folder)
        return &choice->weight_cache;
    return choice->rescaled.file.path ? &choice->rescaled : NULL;
}

ptq_status ptq_candidate_plan(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                              int guided, ptq_choice *choice, ptq_candidate *candidate,
                              ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_transform_call call = ptq_transform_call_for(job, data);
    ptq_plan *plan = call.plan = &candidate->plan;

    *candidate = (ptq_candidate){.start = start};
    PTQ_NEW(candidate->arena, &choice->arena, 1, err);
    call.arena = candidate->arena;
    call.cache = ptq_choice_next_pass(choice);
    PTQ_TRY(ptq_plan_modes(plan, start->graph, options, data->model->target, start->known, err));
    if (!start->qat) {
        PTQ_TRY(transform(ptq_scale_outputs, call, err));
        /* The samples may have shown that a node cannot take what its rule asks for. */
        if (!start->transformed)
            PTQ_TRY(ptq_plan_refuse_idle_rules(plan, err));
        PTQ_TRY(fold_scales(data, call, err));
        PTQ_TRY(transform(ptq_quarot, call, err));
        call.cache = ptq_choice_rescaled_weights(choice);
        PTQ_TRY(smooth_and_clip(data, guided, call, candidate, err));
    }
    if (plan->target->integer_only)
        PTQ_TRY(refuse_float_nodes(plan, err));
    PTQ_TRY(ptq_plan_activations(plan, job->engine, err));
    return plan->target->choose_scales ? plan->target->choose_scales(plan, err) : PTQ_OK;
}

ptq_status ptq_candidate_make(const ptq_job *job, const ptq_data *data, const ptq_calibrated *start,
                              int guided, ptq_choice *choice, ptq_candidate *candidate,
                              ptq_error *err)
{
    const ptq_options *options = job->options;
    ptq_weight_cache *cache = choice->weight_cache.folder ? &choice->weight_cache : NULL;
    ptq_plan *plan = &candidate->plan;

    PTQ_TRY(ptq_candidate_plan(job, data, start, guided, choice, candidate, err));
    if (guided & ~candidate->guided) /* a step changed nothing, so it will not be tried */
        return PTQ_OK;
    PTQ_TRY_AT(ptq_plan_learned_weights(plan, err), err, "%s", options->model);
    if (data->fits_once)
        PTQ_TRY_AT(fit_decoder(job, data, plan, cache, err), err, "fitting %s to %s",
                   options->model, data->calibration_path);
    PTQ_TRY_AT(ptq_plan_round_nearest(plan, cache, job->engine, err), err, "%s", options->model);
    PTQ_TRY_AT(ptq_plan_round_recurrent(plan, err), err, "%s", options->model);
    if (plan->target->finish_plan)
        plan->target->finish_plan(plan);
    return PTQ_OK;
}

void ptq_candidate_free(ptq_candidate *candidate)
{
    ptq_arena_free(&candidate->plan.arena);
    if (candidate->arena)
        ptq_arena_free(candidate->arena);
    *candidate = (ptq_candidate){0};
}

ptq_status ptq_plan_make_runnable(const ptq_job *job, const ptq_plan *plan, ptq_arena *arena,
                                  ptq_runnable *runnable, ptq_program **program, ptq_error *err)
{
    ptq_graph *applied, *fused;

    PTQ_TRY(ptq_graph_copy(plan->graph, arena, &applied, err));
    PTQ_TRY(ptq_plan_apply(plan, applied, err));
    PTQ_TRY(ptq_fold_constants(applied, false, plan->target, job->engine, err));
    PTQ_TRY(ptq_make_runnable(applied, plan->target, job->engine, arena, &fused, program, err));
    *runnable = (ptq_runnable){applied, fused, *program};
    return PTQ_OK;
}

typedef struct scoring {
    ptq_arena arena;
    ptq_program *program;
    ptq_samples *replayed;
} scoring;

static ptq_status score_with(const ptq_job *job, const ptq_data *data, const ptq_plan *plan,
                             scoring *s, double *sample_db, ptq_error *err)
{
    ptq_trial trial = data->held;
    ptq_comparison comparison;

    PTQ_TRY(ptq_plan_make_runnable(job, plan, &s->arena, &trial.quantized, &s->program, err));
    trial.reference = ptq_loaded_runnable(data->model);
    trial.figures = PTQ_GIVES(TASK_SQNR);
    PTQ_TRY(ptq_stream_replay(trial.samples, &trial.quantized, job->engine, &s->replayed, err));
    trial.quantized_samples = s->replayed;
    PTQ_TRY(ptq_compare(&trial, job->engine, &s->arena, &comparison, err));
    for (size_t i = 0; i < trial.chosen_count; i++)
        sample_db[i] = ptq_comparison_sample_db(&comparison, plan->graph->outputs.count, i);
    return PTQ_OK;
}

ptq_status ptq_plan_score(const ptq_job *job, const ptq_data *data, const ptq_plan *plan,
                          double *sample_db, ptq_error *err)
{
    scoring s = {0};
    const ptq_status status = score_with(job, data, plan, &s, sample_db, err);

    ptq_samples_close(s.replayed);
    ptq_program_free(s.program);
    ptq_arena_free(&s.arena);
    return status;
}
