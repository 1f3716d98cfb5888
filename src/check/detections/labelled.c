#include "check/detections/labelled.h"

#include "data/images/files.h"

#include <math.h>

/* Ultralytics' settings for validation. Unlikely boxes can only add to the average precision. */
static const double least_score = 0.001;
enum { MOST_DETECTIONS = 300 };

/* An image may have been shrunk since it was labelled, but not cut or turned. */
static ptq_status scale_labels(ptq_annotations *labels, ptq_image_size size, ptq_arena *arena,
                               ptq_error *err)
{
    const double width = (double)size.width, height = (double)size.height;
    const bool has_size = labels->width > 0 && labels->height > 0;
    const double across = labels->is_normalized ? width : has_size ? width / labels->width : 1;
    const double down = labels->is_normalized ? height : has_size ? height / labels->height : 1;
    const ptq_annotation *given = labels->objects.items;

    if (has_size && !(fabs(labels->height * across - height) <= 1 + 0.02 * height))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "it is %zu by %zu pixels once upright, but its labels are for %g by %g; "
                        "label the same image, or remove its EXIF orientation",
                        size.width, size.height, labels->width, labels->height);
    PTQ_NEW(labels->objects.items, arena, labels->objects.count, err);
    for (size_t i = 0; i < labels->objects.count; i++) {
        const ptq_box box = given[i].box;

        labels->objects.items[i] = given[i];
        labels->objects.items[i].box =
            (ptq_box){(float)(box.left * across), (float)(box.top * down),
                      (float)(box.right * across), (float)(box.bottom * down)};
    }
    return PTQ_OK;
}

ptq_status ptq_label_detections(const ptq_detector_run *run, const ptq_samples *samples,
                                size_t sample, const ptq_labels *labels, ptq_arena *arena,
                                ptq_labelled_image *images, ptq_error *err)
{
    for (size_t i = 0; i < run->batch.images; i++) {
        const size_t row = labels->first[sample] + i;
        ptq_image_geometry geometry;

        images[i].labels = labels->boxes[row];
        PTQ_TRY(ptq_image_geometry_of_row(samples, row, &geometry, err));
        PTQ_TRY_AT(scale_labels(&images[i].labels, geometry.own, arena, err), err, "%s",
                   ptq_image_path_of_row(samples, row));
        for (ptq_which_model model = 0; model < PTQ_BOTH_MODELS; model++) {
            const ptq_detection_query query = {model, i, least_score, MOST_DETECTIONS};
            ptq_detections *found = &images[i].found[model];

            PTQ_TRY(ptq_detect(run, query, arena, found, err));
            for (size_t j = 0; j < found->count; j++)
                found->items[j].box = ptq_box_in_image(found->items[j].box, &geometry);
        }
    }
    return PTQ_OK;
}
