/* The objects that people marked in images: COCO's JSON, and YOLO's text files. */
#ifndef PTQ_DATA_ANNOTATIONS_H
#define PTQ_DATA_ANNOTATIONS_H

#include "base/files/paths.h"
#include "data/folder.h"

typedef struct ptq_box {
    float left, top, right, bottom;
} ptq_box;

typedef struct ptq_annotation {
    ptq_box box;
    int32_t id;    /* of its category */
    int32_t rank;  /* of that among the categories' ids, which may have gaps */
    bool is_crowd; /* a region of many objects, in which nothing is right or wrong */
} ptq_annotation;

/* Of one image. */
typedef struct ptq_annotations {
    PTQ_LIST(ptq_annotation) objects;
    bool is_normalized;   /* the boxes are fractions of the image's sides, and not pixels */
    double width, height; /* of the image that was labelled; 0 where the file does not say */
    size_t order;         /* among the images' ids, by which COCO's evaluation breaks ties */
} ptq_annotations;

enum { PTQ_MOST_CATEGORY_ID = INT32_MAX - 1 };

static inline bool ptq_is_annotations_path(const char *path)
{
    return ptq_path_has_extension(path, ".json") || ptq_is_folder(path);
}

typedef struct ptq_coco_image {
    const char *file; /* with slashes, also from Windows */
    ptq_annotations boxes;
} ptq_coco_image;

typedef PTQ_LIST(ptq_coco_image) ptq_coco_images;

ptq_status ptq_coco_read(const char *path, ptq_arena *arena, ptq_coco_images *images,
                         ptq_error *err);

/* The text files in a folder and its subfolders; none for a file. */
ptq_status ptq_yolo_list_files(const char *path, ptq_arena *arena, ptq_paths *files,
                               ptq_error *err);

/* A line for each object: its class, and its box's centre and size or the points of its outline. */
ptq_status ptq_yolo_read(const char *path, ptq_arena *arena, ptq_annotations *boxes,
                         ptq_error *err);

#endif
