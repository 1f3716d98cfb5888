/* Labelled boxes, as COCO's JSON and as one of YOLO's text files. */
#include "fuzzing.h"

#include "check/detections/average_precision.h"

#include <math.h>

/* Finding exactly what is labelled is never wrong. */
static void score_against_itself(const ptq_annotations *labels, ptq_arena *arena)
{
    ptq_labelled_image image = {.labels = *labels};
    ptq_detections *found = &image.found[PTQ_FLOAT_MODEL];
    ptq_map_comparison map;
    ptq_error err = {""};

    found->items = ptq_arena_alloc(arena, labels->objects.count, sizeof *found->items);
    for (; found->items && found->count < PTQ_MIN(labels->objects.count, 200); found->count++) {
        const ptq_annotation *object = &labels->objects.items[found->count];
        const ptq_box box = object->box;

        fuzz_require(box.left <= box.right && box.top <= box.bottom && isfinite(ptq_box_area(box)),
                     "a box is inside out, or endless");
        found->items[found->count] = (ptq_detection){box, 1, object->rank};
    }
    if (fuzz_passes(ptq_map_compare(&image, 1, NULL, &map, &err), &err) && map.objects)
        fuzz_require(map.of[PTQ_FLOAT_MODEL].mean <= 1 && map.of[PTQ_QUANTIZED_MODEL].mean == 0,
                     "an average precision is out of range");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_save("labels", data, size);
    ptq_arena arena = {0};
    ptq_error err = {""};
    ptq_coco_images images;
    ptq_annotations boxes;

    if (fuzz_passes(ptq_coco_read(path.text, &arena, &images, &err), &err))
        for (size_t i = 0; i < images.count; i++)
            score_against_itself(&images.items[i].boxes, &arena);
    if (fuzz_passes(ptq_yolo_read(path.text, &arena, &boxes, &err), &err))
        score_against_itself(&boxes, &arena);
    ptq_arena_free(&arena);
    return 0;
}
