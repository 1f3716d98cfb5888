#include "check/detections/views.h"

#include <math.h>

static bool holds(const ptq_detector *detector, size_t output, ptq_column_role role)
{
    return detector->layout.of[role].count && detector->layout.of[role].table.output == output;
}

ptq_status ptq_detector_view_find(const ptq_detector *detector, size_t output,
                                  const ptq_output_evidence *evidence, ptq_output_setting setting,
                                  ptq_output_view *view, ptq_error *err)
{
    const ptq_box_layout *layout = &detector->layout;
    const ptq_columns *scores = &layout->of[PTQ_COLUMN_SCORES];
    const bool has_boxes = ptq_box_layout_boxes(layout)->table.output == output;
    const bool has_scores = holds(detector, output, PTQ_COLUMN_SCORES);
    const bool slices = has_boxes && has_scores && !setting.first && !setting.count &&
                        (!setting.kind || setting.kind == PTQ_KIND_SCORES);

    if (detector->chooses_rows || (has_boxes && (!has_scores || setting.kind == PTQ_KIND_BOXES))) {
        setting = (ptq_output_setting){setting.name, setting.place,
                                       has_scores && !has_boxes ? PTQ_KIND_SCORES : PTQ_KIND_BOXES,
                                       PTQ_NO_AXIS, .threshold = NAN};
    } else if (slices) {
        setting.kind = PTQ_KIND_SCORES;
        setting.axis = scores->table.axis;
        setting.first = (int64_t)scores->first;
        setting.count = (int64_t)scores->count;
    } else if (has_scores && !setting.kind && !holds(detector, output, PTQ_COLUMN_BACKGROUND)) {
        setting.kind = PTQ_KIND_SCORES;
        setting.axis = setting.first || setting.count ? setting.axis : PTQ_NO_AXIS;
    } else if (has_scores && !setting.kind && isnan(setting.threshold)) {
        setting.axis = scores->table.axis;
    }
    PTQ_TRY(ptq_output_view_find(evidence, &setting, view, err));
    if (slices && view->rule && holds(detector, output, PTQ_COLUMN_OBJECTNESS) && !view->logits) {
        view->slice.has_objectness = true;
        view->slice.objectness = layout->of[PTQ_COLUMN_OBJECTNESS].first;
    }
    view->detector = has_boxes ? detector : NULL;
    view->has_chosen_rows = detector->chooses_rows;
    view->rule = view->has_chosen_rows ? PTQ_DECIDES_NOTHING : view->rule;
    return PTQ_OK;
}
