/* Ethos-U runs LiteRT's integer operators, and rounds as Micro's kernels do. It has no cost model:
 * the plain counts take int16 to be half as fast, and Vela's estimates are near enough to that. */
#include "backends/ethos_u/backend.h"

#include "backends/litert/backend.h"
#include "backends/registry.h"

/* At 16 bits the NPU interpolates in a table, which the check does not imitate. */
#define BY_TABLE .role = PTQ_RESCALES, .lacks_int16 = true

static const ptq_integer_rule rules[] = {
    {.op = "Abs", .role = PTQ_RESCALES},
    /* So that Micro, whose kernel does not rescale, runs the file before Vela too. */
    {.op = "Clip", .role = PTQ_SAME_SCALE, .suits = ptq_litert_is_relu6},
    {.op = "Elu", BY_TABLE},
    {.op = "Exp", BY_TABLE},
    {.op = "Gelu", BY_TABLE},
    {.op = "Log", BY_TABLE},
    {.op = "Tile", .role = PTQ_SAME_SCALE},
};

static const char *refusal(const ptq_kernel_query *query)
{
    if (!query->options)
        return NULL;
    return ptq_ethos_u_limit(query->node, query->options->npu,
                             query->activations == PTQ_ACTIVATIONS_INT16);
}

const ptq_target ptq_target_ethos_u = {
    .name = "ethos-u",
    .format = PTQ_FORMAT_TFLITE,
    .dialect = &(const ptq_tflite_dialect){.arg_max_reads_codes = true},
    .arithmetic = &ptq_arithmetic_micro,
    .activation_storage = PTQ_I8,
    .int16 = PTQ_INT16_SYMMETRIC,
    .prefers_integers = true,
    .integer_only = true,
    .fixed_shapes = true,
    .compresses_weights = true,
    .rules = rules,
    .rule_count = PTQ_COUNT(rules),
    .shared_rules = ptq_litert_rules,
    .shared_rule_count = PTQ_LITERT_RULE_COUNT,
    .refusal = refusal,
    .settle_options = ptq_ethos_u_settle_options,
    .admit_plan = ptq_ethos_u_admit_plan,
    .admit_file = ptq_ethos_u_admit_file,
    .rewrite = ptq_ethos_u_rewrite,
    .budgeted_types = (const char *const[]){NULL},
    .footprint = ptq_ethos_u_footprint,
};
