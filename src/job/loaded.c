#include "job/loaded.h"

#include "exec/fuse.h"
#include "rewrite/fold.h"

ptq_status ptq_loaded_read(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                           const char *signature, ptq_target_name target, ptq_error *err)
{
    *loaded = (ptq_loaded){0};
    PTQ_TRY(ptq_model_read(path, signature, &loaded->model, err));
    PTQ_TRY_AT(ptq_target_choose(target, loaded->model->format, &loaded->target, err), err, "%s",
               path);
    return ptq_fold(loaded->model->graph, loaded->target, engine, err);
}

ptq_status ptq_loaded_pack(ptq_loaded *loaded, const ptq_engine *engine, ptq_error *err)
{
    ptq_model *model = loaded->model;

    PTQ_TRY(ptq_graph_copy(model->graph, &model->arena, &loaded->fused, err));
    PTQ_TRY(ptq_fuse(loaded->fused, loaded->target, err));
    PTQ_TRY(ptq_fold_constants(loaded->fused, true, loaded->target, engine, err));
    PTQ_TRY_AT(
        ptq_program_create(loaded->fused, NULL, loaded->target, engine, &loaded->program, err), err,
        "%s", model->path);
    return PTQ_OK;
}

ptq_status ptq_loaded_open(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                           const char *signature, ptq_target_name target, ptq_error *err)
{
    PTQ_TRY(ptq_loaded_read(loaded, engine, path, signature, target, err));
    return ptq_loaded_pack(loaded, engine, err);
}

void ptq_loaded_close(ptq_loaded *loaded)
{
    ptq_program_free(loaded->program);
    ptq_model_free(loaded->model);
    *loaded = (ptq_loaded){0};
}
