/* Reductions over a set of axes, and the global pools, which reduce the spatial ones.
 * Floats are folded as doubles, except by `add_rows`, and integers as 64 bits that wrap. */
#include "ops/families.h"
#include "ops/math/common.h"
#include "tensor/convert.h"
#include "tensor/strided.h"

#include <string.h>

typedef enum fold { SUM, SUM_MAGNITUDES, SUM_SQUARES, LOG_SUM_EXP, PRODUCT, MIN, MAX } fold;

typedef struct reduction {
    fold fold;
    bool averages, is_spatial;
    double (*finish)(double total);
} reduction;

typedef struct plan {
    reduction reduction;
    ptq_strides views[2]; /* the input, and the output stretched over it */
    size_t folded;        /* elements in each total */
    bool adds_rows;       /* a sum of float32 that keeps the last axis */
} plan;

static ptq_status read_axes(ptq_call *call, const reduction *r, uint32_t *axes, ptq_error *err)
{
    const int rank = call->in[0]->shape.rank;
    const uint32_t all = (1U << rank) - 1;
    ptq_ints listed;

    if (r->is_spatial) {
        *axes = all & ~3U;
        return ptq_expect_rank(call, 0, 2, PTQ_MAX_RANK, err);
    }
    PTQ_TRY(ptq_call_ints(call, 1, "axes", &listed, err));
    PTQ_TRY(ptq_resolve_axes(listed, rank, axes, err));
    if (!listed.count && !ptq_attr_int(call->node, "noop_with_empty_axes", 0))
        *axes = all;
    return PTQ_OK;
}

static ptq_status infer(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *x = call->in[0];
    const bool keeps = ptq_attr_int(call->node, "keepdims", 1);
    ptq_tensor kept = {x->type, x->shape, .layout = keeps ? x->layout : PTQ_PLAIN};
    ptq_shape shape = {0};
    uint32_t axes;
    plan *p;

    PTQ_NEW_STATE(p, call, err);
    *p = (plan){.reduction = *(const reduction *)ptq_variant(call->node), .folded = 1};
    if (!ptq_dtype_size(x->type) || (x->type == PTQ_BOOL && p->reduction.fold < MIN))
        return ptq_refuse_type(call, 0, err);
    PTQ_TRY(read_axes(call, &p->reduction, &axes, err));
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (axes & 1U << axis) {
            p->folded *= (size_t)x->shape.dims[axis];
            kept.shape.dims[axis] = 1;
        }
        if (keeps || !(axes & 1U << axis))
            shape.dims[shape.rank++] = kept.shape.dims[axis];
    }
    p->adds_rows = p->reduction.fold == SUM && !p->reduction.finish && x->type == PTQ_F32 &&
                   x->layout == PTQ_PLAIN && kept.shape.rank &&
                   kept.shape.dims[kept.shape.rank - 1] > 1;
    p->views[0] = ptq_tensor_strides(x);
    p->views[1] = ptq_broadcast_strides(&kept, &x->shape);
    call->out[0] = (ptq_tensor){x->type, shape, .layout = kept.layout};
    call->scratch_bytes = p->adds_rows ? 0 : ptq_shape_count(&shape) * sizeof(double);
    return PTQ_OK;
}

static double fold_real(fold f, double total, double x)
{
    switch (f) {
    case SUM:
        return total + x;
    case SUM_MAGNITUDES:
        return total + fabs(x);
    case SUM_SQUARES:
        return total + x * x;
    case LOG_SUM_EXP:
        return total == x ? x + M_LN2 : fmax(total, x) + log1p(exp(-fabs(total - x)));
    case PRODUCT:
        return total * x;
    case MIN:
        return x < total ? x : total;
    default:
        return x > total ? x : total;
    }
}

/* Folds a row of float32 into one total or into one each. False where no kernel does it. */
static bool fold_floats(const ptq_vector_kernels *k, fold f, double *totals, int64_t step,
                        const float *x, size_t count)
{
    if (step == 1 && f == SUM) {
        k->accumulate(totals, NULL, x, count);
    } else if (step == 0 && (f == SUM || f == SUM_SQUARES)) {
        const ptq_moments row = k->moments(x, count);

        *totals += f == SUM ? row.sum : row.squares;
    } else if (step == 0 && f >= MIN) {
        const ptq_bounds row = k->extremes(x, count);

        *totals = fold_real(f, *totals, f == MIN ? row.min : row.max);
    } else if (step == 1 && f == MAX) {
        for (size_t i = 0; i < count; i++)
            totals[i] = x[i] > totals[i] ? x[i] : totals[i];
    } else {
        return false;
    }
    return true;
}

static void reduce_reals(const ptq_call *call, const plan *p)
{
    static const double starts[] = {
        [LOG_SUM_EXP] = -INFINITY, [PRODUCT] = 1, [MIN] = INFINITY, [MAX] = -INFINITY};
    const reduction *r = &p->reduction;
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(call->out);
    double *totals = call->scratch;

    for (size_t i = 0; i < count; i++)
        totals[i] = starts[r->fold];
    for (ptq_walk w = ptq_walk_start(&x->shape, p->views, 2); !w.done; ptq_walk_next(&w)) {
        double *total = totals + w.offset[1];

        if (x->type == PTQ_F32 && fold_floats(&call->kernels->vector, r->fold, total, w.step[1],
                                              (const float *)x->data + w.offset[0], w.length))
            continue;
        for (int64_t i = 0; i < w.length; i++)
            total[i * w.step[1]] =
                fold_real(r->fold, total[i * w.step[1]], ptq_tensor_real(x, w.offset[0] + i));
    }
    for (size_t i = 0; i < count; i++) {
        const double total = r->averages ? totals[i] / (double)p->folded : totals[i];

        ptq_element_set_real(call->out->data, x->type, i, r->finish ? r->finish(total) : total);
    }
}

/* In order and in float32, as ONNX Runtime does. A variance written as the mean square less the
 * squared mean magnifies that rounding, so an exact sum would not predict the runtime. */
static void add_rows(const ptq_call *call, const plan *p)
{
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(call->out);
    float *totals = memset(call->out->data, 0, count * sizeof *totals);

    for (ptq_walk w = ptq_walk_start(&x->shape, p->views, 2); !w.done; ptq_walk_next(&w))
        call->kernels->vector.binary(totals + w.offset[1], totals + w.offset[1],
                                     (const float *)x->data + w.offset[0], w.length, PTQ_BINARY_ADD,
                                     PTQ_UNBOUNDED);
    for (size_t i = 0; p->reduction.averages && i < count; i++)
        totals[i] /= (float)p->folded;
}

static uint64_t fold_integer(fold f, uint64_t total, uint64_t x, bool is_signed)
{
    const bool less = is_signed ? (int64_t)x < (int64_t)total : x < total;

    switch (f) {
    case SUM_MAGNITUDES:
        return is_signed && (int64_t)x < 0 ? total - x : total + x;
    case SUM_SQUARES:
        return total + x * x;
    case PRODUCT:
        return total * x;
    case MIN:
        return less ? x : total;
    case MAX:
        return less ? total : x;
    default:
        return total + x;
    }
}

static uint64_t integer_start(fold f, ptq_dtype type)
{
    if (f == MIN)
        return type == PTQ_U64 ? UINT64_MAX : (uint64_t)ptq_dtypes[type].max;
    return f == MAX ? (uint64_t)ptq_dtypes[type].min : f == PRODUCT;
}

static void reduce_integers(const ptq_call *call, const plan *p)
{
    const fold f = p->reduction.fold;
    const ptq_tensor *x = call->in[0];
    const bool is_signed = ptq_dtypes[x->type].is_signed;
    const size_t count = ptq_tensor_count(call->out);
    const size_t divisor = p->reduction.averages ? PTQ_MAX(p->folded, 1) : 1;
    uint64_t *totals = call->scratch;

    for (size_t i = 0; i < count; i++)
        totals[i] = integer_start(f, x->type);
    for (ptq_walk w = ptq_walk_start(&x->shape, p->views, 2); !w.done; ptq_walk_next(&w)) {
        for (int64_t i = 0; i < w.length; i++) {
            const int64_t at = w.offset[0] + i;
            const int64_t value =
                x->type == PTQ_U8 ? ((const uint8_t *)x->data)[at] : ptq_tensor_int(x, at);
            uint64_t *total = totals + w.offset[1] + i * w.step[1];

            *total = fold_integer(f, *total, value, is_signed);
        }
    }
    for (size_t i = 0; i < count; i++)
        ptq_element_set_int(call->out->data, x->type, i,
                            is_signed ? (int64_t)totals[i] / (int64_t)divisor
                                      : (int64_t)(totals[i] / divisor));
}

static ptq_status run(ptq_call *call, ptq_error *err)
{
    const plan *p = call->state;

    (void)err;
    if (p->adds_rows)
        add_rows(call, p);
    else if (ptq_dtypes[call->out->type].is_float || p->reduction.finish ||
             p->reduction.fold == LOG_SUM_EXP)
        reduce_reals(call, p);
    else
        reduce_integers(call, p);
    return PTQ_OK;
}

static ptq_status codes_infer(ptq_call *call, ptq_error *err)
{
    PTQ_TRY(ptq_infer_code_map(call, err));
    return infer(call, err);
}

static ptq_status codes_run(ptq_call *call, ptq_error *err)
{
    const plan *p = call->state;
    const ptq_recoding r = ptq_call_recoding(call);
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(call->out);
    int64_t *sums = memset(call->scratch, 0, count * sizeof *sums);

    (void)err;
    for (ptq_walk w = ptq_walk_start(&x->shape, p->views, 2); !w.done; ptq_walk_next(&w))
        for (int64_t i = 0; i < w.length; i++)
            sums[w.offset[1] + i * w.step[1]] += ptq_steps_at(&r.in, x->data, w.offset[0] + i);
    for (size_t i = 0; i < count; i++)
        ptq_store_steps(
            &r.out, call->out->data, i,
            call->target->arithmetic->total(&r, sums[i], p->folded, p->reduction.averages));
    return PTQ_OK;
}

static const ptq_op on_codes = {.layout = PTQ_TAKES_ANY_LAYOUT,
                                .shape_inputs = PTQ_INPUT(1),
                                .accepts = ptq_accepts_codes,
                                .infer = codes_infer,
                                .run = codes_run};

/* Fused attention takes a mask as the number of tokens that it keeps. */
static double count_kept(double flag, double axes)
{
    (void)axes;
    return flag;
}

#define REDUCES(...)                                                        \
    .min_inputs = 1, .layout = PTQ_TAKES_ANY_LAYOUT, .widens_halves = true, \
    .variant = &(const reduction){.fold = __VA_ARGS__}, .infer = infer, .run = run
#define OVER_AXES(...) .max_inputs = 2, .shape_inputs = PTQ_INPUT(1), REDUCES(__VA_ARGS__)
#define OVER_SPACE(...) .max_inputs = 1, REDUCES(__VA_ARGS__, .is_spatial = true)

const ptq_op ptq_reduce_ops[] = {
    {"ReduceSum", .traits = {.is_homogeneous = true, .on_mask = count_kept}, OVER_AXES(SUM),
     .integer = &on_codes},
    {"ReduceMean", .traits.flags = PTQ_OP_AVERAGES, OVER_AXES(SUM, .averages = true),
     .integer = &on_codes},
    {"ReduceLogSum", OVER_AXES(SUM, .finish = log)},
    {"ReduceL1", .traits.is_homogeneous = true, OVER_AXES(SUM_MAGNITUDES)},
    {"ReduceL2", .traits.is_homogeneous = true, OVER_AXES(SUM_SQUARES, .finish = sqrt)},
    {"ReduceSumSquare", .traits.is_homogeneous = true, OVER_AXES(SUM_SQUARES)},
    {"ReduceLogSumExp", OVER_AXES(LOG_SUM_EXP)},
    {"ReduceProd", OVER_AXES(PRODUCT)},
    {"ReduceMin", .traits.flags = PTQ_OP_PICKS_EXTREME, OVER_AXES(MIN)},
    {"ReduceMax", .traits.flags = PTQ_OP_PICKS_EXTREME, OVER_AXES(MAX)},
    {"GlobalMaxPool", .traits.flags = PTQ_OP_POOLS | PTQ_OP_PICKS_EXTREME, OVER_SPACE(MAX)},
    {"GlobalAveragePool", .traits.flags = PTQ_OP_POOLS | PTQ_OP_AVERAGES,
     OVER_SPACE(SUM, .averages = true), .integer = &ptq_integer_global_average_pool},
    {0},
};
