/* The settings of a job, under the keys of the config reference. Later calls override earlier ones,
 * key by key, and a call that fails changes nothing. */
#ifndef PTQ_CONFIG_H
#define PTQ_CONFIG_H

#include <ptq/context.h>

PTQ_BEGIN_PUBLIC

typedef struct ptq_config ptq_config;

/* A config with every key at its default. */
ptq_status ptq_config_create(ptq_context *context, ptq_config **config);

/* NULL is fine. */
void ptq_config_free(ptq_config *config);

/* Reads a YAML file. Paths in it are relative to its folder. */
ptq_status ptq_config_load(ptq_context *context, ptq_config *config, const char *path);

/* The same for YAML text. Paths in it are relative to the working folder. */
ptq_status ptq_config_parse(ptq_context *context, ptq_config *config, const char *yaml);

/* Sets one key, such as "weights.type", to `value` as it stands, so any path is safe to pass.
 * Paths are relative to the working folder. */
ptq_status ptq_config_set(ptq_context *context, ptq_config *config, const char *key,
                          const char *value);

/* The same for a YAML value: "{type: int4}" sets keys of a section, "[...]" replaces the rules,
 * and "null" restores the default. */
ptq_status ptq_config_set_yaml(ptq_context *context, ptq_config *config, const char *key,
                               const char *yaml);

/* Gives "model", or for ptq_check "output", as the bytes of its file in place of a path. They are
 * copied. Such a model cannot have external data. */
ptq_status ptq_config_set_bytes(ptq_context *context, ptq_config *config, const char *key,
                                const void *data, size_t size);

PTQ_END_PUBLIC

#endif
