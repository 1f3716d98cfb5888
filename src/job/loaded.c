#include "job/loaded.h"

#include "exec/fuse.h"
#include "formats/decoder/gguf_order.h"
#include "formats/safetensors/decoded.h"
#include "rewrite/fold.h"

static ptq_status decode(ptq_loaded *loaded, ptq_error *err)
{
    const ptq_graph *coded = loaded->model->graph;
    const uint64_t before = loaded->totals.bytes;

    PTQ_TRY_AT(ptq_checkpoint_decode(loaded->model, err), err, "%s", loaded->model->path);
    if (loaded->target->format == PTQ_FORMAT_GGUF)
        PTQ_TRY_AT(ptq_model_take_gguf_columns(loaded->model, err), err, "%s", loaded->model->path);
    if (loaded->model->graph == coded)
        return PTQ_OK;
    PTQ_TRY(ptq_weight_totals_count(loaded->model->graph, &loaded->totals, err));
    loaded->decoded_growth = loaded->totals.bytes - PTQ_MIN(before, loaded->totals.bytes);
    return PTQ_OK;
}

static ptq_status read_unfolded(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                                const char *signature, ptq_target_name target, ptq_error *err)
{
    *loaded = (ptq_loaded){0};
    PTQ_TRY(ptq_pool_poll(engine->pool, err));
    PTQ_TRY(ptq_model_read(path, signature, &loaded->model, err));
    PTQ_TRY_AT(ptq_target_choose(target, loaded->model->format, &loaded->target, err), err, "%s",
               path);
    return ptq_weight_totals_count(loaded->model->graph, &loaded->totals, err);
}

static ptq_status fold(const ptq_loaded *loaded, const ptq_engine *engine, ptq_error *err)
{
    PTQ_TRY(ptq_pool_poll(engine->pool, err));
    if (ptq_model_is_decoder(loaded->model)) /* its multipliers stay apart from the weights */
        return ptq_fold_constants(loaded->model->graph, false, loaded->target, engine, err);
    return ptq_fold(loaded->model->graph, loaded->target, engine, err);
}

ptq_status ptq_loaded_read(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                           const char *signature, ptq_target_name target, ptq_error *err)
{
    PTQ_TRY(read_unfolded(loaded, engine, path, signature, target, err));
    return fold(loaded, engine, err);
}

ptq_status ptq_loaded_read_floats(ptq_loaded *loaded, const ptq_engine *engine, const char *path,
                                  const char *signature, ptq_target_name target, ptq_error *err)
{
    PTQ_TRY(read_unfolded(loaded, engine, path, signature, target, err));
    PTQ_TRY(decode(loaded, err));
    return fold(loaded, engine, err);
}

ptq_status ptq_loaded_fuse(ptq_loaded *loaded, ptq_error *err)
{
    PTQ_TRY(ptq_graph_copy(loaded->model->graph, &loaded->model->arena, &loaded->fused, err));
    return ptq_fuse(loaded->fused, loaded->target, err);
}

ptq_status ptq_loaded_pack(ptq_loaded *loaded, const ptq_engine *engine, ptq_error *err)
{
    ptq_model *model = loaded->model;

    if (model->cannot_run)
        return ptq_fail(err, PTQ_ERR_MODEL, "%s: %s", model->path, model->cannot_run);
    PTQ_TRY_AT(ptq_make_runnable(model->graph, loaded->target, engine, &model->arena,
                                 &loaded->fused, &loaded->program, err),
               err, "%s", model->path);
    return PTQ_OK;
}

ptq_runnable ptq_loaded_runnable(const ptq_loaded *loaded)
{
    return (ptq_runnable){loaded->model->graph, loaded->fused, loaded->program};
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

ptq_status ptq_loaded_saturation_warning(const ptq_loaded *loaded, const char **warning,
                                         ptq_error *err)
{
    const ptq_node *first = NULL;
    size_t count = 0;

    *warning = NULL;
    PTQ_EACH_NODE_DEEP (node, loaded->fused) {
        bool breaks = false;

        if (loaded->target->saturates_pairs)
            PTQ_TRY(ptq_breaks_pair_limit(node, &breaks, err));
        first = breaks && !count ? node : first;
        count += breaks;
    }
    if (!first)
        return PTQ_OK;
    *warning =
        ptq_arena_printf(&loaded->model->arena,
                         "the weights of %zu layer%s, from '%s' on, saturate in %s on x86 CPUs "
                         "without VNNI, where results will be worse than these; quantize with "
                         "saturation: avoid to run there",
                         count, count == 1 ? "" : "s", ptq_node_label(first), loaded->target->name);
    return *warning ? PTQ_OK : ptq_no_memory(err);
}
