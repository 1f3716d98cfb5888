/* Model files, whatever their format. */
#ifndef PTQ_FORMATS_MODEL_H
#define PTQ_FORMATS_MODEL_H

#include "base/digest.h"
#include "base/files/growing_file.h"
#include "base/files/paths.h"
#include "target/target.h"

typedef struct ptq_format_facts {
    const char *name;
    const char *extension; /* NULL for a folder */
    bool is_decoder;       /* it holds named weights and no graph; `source` is a ptq_decoder */
    bool skips_half_steps; /* its runtimes do not round to float16 between operators */
} ptq_format_facts;

extern const ptq_format_facts ptq_formats[]; /* by ptq_format */

typedef struct ptq_model {
    ptq_arena arena;
    const char *path;
    ptq_format format;
    const char *description;     /* such as "ONNX, opset 11, from pytorch 1.7" */
    const char *left_out;        /* what of its files was not read, for a warning; or NULL */
    size_t signatures;           /* its entry points, where the format names them */
    PTQ_LIST(ptq_bytes) files;   /* mapped: the model, then its external data */
    ptq_growing_file derived;    /* see formats/decoder/derived.h */
    ptq_paths data_paths;        /* of the external data */
    ptq_graph *graph;            /* linked and in execution order; the caller may edit it */
    const void *source;          /* the format's own record */
    const struct ptq_gguf *gguf; /* the keys and tensors of a GGUF file; otherwise NULL */
    const char *cannot_run; /* why its graph has only the layers and not what joins them, or NULL */
    bool rounds_cache;      /* as its file has it, a language model rounds its keys and values */
} ptq_model;

/* Whether its graph is known to be a language model's, from ptq_decoder_build. */
bool ptq_model_is_decoder(const ptq_model *model);

/* Whether it is such a model, and neither an embedder nor a reranker. */
bool ptq_model_predicts_tokens(const ptq_model *model);

/* Whether the target's output is a folder. */
bool ptq_writes_folder(const ptq_target *target);

/* Tells the format from the content; a folder is a checkpoint. An operator that we cannot run still
 * loads. `signature` picks among a model's entry points; NULL is the first. */
ptq_status ptq_model_read(const char *path, const char *signature, ptq_model **model,
                          ptq_error *err);
void ptq_model_free(ptq_model *model);

/* Adds the paths of a model's external data, or of the files that make up a checkpoint. After a
 * failure it has added those that it found. */
ptq_status ptq_model_list_files(const char *path, ptq_arena *arena, ptq_paths *files,
                                ptq_error *err);

/* With its external data. */
uint64_t ptq_model_bytes(const ptq_model *model);

ptq_digest ptq_model_digest(const ptq_model *model);

/* Refuses, before any work is spent, a model that cannot be written for `target` at `path`. */
ptq_status ptq_model_may_write(const ptq_model *model, const ptq_target *target, const char *path,
                               ptq_error *err);

/* Writes `graph`, which is the model's own or an edited copy of it, linked and not fused. All that
 * the graph does not describe comes from the source's records. External data goes beside `path`.
 * May edit `graph`, keeping its meaning. */
ptq_status ptq_model_write(const ptq_model *model, ptq_graph *graph, const ptq_target *target,
                           const char *path, ptq_error *err);

#endif
