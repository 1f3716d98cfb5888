#include "data/file_labels.h"

#include "base/files/output.h"
#include "data/annotations/annotations.h"
#include "data/label_csv.h"

#include <string.h>
#include <unistd.h>

typedef struct labelled {
    const char *name; /* within the folder */
    int64_t label;
    size_t line;        /* 0 until it has a label */
    const char *source; /* of its boxes: its name in COCO's file, or YOLO's file; NULL for none */
    ptq_annotations boxes;
} labelled;

typedef struct labeller {
    const char *path; /* of the samples */
    const char *noun;
    const ptq_folder *folder;
    labelled *files;
    ptq_names by_name;
    labelled ambiguous; /* what a name of several files leads to */
    ptq_arena work;
    ptq_arena *arena; /* for the result */
    bool has_boxes;
} labeller;

static ptq_status label_by_subfolder(labeller *self, ptq_error *err)
{
    const ptq_paths *classes = &self->folder->subfolders;
    size_t label = 0;

    for (size_t i = 0; i < self->folder->files.count; i++) {
        const char *path = self->folder->files.items[i], *slash = strchr(self->files[i].name, '/');

        if (!slash)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: it is in no subfolder, so it has no class; move it into one, or "
                            "give the labels in a CSV file",
                            path);
        /* Both lists are in name order. */
        const size_t length = (size_t)(slash - path);
        while (strncmp(classes->items[label], path, length) != 0 || classes->items[label][length])
            label++;
        self->files[i].label = (int64_t)label;
    }
    return PTQ_OK;
}

static ptq_status add_name(labeller *self, const char *name, labelled *file, ptq_error *err)
{
    const labelled *known = ptq_names_get(&self->by_name, name);

    return ptq_names_set(&self->by_name, &self->work, name,
                         known && known != file ? &self->ambiguous : file, err);
}

/* A file answers to its name with or without its folders and extension; in full, no other does.
 */
static ptq_status index_names(labeller *self, ptq_error *err)
{
    labelled *const end = self->files + self->folder->files.count;

    for (labelled *file = self->files; file < end; file++) {
        const char *name = file->name;
        const char *stem = ptq_arena_text(&self->work, name, (size_t)(strrchr(name, '.') - name));

        PTQ_TRY_MEMORY(stem, err);
        PTQ_TRY(add_name(self, stem, file, err));
        PTQ_TRY(add_name(self, ptq_path_name(stem), file, err));
        PTQ_TRY(add_name(self, ptq_path_name(name), file, err));
    }
    for (labelled *file = self->files; file < end; file++)
        PTQ_TRY(ptq_names_set(&self->by_name, &self->work, file->name, file, err));
    return PTQ_OK;
}

/* A row may start its path anywhere above the folder. */
static labelled *find_file(const labeller *self, const char *path)
{
    labelled *file = ptq_names_get(&self->by_name, path);

    for (const char *slash = strchr(path, '/'); slash && !file; slash = strchr(slash + 1, '/'))
        file = ptq_names_get(&self->by_name, slash + 1);
    return file;
}

static ptq_status take_row(labeller *self, const ptq_label_row *row, ptq_error *err)
{
    labelled *file = find_file(self, row->file);

    if (!file)
        return ptq_fail(err, PTQ_ERR_DATA, "'%.200s' is not %s %s in %s; correct or remove it",
                        row->file, strchr("aeiou", *self->noun) ? "an" : "a", self->noun,
                        self->path);
    if (file == &self->ambiguous)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "'%.200s' fits several %ss in %s; give its subfolder and extension",
                        row->file, self->noun, self->path);
    if (file->line && file->label != row->label)
        return ptq_fail(err, PTQ_ERR_DATA, "%s has another label on line %zu; keep one", file->name,
                        file->line);
    file->label = row->label;
    file->line = row->line;
    return PTQ_OK;
}

static ptq_status label_by_name(labeller *self, const ptq_label_rows *rows, ptq_error *err)
{
    for (const ptq_label_row *row = rows->items; row < rows->items + rows->count; row++)
        PTQ_TRY_AT(take_row(self, row, err), err, "line %zu", row->line);
    for (size_t i = 0; i < self->folder->files.count; i++)
        if (!self->files[i].line)
            return ptq_fail(err, PTQ_ERR_DATA, "it has no label for %s; give one for each %s",
                            self->folder->files.items[i], self->noun);
    return PTQ_OK;
}

static ptq_status label_in_order(labeller *self, const ptq_label_rows *rows, ptq_error *err)
{
    PTQ_TRY(
        ptq_label_rows_check_count(rows, self->folder->files.count, self->noun, self->path, err));
    for (size_t i = 0; i < rows->count; i++)
        self->files[i].label = rows->items[i].label;
    return PTQ_OK;
}

/* The file may describe more images than the folder has. */
static ptq_status label_from_coco(labeller *self, const ptq_coco_images *coco, ptq_error *err)
{
    for (const ptq_coco_image *entry = coco->items; entry < coco->items + coco->count; entry++) {
        labelled *image = find_file(self, entry->file);

        if (image == &self->ambiguous)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "'%.200s' fits several images in %s; give its subfolder and extension",
                            entry->file, self->path);
        if (image && image->source)
            return ptq_fail(err, PTQ_ERR_DATA, "both '%.200s' and '%.200s' fit %s; keep one",
                            image->source, entry->file, image->name);
        if (image)
            *image = (labelled){image->name, .source = entry->file, .boxes = entry->boxes};
    }
    for (size_t i = 0; i < self->folder->files.count; i++)
        if (!self->files[i].source)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "its images do not include %s; list each image, even one without "
                            "objects",
                            self->folder->files.items[i]);
    return PTQ_OK;
}

/* An image without a file has no objects. Other files, such as classes.txt, are passed over. */
static ptq_status label_from_yolo(labeller *self, const char *path, ptq_error *err)
{
    ptq_paths files = {0};
    bool any = false;

    PTQ_TRY(ptq_yolo_list_files(path, &self->work, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.items[i], *name = file + strlen(path);

        name += *name == '/';

        const char *stem = ptq_arena_text(&self->work, name, strlen(name) - strlen(".txt"));
        PTQ_TRY_MEMORY(stem, err);

        labelled *image = find_file(self, stem);
        if (image == &self->ambiguous)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "%s: it fits several images in %s; give them different names", file,
                            self->path);
        if (!image)
            continue;
        if (image->source)
            return ptq_fail(err, PTQ_ERR_DATA,
                            "both %s and %s fit %s; name the folder with the labels of these "
                            "images alone",
                            image->source, file, image->name);
        image->source = file;
        any = true;
        PTQ_TRY(ptq_yolo_read(file, self->arena, &image->boxes, err));
    }
    for (size_t i = 0; i < self->folder->files.count; i++)
        self->files[i].boxes.order = i;
    if (any)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_DATA,
                    "%s: no .txt file there is named after an image in %s, such as %s; name the "
                    "folder of YOLO's labels, or say 'subfolders' if each class has its own",
                    path, self->path, self->files[0].name);
}

static ptq_status label_with_boxes(labeller *self, const char *path, ptq_error *err)
{
    ptq_coco_images coco;

    if (ptq_is_folder(path))
        return label_from_yolo(self, path, err);
    PTQ_TRY(ptq_coco_read(path, self->arena, &coco, err));
    PTQ_TRY_AT(label_from_coco(self, &coco, err), err, "%s", path);
    return PTQ_OK;
}

static ptq_status label_each(labeller *self, const char *name, const char *path, ptq_error *err)
{
    ptq_label_rows rows;

    PTQ_NEW(self->files, &self->work, self->folder->files.count, err);
    for (size_t i = 0; i < self->folder->files.count; i++)
        self->files[i].name = self->folder->files.items[i] + self->folder->prefix;
    if (strcmp(name, "subfolders") == 0)
        return label_by_subfolder(self, err);
    if (access(path, F_OK) != 0)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: there is no such file of labels; for %ss, name a CSV file, or say "
                        "'subfolders' if each class has its own",
                        path, self->noun);
    PTQ_TRY(index_names(self, err));
    if (self->has_boxes)
        return label_with_boxes(self, path, err);
    PTQ_TRY(ptq_label_csv_read(path, &self->work, &rows, err));

    const ptq_label_row *first = rows.items;
    const bool has_names = first->file && (!first->is_doubtful || find_file(self, first->file));
    PTQ_TRY_AT((has_names ? label_by_name : label_in_order)(self, &rows, err), err, "%s", path);
    return PTQ_OK;
}

ptq_status ptq_label_files(const ptq_labelled_files *files, const char *name, const char *path,
                           ptq_arena *arena, ptq_labels *labels, ptq_error *err)
{
    const ptq_samples *samples = files->samples;
    const size_t batch = files->batch;
    labeller self = {samples->name, files->noun, files->folder, .arena = arena};
    ptq_annotations *boxes = NULL;
    int64_t *classes;
    size_t *first;

    PTQ_NEW(classes, arena, samples->count * batch, err);
    PTQ_NEW(first, arena, samples->count + 1, err);
    self.has_boxes = ptq_samples_are_images(samples) && strcmp(name, "subfolders") != 0 &&
                     ptq_is_annotations_path(path);
    if (self.has_boxes)
        PTQ_NEW(boxes, arena, samples->count * batch, err);
    for (size_t i = 0; i <= samples->count; i++)
        first[i] = i * batch;

    const ptq_status status = label_each(&self, name, path, err);
    for (size_t row = 0; !status && row < samples->count * batch; row++) {
        const labelled *file = &self.files[files->file_of_row(samples, row)];

        classes[row] = file->label;
        if (boxes)
            boxes[row] = file->boxes;
    }
    ptq_arena_free(&self.work);
    *labels = (ptq_labels){classes, first, boxes};
    return status;
}
