#include "check/detections/boxes.h"

#include <math.h>

double ptq_box_area(ptq_box box)
{
    const double width = (double)box.right - box.left, height = (double)box.bottom - box.top;

    return width > 0 && height > 0 ? width * height : 0;
}

double ptq_box_intersection(ptq_box a, ptq_box b)
{
    return ptq_box_area((ptq_box){PTQ_MAX(a.left, b.left), PTQ_MAX(a.top, b.top),
                                  PTQ_MIN(a.right, b.right), PTQ_MIN(a.bottom, b.bottom)});
}

double ptq_box_iou(ptq_box a, ptq_box b)
{
    const double shared = ptq_box_intersection(a, b);

    return shared > 0 ? shared / (ptq_box_area(a) + ptq_box_area(b) - shared) : 0;
}

static float along_side(float at, size_t own, size_t resized, size_t fed)
{
    const double mapped = (at - ptq_image_offset(resized, fed)) * (double)own / (double)resized;

    return (float)fmin(fmax(mapped, 0), (double)own);
}

ptq_box ptq_box_in_image(ptq_box box, const ptq_image_geometry *geometry)
{
    const ptq_image_size own = geometry->own, resized = geometry->resized, fed = geometry->fed;

    return (ptq_box){along_side(box.left, own.width, resized.width, fed.width),
                     along_side(box.top, own.height, resized.height, fed.height),
                     along_side(box.right, own.width, resized.width, fed.width),
                     along_side(box.bottom, own.height, resized.height, fed.height)};
}

static bool is_covered(const ptq_detection *one, const ptq_detection *kept, size_t count,
                       double most_iou)
{
    for (size_t i = 0; i < count; i++)
        if (kept[i].category == one->category && ptq_box_iou(kept[i].box, one->box) > most_iou)
            return true;
    return false;
}

void ptq_suppress(ptq_detections *detections, double most_iou, size_t most)
{
    ptq_detection *items = detections->items;
    size_t kept = 0;

    for (size_t i = 0; i < detections->count && kept < most; i++)
        if (most_iou >= 1 || !is_covered(&items[i], items, kept, most_iou))
            items[kept++] = items[i];
    detections->count = kept;
}
