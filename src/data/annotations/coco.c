#include "data/annotations/annotations.h"

#include "base/files/mapping.h"
#include "base/json.h"
#include "base/limits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* An image or a category. Most tools give it a number for an id, and some a text. */
typedef struct entry {
    double number;
    const char *text; /* empty for a number */
    size_t index;     /* in the file's list */
} entry;

typedef PTQ_LIST(entry) entries;

typedef struct reader {
    ptq_arena work, *arena;
    entries images, categories; /* in the order of their ids */
    ptq_coco_images *result;    /* in that order too */
} reader;

static int by_id(const void *first, const void *second)
{
    const entry *a = first, *b = second;

    return a->number != b->number ? (a->number < b->number ? -1 : 1) : strcmp(a->text, b->text);
}

static ptq_status read_id(const json_t *object, const char *key, entry *id, ptq_error *err)
{
    const json_t *value = json_object_get(object, key);

    if (!json_is_number(value) && !json_is_string(value))
        return ptq_fail(err, PTQ_ERR_DATA, "it has no '%s'; give it one", key);
    *id = (entry){json_number_value(value),
                  .text = json_is_string(value) ? json_string_value(value) : ""};
    return PTQ_OK;
}

static ptq_status get_list(const json_t *root, const char *key, const json_t **list, ptq_error *err)
{
    *list = json_object_get(root, key);
    if (json_is_array(*list))
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "it has no list '%s'; give COCO's file of instances, with 'images', "
                    "'annotations' and 'categories'",
                    key);
}

static ptq_status sort_ids(reader *self, const json_t *list, const char *key, entries *sorted,
                           ptq_error *err)
{
    sorted->count = json_array_size(list);
    PTQ_NEW(sorted->items, &self->work, sorted->count, err);
    for (size_t i = 0; i < sorted->count; i++) {
        PTQ_TRY_AT(read_id(json_array_get(list, i), "id", &sorted->items[i], err), err, "%s[%zu]",
                   key, i);
        sorted->items[i].index = i;
    }
    qsort(sorted->items, sorted->count, sizeof *sorted->items, by_id);
    for (const entry *at = sorted->items + 1; at < sorted->items + sorted->count; at++)
        if (by_id(at - 1, at) == 0)
            return ptq_fail(err, PTQ_ERR_DATA, "%s[%zu] and %s[%zu] have one id; give each its own",
                            key, PTQ_MIN(at[-1].index, at->index), key,
                            PTQ_MAX(at[-1].index, at->index));
    return PTQ_OK;
}

static ptq_status look_up(const entries *sorted, const json_t *annotation, const char *key,
                          size_t *rank, ptq_error *err)
{
    entry wanted;

    PTQ_TRY(read_id(annotation, key, &wanted, err));

    const entry *found = bsearch(&wanted, sorted->items, sorted->count, sizeof wanted, by_id);
    if (!found)
        return ptq_fail(err, PTQ_ERR_DATA, "nothing in the file has its %s; correct or remove it",
                        key);
    *rank = (size_t)(found - sorted->items);
    return PTQ_OK;
}

static ptq_status add_image(reader *self, const json_t *image, ptq_error *err)
{
    const char *name = json_string_value(json_object_get(image, "file_name"));

    if (!name)
        return ptq_fail(err, PTQ_ERR_DATA, "it has no 'file_name'; give it one");

    char *file = ptq_arena_printf(self->arena, "%s", name);
    PTQ_TRY_MEMORY(file, err);
    for (char *slash = strchr(file, '\\'); slash; slash = strchr(slash, '\\'))
        *slash = '/';

    const ptq_annotations boxes = {.width = json_number_value(json_object_get(image, "width")),
                                   .height = json_number_value(json_object_get(image, "height")),
                                   .order = self->result->count};
    PTQ_PUSH(*self->result, self->arena, err, (ptq_coco_image){file, boxes});
    return PTQ_OK;
}

static ptq_status read_box(const json_t *list, ptq_box *box, ptq_error *err)
{
    bool sound = json_array_size(list) == 4;
    double at[4];

    for (size_t i = 0; i < PTQ_COUNT(at); i++) {
        at[i] = json_number_value(json_array_get(list, i));
        sound &= json_is_number(json_array_get(list, i)) && fabs(at[i]) <= PTQ_MOST_IMAGE_PIXELS;
    }
    if (!sound || at[2] < 0 || at[3] < 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its 'bbox' is not a box; give [left, top, width, height] in pixels");
    *box = (ptq_box){(float)at[0], (float)at[1], (float)(at[0] + at[2]), (float)(at[1] + at[3])};
    return PTQ_OK;
}

static ptq_status add_annotation(reader *self, const json_t *json, ptq_error *err)
{
    const json_t *crowd = json_object_get(json, "iscrowd");
    ptq_annotation object = {.is_crowd = json_is_true(crowd) || json_number_value(crowd) != 0};
    size_t image, rank;

    PTQ_TRY(look_up(&self->images, json, "image_id", &image, err));
    PTQ_TRY(look_up(&self->categories, json, "category_id", &rank, err));
    PTQ_TRY(read_box(json_object_get(json, "bbox"), &object.box, err));

    const entry *category = &self->categories.items[rank];
    if (*category->text || fabs(category->number) > PTQ_MOST_CATEGORY_ID ||
        category->number != floor(category->number))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "its category_id is not a whole number up to %d; number the categories",
                        PTQ_MOST_CATEGORY_ID);
    object.id = (int32_t)category->number;
    object.rank = (int32_t)rank;
    PTQ_PUSH(self->result->items[image].boxes.objects, self->arena, err, object);
    return PTQ_OK;
}

static ptq_status read_lists(reader *self, const json_t *root, ptq_error *err)
{
    const json_t *images, *annotations, *categories;

    PTQ_TRY(get_list(root, "images", &images, err));
    PTQ_TRY(get_list(root, "annotations", &annotations, err));
    PTQ_TRY(get_list(root, "categories", &categories, err));
    PTQ_TRY(sort_ids(self, images, "images", &self->images, err));
    PTQ_TRY(sort_ids(self, categories, "categories", &self->categories, err));
    for (size_t i = 0; i < self->images.count; i++) {
        const size_t index = self->images.items[i].index;

        PTQ_TRY_AT(add_image(self, json_array_get(images, index), err), err, "images[%zu]", index);
    }
    for (size_t i = 0; i < json_array_size(annotations); i++)
        PTQ_TRY_AT(add_annotation(self, json_array_get(annotations, i), err), err,
                   "annotations[%zu]", i);
    return PTQ_OK;
}

static ptq_status parse(reader *self, ptq_bytes text, ptq_error *err)
{
    json_error_t fault;
    json_t *root;

    if (text.size > PTQ_MOST_COCO_BYTES)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%zu bytes are more than the limit of %d; keep only the checked images' "
                        "annotations",
                        text.size, PTQ_MOST_COCO_BYTES);
    if (text.size && memchr(text.data, 0, text.size))
        return ptq_fail(err, PTQ_ERR_DATA, "it is not UTF-8 text; save it as UTF-8");
    PTQ_TRY(ptq_json_decode(ptq_after_byte_order_mark(text), JSON_DECODE_INT_AS_REAL, &root, &fault,
                            err));
    if (!root)
        return ptq_fail(err, PTQ_ERR_DATA, "line %d: it is not JSON (%s); export it again",
                        fault.line, fault.text);

    const ptq_status status = read_lists(self, root, err);
    json_decref(root);
    return status;
}

ptq_status ptq_coco_read(const char *path, ptq_arena *arena, ptq_coco_images *images,
                         ptq_error *err)
{
    reader self = {.arena = arena, .result = images};
    ptq_bytes file;

    *images = (ptq_coco_images){0};
    PTQ_TRY(ptq_file_map(path, PTQ_ERR_DATA, &file, err));
    const ptq_status status = parse(&self, file, err);
    ptq_file_unmap(&file);
    ptq_arena_free(&self.work);
    PTQ_TRY_AT(status, err, "%s", path);
    return PTQ_OK;
}
