#include "api/handles.h"

#include "config/load.h"
#include "config/values.h"

#include <stdlib.h>
#include <string.h>

ptq_status ptq_config_create(ptq_context *context, ptq_config **config)
{
    PTQ_NEED(context, config);
    *config = malloc(sizeof **config);
    if (!*config)
        return ptq_api_end(context, ptq_no_memory(&context->err));
    **config = (ptq_config){.options = ptq_options_default()};
    return PTQ_OK;
}

void ptq_config_free(ptq_config *config)
{
    if (!config)
        return;
    ptq_options_free(&config->options);
    ptq_memory_file_close(&config->model);
    ptq_memory_file_close(&config->output);
    free(config);
}

ptq_status ptq_config_load(ptq_context *context, ptq_config *config, const char *path)
{
    PTQ_NEED(context, config && path);
    return ptq_api_end(context, ptq_options_load(&config->options, path, &context->err));
}

ptq_status ptq_config_parse(ptq_context *context, ptq_config *config, const char *yaml)
{
    PTQ_NEED(context, config && yaml);
    return ptq_api_end(context, ptq_options_parse(&config->options, yaml, &context->err));
}

ptq_status ptq_config_set(ptq_context *context, ptq_config *config, const char *key,
                          const char *value)
{
    PTQ_NEED(context, config && key && value);
    return ptq_api_end(context, ptq_options_set(&config->options, key, value, &context->err));
}

ptq_status ptq_config_set_yaml(ptq_context *context, ptq_config *config, const char *key,
                               const char *yaml)
{
    PTQ_NEED(context, config && key && yaml);
    return ptq_api_end(context, ptq_options_set_yaml(&config->options, key, yaml, &context->err));
}

static ptq_status set_bytes(ptq_config *config, const char *key, ptq_bytes content,
                            ptq_memory_file *spare, ptq_error *err)
{
    ptq_memory_file *held = strcmp(key, "model") == 0 ? &config->model : &config->output;
    const ptq_memory_file earlier = *held;

    if (held == &config->output && strcmp(key, "output") != 0)
        return ptq_fail(err, PTQ_ERR_USAGE, "'%s' cannot be bytes; only model and output can", key);
    PTQ_TRY(ptq_memory_file_open(spare, content, err));
    PTQ_TRY(ptq_options_set(&config->options, key, spare->path, err));
    *held = *spare;
    *spare = earlier;
    return PTQ_OK;
}

ptq_status ptq_config_set_bytes(ptq_context *context, ptq_config *config, const char *key,
                                const void *data, size_t size)
{
    ptq_memory_file spare = {0};

    PTQ_NEED(context, config && key && (data || !size));
    const ptq_status status =
        set_bytes(config, key, (ptq_bytes){data, size}, &spare, &context->err);
    ptq_memory_file_close(&spare);
    return ptq_api_end(context, status);
}
