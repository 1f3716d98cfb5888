#include "check/detections/recognize.h"
#include "check/detections/views.h"
#include "check/kinds/output_kinds.h"
#include "check/token_mask.h"
#include "config/nearest.h"
#include "data/folder.h"
#include "exec/runner.h"
#include "job/check/check.h"
#include "report/text.h"

#include <string.h>

typedef struct viewer {
    const ptq_job *job;
    ptq_data *data;
    ptq_trial *trial;
    const ptq_graph *graph;
    ptq_arena arena;
    ptq_runner *runner; /* NULL where the trial holds the outputs */
    ptq_token_model tokens;
    ptq_output_evidence *evidence; /* for each output */
    size_t samples, values;        /* in all of that */
} viewer;

ptq_status ptq_output_index(const ptq_graph *graph, const char *name, const char *place,
                            size_t *index, ptq_error *err)
{
    ptq_nearest nearest = {.wanted = name};

    for (*index = 0; *index < graph->outputs.count; ++*index) {
        const char *own = graph->outputs.items[*index]->name;

        if (strcmp(own, name) == 0)
            return PTQ_OK;
        ptq_nearest_offer(&nearest, own, strlen(own));
    }
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: the model has no output '%s'; the nearest are %s",
                    place, name, ptq_nearest_print(&nearest).text);
}

static bool is_state(const ptq_options *options, const ptq_value *output)
{
    for (size_t i = 0; i < options->calibration.state.count; i++) {
        const char *name = options->calibration.state.items[i].value;

        if (strcmp(name, output->name) == 0 || (output->alias && strcmp(name, output->alias) == 0))
            return true;
    }
    return false;
}

static ptq_status keep_output(viewer *v, size_t index, const ptq_tensor *inputs,
                              const ptq_tensor *output, ptq_error *err)
{
    ptq_output_evidence *evidence = &v->evidence[index];
    const ptq_value *value = v->graph->outputs.items[index];
    const ptq_token_mask mask =
        ptq_token_mask_of_output(&v->tokens.padding, inputs, value, &output->shape);
    ptq_tensor kept;

    if (!evidence->value)
        *evidence = (ptq_output_evidence){
            value, inputs, v->graph->inputs.count,
            .predicts_tokens = ptq_predicts_tokens(&v->tokens, inputs, &output->shape),
            .is_state = is_state(v->job->options, value)};
    PTQ_TRY(ptq_tensor_load(output, PTQ_F32, &v->arena, &kept, err));
    PTQ_TRY(ptq_blank_padding(&mask, &kept, &v->arena, err));
    v->values += ptq_tensor_count(&kept);
    /* The runner's next sample takes the place of this one. */
    if (kept.data == output->data && ptq_tensor_count(&kept))
        PTQ_TRY_MEMORY(kept.data = ptq_arena_copy(&v->arena, kept.data, ptq_tensor_bytes(&kept)),
                       err);
    PTQ_PUSH(evidence->samples, &v->arena, err, kept);
    return PTQ_OK;
}

static ptq_status add_sample(viewer *v, size_t sample, ptq_error *err)
{
    enum { FIRST_TOKENS = 8 };
    const ptq_trial *trial = v->trial;
    ptq_float_run run;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, &v->arena, v->graph->inputs.count, err);
    PTQ_TRY(ptq_samples_read_finite(trial->samples, sample, &v->arena, inputs, err));
    /* A language model's first tokens show what it predicts, and this run has only one thread. */
    if (ptq_model_predicts_tokens(v->data->model->model) && !trial->labels)
        inputs->shape = (ptq_shape){2, {1, PTQ_MIN(inputs->shape.dims[1], FIRST_TOKENS)}};
    if (v->runner) {
        PTQ_TRY_AT(ptq_runner_run(v->runner, inputs, NULL, err), err, "sample %zu (%s)", sample,
                   ptq_samples_place(trial->samples, sample).text);
        run.outputs = ptq_runner_outputs(v->runner);
    } else {
        PTQ_TRY(ptq_output_cache_get(trial->output_cache, sample, false, &v->arena, &run, err));
    }
    for (size_t i = 0; i < v->graph->outputs.count; i++)
        PTQ_TRY(keep_output(v, i, inputs, &run.outputs[i], err));
    for (size_t i = 0; i < v->graph->inputs.count; i++)
        v->values += ptq_tensor_count(&inputs[i]);
    return PTQ_OK;
}

/* Goes on from the samples that it has, until it holds `enough` values. */
static ptq_status gather_evidence(viewer *v, size_t enough, ptq_error *err)
{
    enum { MOST_SAMPLES = 8 };
    const ptq_options *options = v->job->options;
    const ptq_trial *trial = v->trial;
    const size_t count = PTQ_MIN(trial->chosen_count, (size_t)MOST_SAMPLES);

    for (; v->samples < count && v->values < enough; v->samples++) {
        PTQ_TRY(ptq_pool_poll(v->job->engine->pool, err));
        PTQ_TRY_AT(add_sample(v, trial->chosen[v->samples * trial->chosen_count / count], err), err,
                   "running %s on %s", options->model,
                   v->trial == &v->data->held ? v->data->calibration_path : v->data->trial_path);
    }
    return PTQ_OK;
}

static ptq_output_setting setting_of(const viewer *v, size_t index)
{
    return ptq_options_of_output(v->job->options, v->evidence[index].value->name);
}

static ptq_decisions first_decisions(const viewer *v, size_t index, const ptq_output_view *view)
{
    ptq_tensor scores = v->evidence[index].samples.items[0]; /* only its shape is used */

    if (view->slice.count)
        scores.shape.dims[scores.shape.rank + view->axis] = (int64_t)view->slice.count;
    return ptq_decisions_of(view, &scores);
}

static bool fits_labels(const viewer *v, size_t index, const ptq_output_view *view)
{
    const ptq_trial *trial = v->trial;
    const size_t *first = &trial->labels->first[trial->chosen[0]];

    return first_decisions(v, index, view).count == first[1] - first[0];
}

/* Labels show that an output holds classes, whatever it looked like. The config has the last word.
 */
static ptq_status view_as_classes(const viewer *v, size_t index, ptq_output_view *view,
                                  ptq_error *err)
{
    ptq_output_setting setting = setting_of(v, index);

    if (view->rule || setting.kind)
        return PTQ_OK;
    setting.kind = PTQ_KIND_CLASSES;
    return ptq_output_view_find(&v->evidence[index], &setting, view, err);
}

/* Among those that decide once for each label, an output that looks like classes goes first. */
static ptq_status find_labelled(const viewer *v, const ptq_output_view *views, size_t *found,
                                ptq_error *err)
{
    const ptq_values *outputs = &v->graph->outputs;
    size_t other = *found = outputs->count;

    for (int by_looks = 1; by_looks >= 0 && *found == outputs->count; by_looks--)
        for (size_t i = 0; i < outputs->count; i++) {
            ptq_output_view view = views[i];

            if (!by_looks)
                PTQ_TRY(view_as_classes(v, i, &view, err));
            if (fits_labels(v, i, &view))
                *(*found < i ? &other : found) = i;
        }
    if (other < outputs->count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: the labels could belong to output '%s' or to '%s'; name the right one "
                        "in check.labels_output",
                        ptq_config_name(v->job->options), outputs->items[*found]->name,
                        outputs->items[other]->name);
    *found = *found < outputs->count ? *found : 0; /* whose shape the error then gives */
    return PTQ_OK;
}

/* A folder that is missing or too many would shift the labels of all those after it. */
static ptq_status check_class_folders(viewer *v, size_t classes, ptq_error *err)
{
    const ptq_options *options = v->job->options;
    const char *path = v->data->trial_path;
    const ptq_samples *samples = v->trial->samples;
    ptq_folder folder;

    if (!classes || !(ptq_samples_are_images(samples) || ptq_samples_are_audio(samples)) ||
        strcmp(options->check.labels, "subfolders") != 0)
        return PTQ_OK;
    PTQ_TRY(ptq_folder_list(path, false, &v->arena, &folder, err));
    if (folder.subfolders.count == classes)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "%s: it has %zu subfolder%s, but the model has %zu classes, and the folders "
                    "stand for them in name order; give each class one folder, even if it is "
                    "empty, or name a CSV file in check.labels",
                    path, folder.subfolders.count, ptq_plural(folder.subfolders.count), classes);
}

static ptq_status attach_labels(viewer *v, ptq_output_view *views, ptq_error *err)
{
    const ptq_options *options = v->job->options;
    ptq_trial *trial = v->trial;
    size_t index;

    PTQ_TRY(options->check.labels_output ? ptq_output_index(v->graph, options->check.labels_output,
                                                            ptq_config_name(options), &index, err)
                                         : find_labelled(v, views, &index, err));
    PTQ_TRY(view_as_classes(v, index, &views[index], err));
    if (!fits_labels(v, index, &views[index]))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: labels need an output with one decision for each, such as a score for "
                        "each class, but '%s' has shape %s; leave out check.labels, or set "
                        "check.labels_output and that output's kind under outputs",
                        ptq_config_name(options), v->evidence[index].value->name,
                        ptq_shape_print(&v->evidence[index].samples.items[0].shape).text);
    trial->labelled_output = index;
    trial->labelled_classes = first_decisions(v, index, &views[index]).classes;
    return check_class_folders(v, trial->labelled_classes, err);
}

static ptq_status find_detector(viewer *v, size_t enough, ptq_error *err)
{
    const ptq_options *options = v->job->options;

    if (ptq_may_be_detector(v->graph, v->evidence))
        PTQ_TRY(gather_evidence(v, enough, err));
    PTQ_TRY(ptq_detector_recognize(v->graph, v->evidence, options, &v->data->arena,
                                   &v->trial->detector, err));
    if (v->trial->detector || !v->trial->box_labels)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_CONFIG, "%s: check.labels has boxes, but " PTQ_NO_DETECTOR,
                    ptq_config_name(options));
}

static ptq_status view_each(viewer *v, size_t enough, ptq_output_view *views, ptq_error *err)
{
    const ptq_detector *detector = v->trial->detector;

    PTQ_TRY(gather_evidence(v, enough, err));
    for (size_t i = 0; i < v->graph->outputs.count; i++) {
        const ptq_output_setting setting = setting_of(v, i);

        PTQ_TRY(detector && detector->words[i]
                    ? ptq_detector_view_find(detector, i, &v->evidence[i], setting, &views[i], err)
                    : ptq_output_view_find(&v->evidence[i], &setting, &views[i], err));
    }
    return PTQ_OK;
}

static bool may_have_background(const viewer *v, const ptq_output_view *views)
{
    for (size_t i = 0; i < v->graph->outputs.count; i++)
        if (views[i].kind != PTQ_KIND_TOKENS && first_decisions(v, i, &views[i]).count > 1)
            return true;
    return false;
}

static ptq_status find_views(viewer *v, ptq_error *err)
{
    /* One large picture shows an output's kind, but not what is usual among the pictures. */
    enum { VALUES_FOR_KINDS = 1 << 18, VALUES_FOR_BACKGROUND = 1 << 23 };
    ptq_trial *trial = v->trial;
    ptq_output_view *views;

    PTQ_NEW(v->evidence, &v->arena, v->graph->outputs.count, err);
    PTQ_NEW(views, &v->data->arena, v->graph->outputs.count, err);
    PTQ_TRY(ptq_token_model_find(v->graph, &v->arena, &v->tokens, err));
    if (!ptq_output_cache_holds(trial->output_cache, trial->chosen, trial->chosen_count))
        PTQ_TRY(ptq_runner_create(v->data->model->program, &v->runner, err));
    PTQ_TRY(gather_evidence(v, VALUES_FOR_KINDS, err));
    PTQ_TRY(find_detector(v, VALUES_FOR_BACKGROUND, err));
    PTQ_TRY(view_each(v, VALUES_FOR_KINDS, views, err));
    if (v->values >= VALUES_FOR_KINDS && may_have_background(v, views))
        PTQ_TRY(view_each(v, VALUES_FOR_BACKGROUND, views, err));
    trial->views = views;
    return trial->labels && v->graph->outputs.count ? attach_labels(v, views, err) : PTQ_OK;
}

ptq_status ptq_view_outputs(const ptq_job *job, ptq_data *data, ptq_trial *trial, ptq_error *err)
{
    viewer v = {.job = job, .data = data, .trial = trial, .graph = data->model->model->graph};
    const ptq_status status = trial->views ? PTQ_OK : find_views(&v, err);

    ptq_runner_free(v.runner);
    ptq_arena_free(&v.arena);
    return status;
}
