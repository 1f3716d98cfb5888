/* An image as the model gets it, made small, with what both models find in it. */
#ifndef PTQ_CHECK_VISUALS_PICTURE_H
#define PTQ_CHECK_VISUALS_PICTURE_H

#include "check/visuals/overlay.h"

typedef struct ptq_drawn_box {
    ptq_box box; /* in the pixels of the input */
    float score;
    bool is_float, has_partner;
    int64_t category;
} ptq_drawn_box;

typedef struct ptq_picture {
    const char *name;
    const char *jpeg;       /* in base 64 */
    uint64_t width, height; /* of the input */
    uint64_t found, lost, added;
    double iou;
    PTQ_LIST(ptq_drawn_box) boxes;
    const char *mask; /* a digit for each ptq_pixel_outcome, row by row; NULL for a detector */
    uint64_t mask_width;
} ptq_picture;

typedef struct ptq_picture_source {
    const ptq_image_port *port;
    const ptq_tensor *inputs;
    size_t image; /* within the batch */
    /* What made the input of a file. With NULL, its values are stretched from black to white. */
    const ptq_image_options *options;
} ptq_picture_source;

/* Fills all but the name. */
ptq_status ptq_picture_draw(const ptq_picture_source *source, const ptq_overlay *overlay,
                            ptq_arena *scratch, ptq_arena *arena, ptq_picture *picture,
                            ptq_error *err);

#endif
