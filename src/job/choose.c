/* The higher efforts: steps beyond the first candidate. No step helps every model, so each is
 * kept only where the held samples score better with it. */
#include "base/files/temporary.h"
#include "config/tuning.h"
#include "job/stages.h"
#include "methods/sequential/sequential.h"
#include "report/text.h"

#include <math.h>

typedef struct refining {
    const ptq_job *job;
    const ptq_data *data;
    const ptq_calibrated *source;
    ptq_choice *choice;
    const double *best_db; /* of the best candidate, for each held sample */
    ptq_breadth breadth;   /* of a fit that is not thorough */
    bool refits;
    bool fits_each; /* fitting removes most of the weights' noise, so rivals compare better after it
                     */
    ptq_candidate rival; /* without a start while there is none */
} refining;

/* A plan on the held samples, beside the best candidate. */
typedef struct score {
    double *sample_db;
    double mean, gain, standard_error;
} score;

static ptq_status score_plan(const refining *r, const ptq_plan *plan, score *s, ptq_error *err)
{
    const size_t count = r->data->split.held;
    double squares = 0;

    *s = (score){0};
    PTQ_NEW(s->sample_db, &r->choice->arena, count, err);
    PTQ_TRY(ptq_plan_score(r->job, r->data, plan, s->sample_db, err));
    for (size_t i = 0; i < count; i++) {
        const double change = r->best_db ? s->sample_db[i] - r->best_db[i] : NAN;

        s->mean += s->sample_db[i] / (double)count;
        s->gain += change / (double)count;
        squares += change * change / (double)count;
    }
    if (count > 1)
        s->standard_error = sqrt(fmax(squares - s->gain * s->gain, 0) / (double)(count - 1));
    return PTQ_OK;
}

static ptq_status record_step(refining *r, const char *name, const score *s, bool kept,
                              ptq_error *err)
{
    ptq_report *report = r->job->report;

    r->best_db = kept ? s->sample_db : r->best_db;
    PTQ_PUSH(report->steps, &report->arena, err, (ptq_step_report){name, s->mean, s->gain, kept});
    return PTQ_OK;
}

static ptq_status judge_step(refining *r, const char *name, const ptq_plan *plan, double bar,
                             bool *kept, ptq_error *err)
{
    score s;

    PTQ_TRY(score_plan(r, plan, &s, err));
    *kept = !r->best_db || s.gain > bar * s.standard_error;
    return record_step(r, name, &s, *kept, err);
}

static ptq_status fit(const refining *r, ptq_plan *plan, ptq_breadth breadth, ptq_error *err)
{
    const ptq_fitting fitting = {ptq_round_gptq, .refits = r->refits, .breadth = breadth,
                                 .weighs_by_loss = breadth == PTQ_SEARCH_THOROUGH,
                                 .weight_cache = ptq_choice_next_pass(r->choice)};

    return ptq_plan_sequentially(plan, &r->data->split, fitting, r->job->engine, err);
}

static ptq_status try_fitting(refining *r, const char *name, bool thorough, ptq_error *err)
{
    ptq_plan *plan = &r->choice->best.plan;
    ptq_node_plan *before = ptq_arena_copy(&plan->arena, plan->nodes,
                                           (plan->graph->values.count + 1) * sizeof *plan->nodes);
    bool kept;

    PTQ_TRY_MEMORY(before, err);
    PTQ_TRY(fit(r, plan, thorough ? PTQ_SEARCH_THOROUGH : r->breadth, err));
    PTQ_TRY(judge_step(r, name, plan, ptq_usual_step_bar, &kept, err));
    for (size_t id = 0; id < plan->graph->values.count; id++)
        before[id].underdetermined = plan->nodes[id].underdetermined;
    plan->nodes = kept ? plan->nodes : before;
    return PTQ_OK;
}

static void dismiss_loser(refining *r, bool rival_won)
{
    if (rival_won) {
        const ptq_candidate loser = r->choice->best;

        r->choice->best = r->rival;
        r->rival = loser;
    }
    ptq_candidate_free(&r->rival);
}

/* Does nothing without a rival. */
static ptq_status try_rival(refining *r, const char *name, double bar, ptq_error *err)
{
    bool kept;

    if (!r->rival.start)
        return PTQ_OK;
    if (r->fits_each)
        PTQ_TRY(fit(r, &r->rival.plan, r->breadth, err));
    PTQ_TRY(judge_step(r, name, &r->rival.plan, bar, &kept, err));
    dismiss_loser(r, kept);
    return PTQ_OK;
}

/* Fitting is most of the job's time. A rival that is well ahead without it stays ahead, so the
 * plain candidate need not be fitted. A light search changes less: before it a rival only has to be
 * worth keeping, and one that is well behind cannot win. */
static ptq_status judge_before_fitting(refining *r, const char *name, ptq_error *err)
{
    score s;

    if (!r->rival.start || r->data->split.held < 2) /* one sample shows no standard error */
        return PTQ_OK;

    PTQ_TRY(score_plan(r, &r->rival.plan, &s, err));

    const bool light = r->breadth == PTQ_SEARCH_LIGHT;
    const double clear = fmax(ptq_clear_lead_db, ptq_clear_lead_standard_errors * s.standard_error);
    const bool won = s.gain > (light ? ptq_usual_step_bar * s.standard_error : clear);
    if (!won && !(light && s.gain < -clear))
        return PTQ_OK;
    dismiss_loser(r, won);
    return record_step(r, name, &s, won, err);
}

/* Leaves no rival where equalization changes nothing. */
static ptq_status make_equalized_rival(refining *r, ptq_error *err)
{
    const ptq_calibrated *source = r->source;
    ptq_calibrated *start = &r->choice->transformed;
    ptq_transform_call call = ptq_transform_call_for(r->job, r->data);
    ptq_plan plan;

    call.plan = &plan;
    call.probed = &r->data->split;
    call.arena = &start->arena;
    call.cache = ptq_choice_rescaled_weights(r->choice);

    ptq_status status = ptq_plan_modes(&plan, source->graph, r->job->options,
                                       r->data->model->target, source->known, err);
    if (status == PTQ_OK)
        status = ptq_cle(&call, err);
    ptq_arena_free(&plan.arena);
    if (status != PTQ_OK || !call.graph)
        return status;
    start->graph = call.graph;
    start->transformed = true;
    PTQ_TRY(ptq_calibrate_again(r->job, r->data, call.statistics, start, err));
    return ptq_candidate_make(r->job, r->data, start, 0, r->choice, &r->rival, err);
}

/* The best candidate anew, with one more step that goes by gradients. Such a step may clip more, so
 * it has to win. Nothing is tried where it found nothing to change. */
static ptq_status try_guided(refining *r, const char *name, int step, ptq_error *err)
{
    const ptq_candidate *best = &r->choice->best;

    PTQ_TRY(ptq_candidate_make(r->job, r->data, best->start, best->guided | step, r->choice,
                               &r->rival, err));
    if (r->rival.guided != (best->guided | step))
        ptq_candidate_free(&r->rival);
    return try_rival(r, name, 0, err);
}

static bool has_int4(const ptq_plan *plan)
{
    PTQ_EACH_NODE (node, plan->graph)
        if (ptq_plan_of(plan, node)->weights &&
            ptq_plan_of(plan, node)->weights->storage->bits == 4)
            return true;
    return false;
}

/* Whether the weights are all int8 without blocks, and mostly meet activations that are rounded as
 * coarsely. Their own errors are then the smaller part, and a light search removes about as much as
 * any. */
static bool is_mostly_int8(const ptq_plan *plan)
{
    size_t layers = 0, static_layers = 0;

    PTQ_EACH_NODE (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        const ptq_qmatrix *weights = chosen->weights;

        if (!weights || chosen->mode == PTQ_TABLE)
            continue;
        if (weights->storage->bits != 8 || weights->grid.levels ||
            weights->grid.block < weights->columns)
            return false;
        layers++;
        static_layers +=
            chosen->mode == PTQ_STATIC && chosen->scheme.activations.type == PTQ_ACTIVATIONS_INT8;
    }
    return 2 * static_layers > layers;
}

/* Whether a matrix sees so few tokens, as in short sentences, that none can be left out. */
static bool lacks_tokens(const ptq_plan *plan)
{
    PTQ_EACH_NODE (node, plan->graph) {
        ptq_layer layer;
        const ptq_tensor_stats *input =
            ptq_layer_find(node, &layer) && !layer.convolves
                ? ptq_statistics_of(plan->statistics, node->inputs.items[0])
                : NULL;

        if (input && input->positions > plan->statistics->samples &&
            input->positions < PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * layer.columns)
            return true;
    }
    return false;
}

static ptq_status refine(refining *r, ptq_error *err)
{
    const bool best = r->job->options->effort == PTQ_EFFORT_BEST;
    const ptq_candidate *candidate = &r->choice->best;
    const bool small = ptq_pass_products(candidate->plan.graph, candidate->plan.statistics) <
                       ptq_small_pass_products;
    bool kept;

    /* A large int8 model's errors are mostly the activations' noise, which no refit removes. */
    r->refits = small || has_int4(&candidate->plan);
    r->fits_each = small;
    r->breadth = !best && is_mostly_int8(&candidate->plan) && !lacks_tokens(&candidate->plan)
                     ? PTQ_SEARCH_LIGHT
                     : PTQ_SEARCH_USUAL;
    PTQ_TRY(judge_step(r, "statistics alone", &candidate->plan, 0, &kept, err));
    PTQ_TRY(make_equalized_rival(r, err));
    if (r->fits_each && !best)
        PTQ_TRY(judge_before_fitting(r, "equalization", err));
    if (r->fits_each)
        PTQ_TRY(try_fitting(r, "fitting layers", false, err));
    PTQ_TRY(try_rival(r, "equalization", ptq_usual_step_bar, err));
    if (best || candidate->is_smoothed)
        PTQ_TRY(try_guided(r, "smoothing by gradients", PTQ_GUIDED_SMOOTHING, err));
    if (best && ptq_plan_has_static_node(&candidate->plan))
        PTQ_TRY(try_guided(r, "ranges by gradients", PTQ_GUIDED_RANGES, err));
    if (best || !r->fits_each)
        PTQ_TRY(try_fitting(r, best ? "fitting layers thoroughly" : "fitting layers", best, err));
    return PTQ_OK;
}

static size_t count_constant_channels(const ptq_tensor_stats *stats)
{
    size_t count = 0;

    for (size_t c = 0; stats && c < stats->channel_count; c++)
        count += stats->channels[c].min == stats->channels[c].max;
    return count;
}

static ptq_status note_layers(ptq_report *report, size_t count, const char *noun,
                              const ptq_node *first, const char *text, ptq_error *err)
{
    if (!first)
        return PTQ_OK;

    const ptq_note note = {ptq_arena_printf(&report->arena, "%zu %s%s, from '%s' on, %s", count,
                                            noun, ptq_plural(count),
                                            ptq_short_name(ptq_node_label(first)).text, text)};
    PTQ_TRY_MEMORY(note.text, err);
    PTQ_PUSH(report->notes, &report->arena, err, note);
    return PTQ_OK;
}

/* Tells what the samples could not show the solver. */
static ptq_status note_gaps(const ptq_job *job, const ptq_data *data, const ptq_plan *plan,
                            ptq_error *err)
{
    const ptq_split *split = &data->split;
    const size_t samples = split->fitted + split->held;
    const ptq_node *singular = NULL, *dead = NULL;
    size_t singular_count = 0, dead_count = 0;

    PTQ_EACH_NODE_DEEP (node, plan->graph) {
        const ptq_node_plan *chosen = ptq_plan_of(plan, node);
        const size_t constant = chosen->weights && plan->statistics
                                    ? count_constant_channels(ptq_statistics_of(
                                          plan->statistics, node->inputs.items[0]))
                                    : 0;

        singular = singular || !chosen->underdetermined ? singular : node;
        singular_count += chosen->underdetermined;
        dead = dead || !constant ? dead : node;
        dead_count += constant;
    }
    if (samples < PTQ_FEW_SAMPLES && !data->fits_once) /* which has neither ranges nor steps */
        PTQ_TRY(ptq_warn(
            job->report, false, err,
            "with %zu calibration sample%s, %zu held back, the ranges and the choice of steps are "
            "unsure; a hundred or more are better",
            samples, ptq_plural(samples), split->held));
    PTQ_TRY(note_layers(job->report, singular_count, "layer", singular,
                        "saw fewer rows than inputs, so the Hessian is singular and the fit is "
                        "damped; more samples may gain a little",
                        err));
    return note_layers(job->report, dead_count, "input channel", dead,
                       "never varied in the samples; weights that read such a channel are rounded "
                       "without a fit",
                       err);
}

static ptq_status warn_of_savings(const ptq_job *job, const ptq_plan *plan, ptq_error *err)
{
    ptq_buffer text = {0};

    ptq_savings_describe(&plan->savings, job->options, plan->graph->resident, &text);

    ptq_status status = ptq_buffer_check(&text, err);
    if (status == PTQ_OK && text.size)
        status = ptq_warn(job->report, false, err, "%s", text.data);
    ptq_buffer_free(&text);
    return status;
}

/* Each candidate may have a float copy of the weights, of which a stage needs one layer at a time.
 * They stay in memory where no file can be made. */
static void open_rescaled_weights(const ptq_data *data, ptq_growing_file *file)
{
    enum { MOST_BYTES_IN_MEMORY = 16 << 20 };
    ptq_error ignored;

    if (ptq_model_bytes(data->model->model) > MOST_BYTES_IN_MEMORY &&
        ptq_temporary_open(&file->descriptor, &ignored) == PTQ_OK)
        file->path = ptq_scratch_folder();
}

ptq_status ptq_choose(const ptq_job *job, const ptq_data *data, const ptq_calibrated *calibrated,
                      ptq_choice *choice, ptq_error *err)
{
    refining r = {.job = job, .data = data, .source = calibrated, .choice = choice};
    ptq_weight_cache *cache = &choice->weight_cache;

    PTQ_TRY(ptq_resume_open(job, data, cache, err));
    open_rescaled_weights(data, &choice->rescaled.file);
    PTQ_TRY(ptq_candidate_make(job, data, calibrated, 0, choice, &choice->best, err));

    const bool refines = data->split.held && !data->fits_once && !calibrated->qat;
    const ptq_status status = refines ? refine(&r, err) : PTQ_OK;
    ptq_candidate_free(&r.rival);
    PTQ_TRY(status);
    PTQ_TRY(warn_of_savings(job, &choice->best.plan, err));
    if (cache->resumed)
        PTQ_TRY(ptq_warn(job->report, false, err, "resumed with %zu layer%s from %s",
                         cache->resumed, ptq_plural(cache->resumed), cache->folder));
    return data->split.samples && !calibrated->qat ? note_gaps(job, data, &choice->best.plan, err)
                                                   : PTQ_OK;
}

void ptq_choice_free(ptq_choice *choice)
{
    ptq_candidate_free(&choice->best);
    ptq_weight_cache_close(&choice->weight_cache, false);
    ptq_weight_cache_close(&choice->rescaled, false);
    ptq_calibrated_free(&choice->transformed);
    ptq_arena_free(&choice->arena);
}
