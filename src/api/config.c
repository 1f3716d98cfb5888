#include "api/handles.h"

#include "config/load.h"
#include "config/values.h"

#include <stdlib.h>

ptq_status ptq_config_create(ptq_context *context, ptq_config **config)
{
    PTQ_NEED(context, config);
    *config = malloc(sizeof **config);
    if (!*config)
        return ptq_api_end(context, ptq_no_memory(&context->err));
    (*config)->options = ptq_options_default();
    return PTQ_OK;
}

void ptq_config_free(ptq_config *config)
{
    if (config)
        ptq_options_free(&config->options);
    free(config);
}

ptq_status ptq_config_load(ptq_context *context, ptq_config *config, const char *path)
{
    PTQ_NEED(context, config && path);
    return ptq_api_end(context, ptq_options_load(&config->options, path, &context->err));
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
