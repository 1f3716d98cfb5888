/* The schemes that the NPUs run: int8 weights, with int8 or int16 activations. */
#include "backends/ethos_u/backend.h"
#include "config/keys.h"

static ptq_status refuse_scheme(const ptq_scheme *scheme, const char *place, ptq_error *err)
{
    const ptq_activation_type activations = scheme->activations.type;
    const char *const *names = ptq_key_find("activations.type", true)->choices;

    if (scheme->weights.type != PTQ_WEIGHTS_INT8)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: ethos-u runs no %s weights; the nearest is weights.type: int8, which "
                        "Vela compresses",
                        place, ptq_weight_type_name(scheme->weights.type));
    if (scheme->weights.granularity == PTQ_BY_BLOCK)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: ethos-u runs no blocks of weights; the nearest is "
                        "weights.granularity: channel",
                        place);
    if (activations > PTQ_ACTIVATIONS_INT16)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: ethos-u runs no %s activations; the nearest is activations.type: %s",
                        place, names[activations],
                        activations == PTQ_ACTIVATIONS_FLOAT ? "int16" : "int8");
    return PTQ_OK;
}

ptq_status ptq_ethos_u_settle_options(ptq_options *options, ptq_error *err)
{
    options->interface = PTQ_INTERFACE_INTEGER;
    PTQ_TRY(
        refuse_scheme(&options->scheme, options->source ? options->source : "the settings", err));
    for (size_t i = 0; i < options->rules.count; i++) {
        ptq_scheme scheme = options->scheme;

        ptq_rule_apply(&options->rules.items[i], &scheme);
        PTQ_TRY(refuse_scheme(&scheme, options->rules.items[i].place, err));
    }
    return PTQ_OK;
}
