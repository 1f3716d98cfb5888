/* Samples in text files. */
#ifndef PTQ_DATA_TEXT_FILES_H
#define PTQ_DATA_TEXT_FILES_H

#include "data/sample_source.h"

extern const ptq_sample_source ptq_text_source;

/* Whether the spec's path is read as text. Its graph may be NULL. */
ptq_status ptq_text_is_meant(const ptq_samples_spec *spec, ptq_arena *work, bool *is_meant,
                             ptq_error *err);

#endif
