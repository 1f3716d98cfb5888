/* A job's samples, and which of them are fitted to, held back and checked on. */
#include "data/pushed.h"
#include "job/check/check.h"
#include "job/stream.h"
#include "methods/experts/experts.h"
#include "ops/transformer/experts.h"

ptq_samples_spec ptq_data_spec(const ptq_job *job, const ptq_loaded *model, const char *path)
{
    const ptq_options *options = job->options;
    const ptq_pushed *pushed =
        path == options->calibration.data ? options->pushed.calibration : options->pushed.check;
    ptq_samples_spec spec = ptq_samples_spec_for(options, path, model->model->graph);

    spec.pool = job->engine->pool;
    spec.source = pushed ? &ptq_pushed_source : NULL;
    spec.content = pushed;
    return spec;
}

static ptq_status open_samples(const ptq_job *job, ptq_data *data, const char *path, size_t limit,
                               ptq_samples **samples, ptq_error *err)
{
    ptq_samples_spec spec = ptq_data_spec(job, data->model, path);

    spec.limit = limit;
    spec.shard = data->shard.index;
    spec.shards = data->shard.count;
    if (!path)
        return PTQ_OK;
    PTQ_TRY(ptq_stream_open(&spec, job->options, data->model, job->engine, samples, err));
    if (!ptq_samples_left_over(*samples))
        return PTQ_OK;
    return ptq_warn(job->report, false, err,
                    "the last %zu rows of %s do not fill a batch, and were not used",
                    ptq_samples_left_over(*samples), path);
}

/* Evenly spread samples, of which every eighth is held back, or with under eight the last. */
static ptq_status split_samples(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    const size_t all = ptq_samples_count(data->calibration);
    const size_t count = PTQ_MIN(all, job->options->effort == PTQ_EFFORT_BEST ? 1024 : 256);
    ptq_split *split = &data->split;
    size_t *indices, held = 0;

    PTQ_NEW(indices, &data->arena, count, err);
    *split =
        (ptq_split){data->calibration, indices, .held = PTQ_MAX(count / PTQ_HELD_EVERY, count > 1)};
    for (size_t i = 0; i < count; i++) {
        /* The place among each eight moves, in case the samples come in a repeating order. */
        const bool holds = count < PTQ_HELD_EVERY
                               ? i + 1 == count
                               : i % PTQ_HELD_EVERY == i / PTQ_HELD_EVERY * 3 % PTQ_HELD_EVERY;

        if (holds && held < split->held)
            indices[count - split->held + held++] = i * all / count;
        else
            indices[split->fitted++] = i * all / count;
    }
    data->held = (ptq_trial){.samples = split->samples,
                             .state_sources = ptq_stream_sources(split->samples),
                             .chosen = indices + split->fitted,
                             .chosen_count = split->held,
                             .output_cache = &data->output_cache};
    return PTQ_OK;
}

/* Ranges that knew the held samples would never clip them, and flatter every step. But a few
 * samples are too few to spare. */
static ptq_status skip_held(ptq_data *data, ptq_error *err)
{
    const ptq_split *split = &data->split;

    PTQ_NEW(data->skipped, &data->arena, ptq_samples_count(data->calibration), err);
    for (size_t i = 0; split->fitted + split->held >= PTQ_FEW_SAMPLES && i < split->held; i++)
        data->skipped[split->indices[split->fitted + i]] = true;
    return PTQ_OK;
}

/* All the validation samples, or else a few calibration samples that no solver is fitted to. */
static ptq_status choose_trial(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    enum { BORROWED_SAMPLES = 32 };
    const ptq_options *options = job->options;
    ptq_trial *trial = &data->trial;
    ptq_labels *labels;
    size_t *chosen;

    trial->samples = data->validation ? data->validation : data->calibration;
    trial->state_sources = ptq_stream_sources(trial->samples);
    const bool from_held = !data->validation && data->split.held;
    const size_t count = from_held ? data->split.held : ptq_samples_count(trial->samples);
    trial->chosen_count = data->validation ? count : PTQ_MIN(count, (size_t)BORROWED_SAMPLES);
    PTQ_NEW(chosen, &data->arena, trial->chosen_count, err);
    for (size_t i = 0; i < trial->chosen_count; i++) {
        const size_t at = i * count / trial->chosen_count;

        chosen[i] = from_held ? data->split.indices[data->split.fitted + at] : at;
    }
    trial->chosen = chosen;
    trial->probed_count = trial->chosen_count;
    trial->skipped_tokens = (size_t)options->check.skip_tokens;
    data->trial_path = data->validation ? options->check.data : data->calibration_path;
    trial->output_cache = data->validation ? NULL : &data->output_cache;

    if (!options->check.labels)
        return PTQ_OK;
    PTQ_NEW(labels, &data->arena, 1, err);
    PTQ_TRY(ptq_labels_read(trial->samples, options->check.labels, options->check.labels_path,
                            &data->arena, labels, err));
    *(labels->boxes ? &trial->box_labels : &trial->labels) = labels;
    return PTQ_OK;
}

/* The held samples, or those of a check without any, and then an even spread of the others. A
 * stream's frames are quick and much alike, so it takes more. */
ptq_status ptq_data_choose_evidence(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    enum { MOST_FRAMES = 4096 };
    const size_t most_samples = job->options->effort == PTQ_EFFORT_FAST ? 96 : 256;
    ptq_trial *evidence = &data->evidence;
    size_t *chosen;
    bool *taken;

    *evidence = (ptq_trial){.samples = data->calibration, .output_cache = &data->output_cache};
    if (!data->calibration || ptq_model_is_decoder(data->model->model)) {
        *evidence = data->trial;
        return PTQ_OK;
    }
    evidence->state_sources = ptq_stream_sources(data->calibration);

    const size_t all = ptq_samples_count(data->calibration);
    const size_t spread = PTQ_MIN(all, evidence->state_sources ? MOST_FRAMES : most_samples);
    const size_t first =
        data->split.held ? data->split.held : PTQ_MIN(all, (size_t)PTQ_FEW_SAMPLES);
    PTQ_NEW(chosen, &data->arena, first + spread, err);
    PTQ_NEW(taken, &data->arena, all, err);
    for (size_t i = 0; i < first; i++) {
        chosen[i] = data->split.held ? data->held.chosen[i] : i * all / first;
        taken[chosen[i]] = true;
    }
    evidence->chosen_count = first;
    for (size_t i = 0; i < spread; i++)
        if (!taken[i * all / spread])
            chosen[evidence->chosen_count++] = i * all / spread;
    evidence->chosen = chosen;
    data->first_evidence = first;
    /* The check takes them too, unless it has labels or a metric, which fitting would flatter. */
    if (!data->validation && !job->options->check.labels && !job->options->metric) {
        data->trial.chosen = chosen;
        data->trial.chosen_count = evidence->chosen_count;
    }
    return PTQ_OK;
}

ptq_status ptq_data_open(const ptq_job *job, const ptq_loaded *model, ptq_data *data,
                         ptq_error *err)
{
    const ptq_options *options = job->options;

    data->model = model;
    data->calibration_path = options->calibration.data;
    PTQ_TRY(ptq_requirements_read(options, model->model->graph, &data->baseline, err));
    PTQ_TRY(open_samples(job, data, options->calibration.data, (size_t)options->calibration.samples,
                         &data->calibration, err));
    PTQ_TRY(open_samples(job, data, options->check.data, 0, &data->validation, err));
    PTQ_TRY(ptq_data_review(job, data, err));
    return ptq_data_divide(job, data, err);
}

ptq_status ptq_data_divide(const ptq_job *job, ptq_data *data, ptq_error *err)
{
    if (data->calibration && job->options->effort != PTQ_EFFORT_FAST)
        PTQ_TRY(split_samples(job, data, err));
    data->fits_once = data->split.held && ptq_model_is_decoder(data->model->model);
    if (data->calibration)
        PTQ_TRY(skip_held(data, err));
    return data->calibration || data->validation ? choose_trial(job, data, err) : PTQ_OK;
}

ptq_status ptq_data_survey(const ptq_data *data, size_t index, ptq_digest *digest, size_t *values,
                           ptq_error *err)
{
    const size_t count = data->model->model->graph->inputs.count;
    ptq_arena scratch = {0};
    ptq_tensor *inputs = ptq_arena_alloc(&scratch, count, sizeof *inputs);
    const ptq_status status =
        inputs ? ptq_samples_read(ptq_data_all(data), index, &scratch, inputs, err)
               : ptq_no_memory(err);

    for (size_t i = 0; status == PTQ_OK && i < count; i++) {
        ptq_digest_add_text(digest, ptq_shape_print(&inputs[i].shape).text);
        ptq_digest_add(digest, inputs[i].data, ptq_tensor_bytes(&inputs[i]));
        *values += ptq_tensor_count(&inputs[i]);
    }
    ptq_arena_free(&scratch);
    return status;
}

size_t ptq_rows_to_fit(ptq_plan *plan)
{
    size_t rows = 0;
    ptq_layer matrix;

    PTQ_EACH_NODE (node, plan->graph)
        if (ptq_plan_find_matrix(plan, node, &matrix))
            rows = PTQ_MAX(rows, PTQ_ENOUGH_ROWS_FOR_EACH_INPUT * matrix.columns);
        else if (ptq_node_is_router(node))
            rows = PTQ_MAX(rows, ptq_rows_to_fit_experts(node));
    return rows;
}

void ptq_data_free(ptq_data *data)
{
    ptq_samples_close(data->extended);
    ptq_samples_close(data->calibration);
    ptq_samples_close(data->validation);
    ptq_output_cache_free(&data->output_cache);
    ptq_arena_free(&data->all_statistics.arena);
    ptq_arena_free(&data->baseline.arena);
    ptq_arena_free(&data->arena);
    *data = (ptq_data){0};
}
