/* The time of LiteRT's default interpreter. The rates know which kernels XNNPACK lacks, such as
 * int8 PRELU, dynamic depthwise convolutions and all of int16: those are LiteRT's own. */
#include "backends/litert/backend.h"
#include "backends/litert/rates.h"

typedef struct tiles {
    size_t outputs, inputs, depthwise;
} tiles;

/* From XNNPACK's src/configs/. Narrow float layers have a kernel of half the width. */
static const tiles float_tiles[] = {
    [PTQ_CPU_AVX2] = {8, 1, 8}, [PTQ_CPU_VNNI] = {16, 1, 16}, [PTQ_CPU_ARM] = {8, 1, 4}};
static const tiles int8_tiles[] = {
    [PTQ_CPU_AVX2] = {8, 8, 16}, [PTQ_CPU_VNNI] = {16, 8, 32}, [PTQ_CPU_ARM] = {16, 4, 16}};

/* A depthwise kernel has 3, 4, 9 or 25 taps, and takes any filter up to that size. */
static void fit_taps(const ptq_layer *layer, ptq_work *work)
{
    const size_t taps = layer->taps;
    const double kernel_taps = taps <= 4 && work->form == PTQ_FORM_FLOAT ? 4 : taps <= 9 ? 9 : 25;

    if (taps > 25)
        work->kind = PTQ_GENERAL_DEPTHWISE;
    else if (work->form == PTQ_FORM_FLOAT || ptq_work_is_int8(work))
        work->amounts.products *= kernel_taps / (double)taps;
}

static void fit_layer(const ptq_meter *meter, const ptq_layer *layer, ptq_work *work)
{
    const ptq_scheme *scheme = &ptq_plan_of(meter->plan, layer->node)->scheme;

    if (work->form == PTQ_FORM_WEIGHTS) /* XNNPACK dequantizes them as it loads */
        work->form = PTQ_FORM_FLOAT;
    if (work->form != PTQ_FORM_FLOAT && scheme->weights.granularity == PTQ_BY_BLOCK)
        work->form = PTQ_FORM_BLOCKS_4;
    if (ptq_layer_use(layer->node) == PTQ_AS_MATRIX)
        work->kind = PTQ_ACTIVATION_PRODUCT; /* BATCH_MATMUL, whatever its operands */
    if (work->kind == PTQ_DEPTHWISE)
        fit_taps(layer, work);
    if (work->kind == PTQ_CONV && layer->group_inputs < 8)
        work->kind = PTQ_SHALLOW_CONV;

    const bool in_float = work->form == PTQ_FORM_FLOAT || work->form == PTQ_FORM_WEIGHTS_4;
    const tiles tile = (in_float ? float_tiles : int8_tiles)[meter->cpu];
    const bool depthwise = work->kind == PTQ_DEPTHWISE;
    if (work->form != PTQ_FORM_INT16 && work->kind != PTQ_GENERAL_DEPTHWISE &&
        !(depthwise && !in_float && !ptq_work_is_int8(work)))
        ptq_work_pad(work, layer, depthwise ? tile.depthwise : tile.outputs, tile.inputs);
}

static void add_node(ptq_meter *meter, const ptq_node *node, ptq_work work)
{
    ptq_layer layer;

    if (ptq_layer_find((ptq_node *)node, &layer))
        fit_layer(meter, &layer, &work);
    ptq_meter_add(meter, work);
}

const ptq_cost_model ptq_litert_cost = {add_node, .rates = rates, .rate_count = PTQ_COUNT(rates)};
