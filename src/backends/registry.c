#include "backends/registry.h"

#include "config/keys.h"
#include "formats/model.h"

#include <string.h>

/* One for each choice of the key `target`. The first for a format is its usual one. */
static const ptq_target *const targets[] = {
    &ptq_target_onnxruntime,
    &ptq_target_litert,
    &ptq_target_litert_reference,
    &ptq_target_litert_micro,
    &ptq_target_compressed_tensors,
    &ptq_target_gguf,
    &ptq_target_openvino,
    &ptq_target_qnn,
    &ptq_target_ethos_u,
    &ptq_target_tensorrt,
};

ptq_status ptq_target_choose(ptq_target_name name, ptq_format format, const ptq_target **target,
                             ptq_error *err)
{
    const char *word = ptq_target_word(name);
    const ptq_target *usual = NULL, *chosen = NULL;

    for (size_t i = PTQ_COUNT(targets); i-- > 0;) {
        usual = targets[i]->format == format ? targets[i] : usual;
        chosen = strcmp(targets[i]->name, word) == 0 ? targets[i] : chosen;
    }
    if (chosen && chosen->format != format &&
        !(ptq_formats[chosen->format].is_decoder && format == PTQ_FORMAT_CHECKPOINT))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "the target %s runs %s models, but this model is %s; use the target %s",
                        chosen->name, ptq_formats[chosen->format].name, ptq_formats[format].name,
                        usual->name);
    *target = chosen ? chosen : usual;
    return PTQ_OK;
}

ptq_target_name ptq_target_asked(const ptq_options *options)
{
    const bool implied = options->target == PTQ_TARGET_FROM_FORMAT &&
                         ptq_path_has_extension(options->output, ".gguf");

    return implied ? PTQ_TARGET_GGUF : options->target;
}

ptq_status ptq_target_settle_options(ptq_options *options, ptq_error *err)
{
    const char *word = ptq_target_word(options->target);

    for (size_t i = 0; i < PTQ_COUNT(targets); i++)
        if (strcmp(targets[i]->name, word) == 0 && targets[i]->settle_options)
            return targets[i]->settle_options(options, err);
    return PTQ_OK;
}
