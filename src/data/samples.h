/* Samples for a model, read one at a time, so memory does not grow with them.
 *
 * A sample is one run of the model: a row of the arrays, or as many as a fixed batch size takes. */
#ifndef PTQ_DATA_SAMPLES_H
#define PTQ_DATA_SAMPLES_H

#include "base/files/paths.h"
#include "base/pool.h"
#include "config/options.h"
#include "graph/graph.h"

typedef struct ptq_samples ptq_samples;
typedef struct ptq_sample_source ptq_sample_source;

typedef struct ptq_samples_spec {
    const char *path;                 /* an .npz, an .npy, an image or sound, or a folder of them */
    const ptq_graph *graph;           /* whose inputs the arrays bind to; it outlives the samples */
    const ptq_image_options *images;  /* NULL for the defaults */
    const ptq_audio_options *audio;   /* likewise */
    const ptq_text_options *text;     /* likewise */
    const char *checkpoint;           /* the model, if it brings its tokenizer */
    ptq_values masks, inverted_masks; /* inputs whose 0, or whose 1, hides a token from attention */
    const ptq_constant_inputs *constants; /* inputs that the data does not feed; may be NULL */
    bool is_stream;                       /* the model takes a state from each sample to the next */
    bool carries_cache; /* that state is a KV cache, so each window of text is a stream of steps */
    bool stream_per_file; /* each file of arrays starts a stream, as one of sound always does */
    size_t limit;         /* the most samples to use; 0 for all */
    bool whole_if_fits;   /* arrays that fit the inputs as they are make one sample */
    size_t shard, shards; /* only part `shard` of `shards` will be read; 0 of 0 for all */
    ptq_pool *pool;       /* only to learn of a cancellation while unpacking; may be NULL */

    /* For samples that are not in files; `path` then only names them in messages. */
    const ptq_sample_source *source;
    const void *content; /* for that source */
} ptq_samples_spec;

/* With all that the options say of how samples are read. */
ptq_samples_spec ptq_samples_spec_for(const ptq_options *options, const char *path,
                                      const ptq_graph *graph);

/* Checks every array's name, type and shape against the inputs. There is at least one sample. */
ptq_status ptq_samples_open(const ptq_samples_spec *spec, ptq_samples **samples, ptq_error *err);
void ptq_samples_close(ptq_samples *samples);

/* The files that opening the spec's folder would take samples from; none for a file. */
ptq_status ptq_samples_list_files(const ptq_samples_spec *spec, ptq_arena *arena, ptq_paths *files,
                                  ptq_error *err);

/* Of all shards together. A sample has the same index in each. */
size_t ptq_samples_count(const ptq_samples *samples);

typedef struct ptq_sample_range {
    size_t first, end;
} ptq_sample_range;

/* The samples that can be read: the shard's, which may be none, or else all. */
ptq_sample_range ptq_samples_share(const ptq_samples *samples);

/* Rows at the ends of files that did not fill a batch, and are not used. */
size_t ptq_samples_left_over(const ptq_samples *samples);

/* A warning about files that were skipped, or NULL. */
const char *ptq_samples_note(const ptq_samples *samples);

bool ptq_samples_are_images(const ptq_samples *samples);
bool ptq_samples_are_audio(const ptq_samples *samples);

/* Whether the sample follows on from no other, so that a streaming model gets a state of zeros. */
bool ptq_samples_starts_stream(const ptq_samples *samples, size_t index);

typedef enum ptq_samples_cut {
    PTQ_CUT_NONE,    /* the arrays are fed whole */
    PTQ_CUT_BATCHES, /* they have the inputs' rank, and are cut along axis 0 */
    PTQ_CUT_ROWS,    /* they have one rank more, and each row is a whole input */
} ptq_samples_cut;

ptq_samples_cut ptq_samples_cut_of(const ptq_samples *samples);

/* Where a sample is, for people: "a.npz, row 5", "a.npz, rows 8 to 15", "a.wav, 0.032 s to 0.068
 * s", or a file that holds only that sample. For use in place: printf("%s",
 * ptq_samples_place(samples, index).text). */
typedef struct ptq_sample_place {
    char text[512];
} ptq_sample_place;

ptq_sample_place ptq_samples_place(const ptq_samples *samples, size_t index);

/* The file that the sample starts in; for samples that are not in files, what names them all. */
const char *ptq_samples_file(const ptq_samples *samples, size_t index);

/* A copy of the place's text. NULL when memory runs out. */
const char *ptq_samples_name(const ptq_samples *samples, size_t index, ptq_arena *arena);

/* Fills a tensor for each of the graph's inputs, of its type, in `arena`. Thread-safe. */
ptq_status ptq_samples_read(const ptq_samples *samples, size_t index, ptq_arena *arena,
                            ptq_tensor *inputs, ptq_error *err);

/* The same, for measuring: refuses NaN, infinity and values whose squares overflow. A mask's huge
 * negative constant passes. */
ptq_status ptq_samples_read_finite(const ptq_samples *samples, size_t index, ptq_arena *arena,
                                   ptq_tensor *inputs, ptq_error *err);

/* The class of each row of each sample: sample i has those from first[i] up to first[i + 1]. */
typedef struct ptq_labels {
    const int64_t *classes;
    const size_t *first;
    const struct ptq_annotations *boxes; /* for each row, in place of classes; or else NULL */
} ptq_labels;

/* From the array called `name` in the samples' files, or else from the CSV file at `path`. For
 * images and sound, the name "subfolders" makes each of those a class. For images, COCO's JSON or a
 * folder of YOLO's text files gives boxes. */
ptq_status ptq_labels_read(const ptq_samples *samples, const char *name, const char *path,
                           ptq_arena *arena, ptq_labels *labels, ptq_error *err);

#endif
