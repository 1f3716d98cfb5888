/* Options from YAML. Keys that it does not name keep their values, and a failure changes none. */
#ifndef PTQ_CONFIG_LOAD_H
#define PTQ_CONFIG_LOAD_H

#include "config/document.h"
#include "config/values.h"

/* Paths in the file are relative to its folder. */
ptq_status ptq_options_load(ptq_options *options, const char *path, ptq_error *err);

/* Paths in the text are relative to the working folder. */
ptq_status ptq_options_parse(ptq_options *options, const char *yaml, ptq_error *err);

/* Sets a key or a section from a YAML value. Paths are relative to the working folder. */
ptq_status ptq_options_set_yaml(ptq_options *options, const char *name, const char *yaml,
                                ptq_error *err);

/* The steps of those, for a document that is parsed already. A failure may leave keys changed.
 * `name` is what the root stands for: NULL for a whole config, as is an entry's empty name. */
ptq_status ptq_config_read_root(ptq_document *document, const ptq_setting *setting,
                                const char *name, ptq_error *err);
ptq_status ptq_config_read_entry(ptq_document *document, const ptq_setting *setting,
                                 ptq_entry entry, ptq_error *err);

#endif
