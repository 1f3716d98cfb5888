/* A large model keeps its finished layers beside the output, under a key of all
 * that they depend on. */
#include "base/files/mapping.h"
#include "base/files/memory_file.h"
#include "config/fingerprint.h"
#include "job/guard.h"
#include "job/stages.h"

#include <string.h>

/* Inputs count by their content, and not by their paths. Only a fit depends on the memory. */
static bool shapes_weights(const ptq_key *key, const ptq_options *options)
{
    if (strcmp(key->name, "memory_mib") == 0)
        return options->effort != PTQ_EFFORT_FAST;
    return key->kind != PTQ_KEY_PATH && ptq_key_allowed(key, false) &&
           !ptq_key_in_section(key, "check");
}

ptq_status ptq_resume_open(const ptq_job *job, const ptq_data *data, ptq_weight_cache *cache,
                           ptq_error *err)
{
    const ptq_options *options = job->options;
    const ptq_model *model = data->model->model;
    const bool is_large = model->graph->streams_weights || ptq_exceeds_memory(job, model);
    ptq_bytes statistics;

    if (!is_large || ptq_path_in_memory(options->output))
        return PTQ_OK;
    cache->key = ptq_model_digest(model);
    ptq_digest_add_text(&cache->key, PTQ_VERSION_TEXT);
    ptq_digest_add_text(&cache->key, data->model->target->name);
    for (const ptq_key *key = ptq_keys; key->name; key++)
        if (shapes_weights(key, options))
            ptq_key_digest(key, options, &cache->key);
    for (size_t i = 0; data->calibration && i < ptq_samples_count(ptq_data_all(data)); i++)
        PTQ_TRY(ptq_data_survey(data, i, &cache->key, &(size_t){0}, err));
    if (options->calibration.statistics && !data->fits_once) {
        PTQ_TRY(ptq_file_map(options->calibration.statistics, PTQ_ERR_DATA, &statistics, err));
        ptq_digest_add_file(&cache->key, statistics, true);
        ptq_file_unmap(&statistics);
    }
    PTQ_TRY_MEMORY(cache->folder = ptq_resume_path(options->output, &cache->arena), err);
    return PTQ_OK;
}

void ptq_resume_discard(const char *output)
{
    ptq_weight_cache cache = {0};

    if (!ptq_path_in_memory(output))
        cache.folder = ptq_resume_path(output, &cache.arena);
    ptq_weight_cache_close(&cache, false);
}
