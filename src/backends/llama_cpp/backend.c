/* llama.cpp, which loads GGUF. All its types are in blocks, whatever the scheme's granularity. */
#include "backends/decoder.h"
#include "formats/gguf/mixes.h"

enum { SHORT_BLOCK = 32, LONG_BLOCK = 256 };

/* The scheme names one of GGUF's types, or only a width. */
static const ptq_storage *storage_for(const ptq_scheme *scheme)
{
    const ptq_weight_type type = scheme->weights.type;
    const char *name = ptq_weight_type_name(type);

    if (type == PTQ_WEIGHTS_INT4 && scheme->weights.block_size == LONG_BLOCK)
        name = "Q4_K";
    else if (type == PTQ_WEIGHTS_INT4)
        name = scheme->weights.symmetric == PTQ_ASYMMETRIC ? "Q4_1" : "Q4_0";
    else if (type < PTQ_WEIGHTS_OF_GGUF)
        name = type == PTQ_WEIGHTS_INT5 ? "Q5_0" : (type == PTQ_WEIGHTS_INT6 ? "Q6_K" : "Q8_0");
    return ptq_storage_named(name);
}

static void follow_mix(const ptq_plan *plan, const ptq_node *node, ptq_weight_type named,
                       ptq_scheme *scheme)
{
    const ptq_options *options = plan->options;
    const ptq_gguf_mix *mix = ptq_gguf_mix_named(ptq_weight_type_name(named));
    const bool runs = !((const ptq_decoder *)plan->graph->source)->cannot_run;
    const bool calibrated = (options->calibration.data && runs) || options->calibration.statistics;
    const ptq_module *module = node->source;

    if (mix && module && module->columns)
        scheme->weights.type =
            ptq_weight_type_named(ptq_gguf_mix_type(mix, plan->graph->source, module, calibrated));
}

/* As the job's type, a name such as Q4_K is a mix. In a rule it is that very type. */
static void start_scheme(const ptq_plan *plan, const ptq_node *node, ptq_scheme *scheme)
{
    follow_mix(plan, node, plan->options->scheme.weights.type, scheme);
}

static void choose_storage(const ptq_plan *plan, const ptq_layer *layer, ptq_qmatrix *matrix)
{
    matrix->storage = storage_for(&ptq_plan_of(plan, layer->node)->scheme);
}

static void fit_named_type(const ptq_plan *plan, const ptq_layer *matrix, ptq_node_plan *chosen)
{
    ptq_scheme *scheme = &chosen->scheme;

    if (!storage_for(scheme))
        follow_mix(plan, matrix->node, scheme->weights.type, scheme);
    if (!storage_for(scheme)) {
        chosen->mode = PTQ_LEFT_FLOAT;
    } else if (matrix->columns % SHORT_BLOCK) {
        scheme->weights.type = PTQ_WEIGHTS_F16;
    } else if (matrix->columns % storage_for(scheme)->gguf.length) {
        chosen->note = "the width is no multiple of 256, so it gets llama-quantize's fallback, a "
                       "larger type in blocks of 32";
        scheme->weights.type = ptq_weight_type_named(ptq_gguf_fallback(storage_for(scheme)));
    }
}

static void fit_plain_width(const ptq_layer *matrix, ptq_node_plan *chosen)
{
    ptq_scheme *scheme = &chosen->scheme;

    /* A head with weights of its own gets at least six bits, as in llama.cpp's own files. */
    if (ptq_decoder_is_head(matrix->node) && !ptq_decoder_tied_embedding(matrix) &&
        !chosen->user_rule) {
        if (scheme->weights.type != PTQ_WEIGHTS_INT8)
            scheme->weights.type =
                matrix->columns % LONG_BLOCK ? PTQ_WEIGHTS_INT8 : PTQ_WEIGHTS_INT6;
        scheme->weights.symmetric = PTQ_SYMMETRY_AUTO;
    }
    if (scheme->weights.symmetric == PTQ_ASYMMETRIC && !storage_for(scheme)->grid.asymmetric)
        chosen->note = "only int4 takes offsets in GGUF, so these weights are symmetric";
    if (scheme->weights.symmetric == PTQ_SYMMETRIC && storage_for(scheme)->grid.asymmetric)
        chosen->note = "Q4_K always has offsets";
    if (matrix->columns % SHORT_BLOCK == 0 && matrix->columns % storage_for(scheme)->gguf.length) {
        chosen->note = "the width is no multiple of 256, so Q4_K becomes Q4_1 and Q6_K Q8_0";
        scheme->weights.block_size = SHORT_BLOCK;
        scheme->weights.symmetric = PTQ_ASYMMETRIC;
        if (storage_for(scheme)->gguf.length != SHORT_BLOCK)
            scheme->weights.type = PTQ_WEIGHTS_INT8;
    }
}

static ptq_status fit_scheme(const ptq_plan *plan, const ptq_layer *matrix, ptq_error *err)
{
    ptq_node_plan *chosen = ptq_plan_of(plan, matrix->node);
    ptq_scheme *scheme = &chosen->scheme;
    ptq_node *embedding = ptq_decoder_tied_embedding(matrix);

    PTQ_TRY(ptq_decoder_check_scheme(plan, chosen, err));
    if (scheme->weights.block_size != SHORT_BLOCK && scheme->weights.block_size != LONG_BLOCK)
        return ptq_plan_refuse(plan, chosen, err,
                               "has no such blocks; set weights.block_size to 32 or 256");
    if (scheme->weights.type >= PTQ_WEIGHTS_OF_GGUF)
        fit_named_type(plan, matrix, chosen);
    else
        fit_plain_width(matrix, chosen);
    scheme->activations.type = PTQ_ACTIVATIONS_FLOAT; /* llama.cpp decides by itself */
    if (chosen->mode == PTQ_LEFT_FLOAT)
        return PTQ_OK;
    if (matrix->columns % SHORT_BLOCK) {
        chosen->mode = PTQ_LEFT_FLOAT;
        chosen->reason = "its width is no multiple of 32, which GGUF's blocks need";
    }
    if (embedding && chosen->mode == PTQ_TABLE && ptq_plan_of(plan, embedding)->mode == PTQ_TABLE &&
        storage_for(&ptq_plan_of(plan, embedding)->scheme) == storage_for(scheme))
        chosen->tied = embedding;
    return PTQ_OK;
}

static ptq_layer_group fused_layers(ptq_node *node)
{
    ptq_node *first = ptq_decoder_first_expert(node, false);

    return (ptq_layer_group){{first ? first : node}, 1};
}

/* Tells the writer what the codes do not show. */
static ptq_status lower_node(ptq_applying *a, ptq_node *planned, ptq_node *node, ptq_error *err)
{
    const ptq_weight_type type = ptq_plan_of(a->plan, planned)->scheme.weights.type;
    const ptq_module *module = node->source;

    node->graph->mix = ptq_weight_type_name(a->plan->options->scheme.weights.type);
    if (!module || !module->columns || (type != PTQ_WEIGHTS_F16 && type != PTQ_WEIGHTS_BF16))
        return PTQ_OK;
    return ptq_attr_set_int(node, PTQ_WRITTEN_TYPE, type == PTQ_WEIGHTS_F16 ? PTQ_F16 : PTQ_BF16,
                            err);
}

static const char *const budgeted_types[] = {"Q2_K",  "IQ3_XXS", "IQ3_S", "Q3_K", "IQ4_XS",
                                             "MXFP4", "IQ4_NL",  "Q4_0",  "Q4_K", "Q4_1",
                                             "Q5_0",  "Q5_K",    "Q5_1",  "Q6_K", NULL};

const ptq_target ptq_target_gguf = {
    .name = "gguf",
    .format = PTQ_FORMAT_GGUF,
    .takes_folded_scales = true,
    .choose_modes = ptq_decoder_choose_modes,
    .budgeted_types = budgeted_types,
    .start_scheme = start_scheme,
    .fit_layer = fit_scheme,
    .fused_layers = fused_layers,
    .choose_storage = choose_storage,
    .lower_node = lower_node,
    PTQ_DECODER_RUNTIME,
};
