/* A model made ready to run: read, folded, fused and packed. */
#ifndef PTQ_JOB_LOADED_H
#define PTQ_JOB_LOADED_H

#include "check/compare.h"
#include "check/weight_totals.h"
#include "formats/model.h"
#include "rewrite/fold.h"

typedef struct ptq_loaded {
    ptq_model *model; /* its graph is folded */
    ptq_weight_totals totals;
    uint64_t decoded_growth; /* the bytes that decoding added to its weights */
    const ptq_target *target;
    ptq_graph *fused;
    ptq_program *program;
} ptq_loaded;

/* Close it whatever the status. */
ptq_status ptq_loaded_open(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                           const char *signature, ptq_target_name target, ptq_error *err);
void ptq_loaded_close(ptq_loaded *loaded);

/* The two halves of opening, for a caller that looks at the graph or the data in between. */
ptq_status ptq_loaded_read(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                           const char *signature, ptq_target_name target, ptq_error *err);
ptq_status ptq_loaded_pack(ptq_loaded *loaded, const ptq_engine *engine, ptq_error *err);

/* Reads a job's source, and decodes any weights that it has in floats of 8 or 4 bits. */
ptq_status ptq_loaded_read_floats(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                                  const char *signature, ptq_target_name target, ptq_error *err);

/* In place of packing, for a model that will not run. */
ptq_status ptq_loaded_fuse(ptq_loaded *loaded, ptq_error *err);

ptq_runnable ptq_loaded_runnable(const ptq_loaded *loaded);

/* For a fused model: says so if its weights break the pair limit, and otherwise gives NULL. */
ptq_status ptq_loaded_saturation_warning(const ptq_loaded *loaded, const char **warning,
                                         ptq_error *err);

#endif
