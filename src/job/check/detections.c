/* What the report says of a detector, beyond the figures of its outputs. */
#include "job/check/check.h"
#include "report/text.h"

/* Below this mAP at an IoU of a half, the labels are not of what the model finds. */
static const double least_map = 0.01;

static ptq_status refuse_useless_labels(const ptq_data *data, const ptq_map_comparison *map,
                                        ptq_error *err)
{
    if (!map->objects)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: check.labels gives no objects for the checked images, so there is no "
                        "mAP; set check.data to images with something to find",
                        data->trial_path);
    if (map->of[PTQ_FLOAT_MODEL].at_half >= least_map)
        return PTQ_OK;

    const ptq_detector *detector = data->trial.detector;
    const size_t output = ptq_box_layout_boxes(&detector->layout)->table.output;
    return ptq_fail(
        err, PTQ_ERR_DATA,
        "%s: the float model's mAP at an IoU of 0.5 is %s, so no loss could show; make "
        "sure that images is set as in training, and that output '%s' has {columns: %s, "
        "units: %s}, or correct that under outputs",
        data->trial_path, ptq_percent_figure(map->of[PTQ_FLOAT_MODEL].at_half).text,
        data->model->model->graph->outputs.items[output]->name, detector->words[output],
        detector->is_normalized ? "normalized" : "pixels");
}

ptq_status ptq_report_detector(const ptq_job *job, const ptq_data *data,
                               const ptq_comparison *comparison, ptq_error *err)
{
    const ptq_detector *detector = data->trial.detector;
    const ptq_map_comparison *map = &comparison->map;
    const ptq_map *before = &map->of[PTQ_FLOAT_MODEL], *after = &map->of[PTQ_QUANTIZED_MODEL];
    ptq_report *report = job->report;

    report->detector = (ptq_detector_report){detector->is_normalized ? "normalized" : "pixels",
                                             detector->threshold, detector->nms_iou};
    for (size_t i = 0; i < report->outputs.count; i++)
        if (detector->words[i])
            PTQ_TRY_MEMORY(report->outputs.items[i].columns =
                               ptq_arena_printf(&report->arena, "%s", detector->words[i]),
                           err);
    if (!data->trial.box_labels)
        return PTQ_OK;
    PTQ_TRY(refuse_useless_labels(data, map, err));
    report->accuracy = (ptq_accuracy_report){before->mean, after->mean, before->interval,
                                             after->interval, map->drop_interval};
    report->map = (ptq_map_report){map->objects, map->numbering,  before->mean,
                                   after->mean,  before->at_half, after->at_half};
    return PTQ_OK;
}
