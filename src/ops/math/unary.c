/* Functions of one tensor, element by element. On codes each is a table. */
#include "ops/families.h"
#include "ops/math/common.h"
#include "tensor/convert.h"

/* float32 uses the kernel where there is one. Whichever function is given serves the rest. */
typedef struct function {
    bool has_kernel;
    ptq_function kernel; /* alpha and beta are defaults, where they have names */
    const char *alpha_name, *beta_name;
    double (*real)(double x);
    double (*shaped)(double x, double alpha, double beta);
    bool takes_integers;
} function;

static double negate(double x)
{
    return -x;
}

static double reciprocal(double x)
{
    return 1 / x;
}

static double relu(double x)
{
    return x < 0 ? 0 : x;
}

static double sign(double x)
{
    return isnan(x) ? x : (x > 0) - (x < 0);
}

static double softplus(double x)
{
    return relu(x) + log1p(exp(-fabs(x)));
}

static double softsign(double x)
{
    return x / (1 + fabs(x));
}

static double mish(double x)
{
    return x * tanh(softplus(x));
}

static double selu(double x, double alpha, double gamma)
{
    return gamma * (x > 0 ? x : alpha * expm1(x));
}

static double celu(double x, double alpha, double unused)
{
    (void)unused;
    return x > 0 ? x : alpha * expm1(x / alpha);
}

static double thresholded_relu(double x, double alpha, double unused)
{
    (void)unused;
    return x > alpha ? x : 0;
}

/* The node's function, with its attributes filled in. */
static ptq_status read_function(const ptq_node *node, function *f, ptq_error *err)
{
    static const char *const approximations[] = {"none", "tanh", NULL};
    int approximate = 0;

    *f = *(const function *)ptq_variant(node);
    if (f->alpha_name)
        f->kernel.alpha = ptq_attr_float(node, f->alpha_name, f->kernel.alpha);
    if (f->beta_name)
        f->kernel.beta = ptq_attr_float(node, f->beta_name, f->kernel.beta);
    if (f->kernel.kind == PTQ_UNARY_GELU)
        PTQ_TRY(ptq_attr_choice(node, "approximate", approximations, &approximate, err));
    if (approximate)
        f->kernel.kind = PTQ_UNARY_GELU_TANH;
    if (f->kernel.kind == PTQ_UNARY_CLAMP &&
        !ptq_node_clamp(node, &f->kernel.alpha, &f->kernel.beta))
        return ptq_fail(err, PTQ_ERR_MODEL, "its integer form needs constant bounds");
    return PTQ_OK;
}

static ptq_status accepts(const ptq_node *node, ptq_error *err)
{
    return read_function(node, &(function){0}, err);
}

static double evaluate(const function *f, double x)
{
    return f->real ? f->real(x) : f->shaped(x, f->kernel.alpha, f->kernel.beta);
}

static void map_floats(const ptq_call *call, const function *f, float *y, const float *x,
                       size_t count)
{
    if (f->has_kernel)
        call->kernels->vector.unary(y, x, count, f->kernel);
    else
        for (size_t i = 0; i < count; i++)
            y[i] = (float)evaluate(f, x[i]);
}

static ptq_status infer(ptq_call *call, ptq_error *err)
{
    const ptq_dtype type = call->in[0]->type;
    function *f;

    PTQ_NEW_STATE(f, call, err);
    PTQ_TRY(read_function(call->node, f, err));
    if (type != PTQ_F32 && !(type == PTQ_F64 && (f->real || f->shaped)) &&
        !(ptq_is_whole_integer(type) && f->takes_integers))
        return ptq_refuse_type(call, 0, err);
    if (type == PTQ_F32 && f->has_kernel)
        call->elementwise = (ptq_elementwise){1, .function = f->kernel};
    ptq_shape_like_input(call, type);
    return PTQ_OK;
}

/* Sign depends on the sign of x alone, and the others are linear on each side of 0. */
static uint64_t map_integer(const function *f, int64_t x, bool is_signed)
{
    const bool is_negative = is_signed && x < 0;
    const uint64_t unit = (uint64_t)(int64_t)f->real(is_negative ? -1 : x != 0);

    return f->real == sign ? unit : unit * (is_negative ? -(uint64_t)x : (uint64_t)x);
}

static ptq_status run(ptq_call *call, ptq_error *err)
{
    const function *f = call->state;
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(x);
    void *y = call->out->data;

    (void)err;
    if (x->type == PTQ_F32) {
        map_floats(call, f, y, x->data, count);
    } else if (x->type == PTQ_F64) {
        for (size_t i = 0; i < count; i++)
            ((double *)y)[i] = evaluate(f, ((const double *)x->data)[i]);
    } else {
        for (size_t i = 0; i < count; i++)
            ptq_element_set_int(
                y, x->type, i,
                (int64_t)map_integer(f, ptq_tensor_int(x, i), ptq_dtypes[x->type].is_signed));
    }
    return PTQ_OK;
}

static ptq_status clip_infer(ptq_call *call, ptq_error *err)
{
    const ptq_dtype type = call->in[0]->type;

    if (!ptq_dtypes[type].is_float && !ptq_is_whole_integer(type))
        return ptq_refuse_type(call, 0, err);
    for (size_t slot = 1; slot <= 2; slot++) {
        PTQ_TRY(ptq_expect_type(call, slot, type, err));
        PTQ_TRY(ptq_expect_count(call, slot, 1, err));
    }
    ptq_function clamp = {.kind = PTQ_UNARY_CLAMP};
    if (type == PTQ_F32 && ptq_node_clamp(call->node, &clamp.alpha, &clamp.beta))
        call->elementwise = (ptq_elementwise){1, .function = clamp};
    ptq_shape_like_input(call, type);
    return PTQ_OK;
}

static double clip_bound(const ptq_call *call, size_t slot)
{
    if (call->in[slot])
        return ptq_tensor_real(call->in[slot], 0);
    return slot == 1 ? -INFINITY : INFINITY;
}

static void clip_integers(const ptq_call *call)
{
    const ptq_tensor *x = call->in[0], *min = call->in[1], *max = call->in[2];
    const int64_t flip = x->type == PTQ_U64 ? INT64_MIN : 0; /* orders uint64 as int64 */
    const int64_t least = min ? ptq_tensor_int(min, 0) ^ flip : INT64_MIN;
    const int64_t most = max ? ptq_tensor_int(max, 0) ^ flip : INT64_MAX;
    const size_t count = ptq_tensor_count(x);

    for (size_t i = 0; i < count; i++) {
        const int64_t value = ptq_tensor_int(x, i) ^ flip;

        ptq_element_set_int(call->out->data, x->type, i,
                            PTQ_MIN(PTQ_MAX(value, least), most) ^ flip);
    }
}

static ptq_status clip_run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *x = call->in[0];
    const size_t count = ptq_tensor_count(x);
    const double min = clip_bound(call, 1), max = clip_bound(call, 2);

    (void)err;
    if (x->type == PTQ_F32)
        call->kernels->vector.unary(call->out->data, x->data, count,
                                    (ptq_function){PTQ_UNARY_CLAMP, min, max});
    else if (x->type == PTQ_F64)
        for (size_t i = 0; i < count; i++)
            ((double *)call->out->data)[i] = PTQ_MIN(max, PTQ_MAX(min, ((double *)x->data)[i]));
    else
        clip_integers(call);
    return PTQ_OK;
}

static ptq_status table_accepts(const ptq_node *node, ptq_error *err)
{
    PTQ_TRY(accepts(node, err));
    return ptq_accepts_codes(node, err);
}

/* A table has an entry for every code of the input, in the order of their unsigned bits. */
static ptq_status fill_table(ptq_call *call, ptq_mapper *map, const function *f, ptq_error *err)
{
    const ptq_recoding r = ptq_call_recoding(call);
    const size_t count = r.in.wide ? UINT16_MAX + 1 : PTQ_BYTE_CODES;
    const size_t size = ptq_dtype_size(call->node->fusion.output->storage);
    uint8_t *table;

    PTQ_NEW(table, call->arena, count * size, err);
    for (size_t first = 0; first < count; first += PTQ_BYTE_CODES) {
        uint8_t *entries = table + first * size;
        float reals[PTQ_BYTE_CODES];

        for (size_t i = 0; i < PTQ_BYTE_CODES; i++) {
            const int32_t steps = (int16_t)(first + i) - r.in.zero;

            reals[i] = (float)steps * r.in.scale;
            if (map)
                ptq_store_steps(&r.out, entries, i, map(&r, f->kernel, steps));
        }
        if (!map) {
            map_floats(call, f, reals, reals, PTQ_BYTE_CODES);
            call->target->arithmetic->quantize(r.kernels, &r.out, entries, reals, PTQ_BYTE_CODES);
        }
    }
    call->packed = table;
    return PTQ_OK;
}

static ptq_status table_pack(ptq_call *call, ptq_error *err)
{
    function f;

    PTQ_TRY(read_function(call->node, &f, err));
    return fill_table(call, f.has_kernel ? call->target->arithmetic->map[f.kernel.kind] : NULL, &f,
                      err);
}

static ptq_status requantize_pack(ptq_call *call, ptq_error *err)
{
    return fill_table(call, call->target->arithmetic->requantize, &(function){0}, err);
}

static ptq_status table_run(ptq_call *call, ptq_error *err)
{
    const ptq_tensor *x = call->in[0], *y = call->out;
    const size_t count = ptq_tensor_count(y);

    (void)err;
    if (x->type == PTQ_U8 && y->type == PTQ_U8) {
        call->kernels->vector.look_up(y->data, x->data, count, call->packed);
        return PTQ_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const size_t code =
            x->type == PTQ_U8 ? ((const uint8_t *)x->data)[i] : ((const uint16_t *)x->data)[i];

        if (y->type == PTQ_U8)
            ((uint8_t *)y->data)[i] = ((const uint8_t *)call->packed)[code];
        else
            ((int16_t *)y->data)[i] = ((const int16_t *)call->packed)[code];
    }
    return PTQ_OK;
}

const ptq_op ptq_integer_requantize = {.layout = PTQ_TAKES_ANY_LAYOUT,
                                       .pack = requantize_pack,
                                       .infer = ptq_infer_code_map,
                                       .run = table_run};

static const ptq_op table = {.layout = PTQ_TAKES_ANY_LAYOUT,
                             .accepts = table_accepts,
                             .pack = table_pack,
                             .infer = ptq_infer_code_map,
                             .run = table_run};

static double sigmoid_response(const ptq_node *node, double x)
{
    (void)node;
    return 1 / (1 + exp(-x));
}

static double tanh_response(const ptq_node *node, double x)
{
    (void)node;
    return tanh(x);
}

static double hard_sigmoid_response(const ptq_node *node, double x)
{
    const double y = ptq_attr_float(node, "alpha", 0.2F) * x + ptq_attr_float(node, "beta", 0.5F);

    return fmin(fmax(y, 0), 1);
}

static double hard_swish_response(const ptq_node *node, double x)
{
    (void)node;
    return x * fmin(fmax(x / 6 + 0.5, 0), 1);
}

static double leaky_relu_response(const ptq_node *node, double x)
{
    return x > 0 ? x : x * ptq_attr_float(node, "alpha", 0.01F);
}

static double negate_mask(double a, double b)
{
    (void)b;
    return -a;
}

#define KERNEL(...) .has_kernel = true, .kernel = {.kind = __VA_ARGS__}
#define UNARY(...)                                                                             \
    .min_inputs = 1, .max_inputs = 1, .layout = PTQ_TAKES_ANY_LAYOUT, .widens_halves = true,   \
    .variant = &(const function){__VA_ARGS__}, .accepts = accepts, .infer = infer, .run = run, \
    .integer = &table

const ptq_op ptq_unary_ops[] = {
    {"Clip", .traits.flags = PTQ_OP_CLAMPS, .min_inputs = 1, .max_inputs = 3,
     .layout = PTQ_TAKES_ANY_LAYOUT, .widens_halves = true,
     .variant = &(const function){KERNEL(PTQ_UNARY_CLAMP)}, .infer = clip_infer, .run = clip_run,
     .integer = &table},
    {"Relu", .traits.flags = PTQ_OP_CLAMPS | PTQ_OP_COMMUTES_WITH_SCALE,
     UNARY(KERNEL(PTQ_UNARY_CLAMP), .real = relu, .takes_integers = true)},
    {"LeakyRelu", .traits = {PTQ_OP_COMMUTES_WITH_SCALE, .response = leaky_relu_response},
     UNARY(KERNEL(PTQ_UNARY_LEAKY_RELU, 0.01F), .alpha_name = "alpha")},
    {"Sigmoid",
     .traits = {PTQ_OP_SATURATES | PTQ_OP_GIVES_PROBABILITY, .response = sigmoid_response},
     UNARY(KERNEL(PTQ_UNARY_SIGMOID))},
    {"HardSigmoid",
     .traits = {PTQ_OP_SATURATES | PTQ_OP_GIVES_PROBABILITY, .response = hard_sigmoid_response},
     UNARY(KERNEL(PTQ_UNARY_HARD_SIGMOID, 0.2F, 0.5F), .alpha_name = "alpha", .beta_name = "beta")},
    {"HardSwish", .traits.response = hard_swish_response,
     UNARY(KERNEL(PTQ_UNARY_HARD_SWISH, 1.0F / 6, 0.5F))},
    {"Swish", UNARY(KERNEL(PTQ_UNARY_SWISH, 1), .alpha_name = "alpha")},
    {"Gelu", UNARY(KERNEL(PTQ_UNARY_GELU))},
    {"com.microsoft.Gelu", UNARY(KERNEL(PTQ_UNARY_GELU))},
    {"com.microsoft.QuickGelu", UNARY(KERNEL(PTQ_UNARY_SWISH, 1.702F), .alpha_name = "alpha")},
    {"Elu", UNARY(.shaped = selu, .kernel = {.alpha = 1, .beta = 1}, .alpha_name = "alpha")},
    {"Selu", UNARY(.shaped = selu, .kernel = {.alpha = 1.67326319F, .beta = 1.05070102F},
                   .alpha_name = "alpha", .beta_name = "gamma")},
    {"Celu", UNARY(.shaped = celu, .kernel.alpha = 1, .alpha_name = "alpha")},
    {"ThresholdedRelu",
     UNARY(.shaped = thresholded_relu, .kernel.alpha = 1, .alpha_name = "alpha")},
    {"Softplus", UNARY(.real = softplus)},
    {"Softsign", UNARY(.real = softsign)},
    {"Mish", UNARY(.real = mish)},

    {"Abs", .traits.is_homogeneous = true,
     UNARY(KERNEL(PTQ_UNARY_ABS), .real = fabs, .takes_integers = true)},
    {"Neg", .traits.on_mask = negate_mask,
     UNARY(KERNEL(PTQ_UNARY_RESCALE, 0, -1), .real = negate, .takes_integers = true)},
    {"Sign", .traits.flags = PTQ_OP_HIDES_NAN, UNARY(.real = sign, .takes_integers = true)},
    {"Floor", UNARY(.real = floor)},
    {"Ceil", UNARY(.real = ceil)},
    {"Round", UNARY(.real = rint)},
    {"Reciprocal", .traits.steep = PTQ_INPUT(0),
     UNARY(KERNEL(PTQ_UNARY_RECIPROCAL), .real = reciprocal)},
    {"Sqrt", .traits = {.steep = PTQ_INPUT(0), .is_homogeneous = true},
     UNARY(KERNEL(PTQ_UNARY_SQRT), .real = sqrt)},
    {"Exp", UNARY(KERNEL(PTQ_UNARY_EXP), .real = exp)},
    {"Log", UNARY(.real = log)},
    {"Expm1", UNARY(.real = expm1)},
    {"Log1p", UNARY(.real = log1p)},
    {"Erf", UNARY(KERNEL(PTQ_UNARY_ERF), .real = erf)},

    {"Sin", UNARY(.real = sin)},
    {"Cos", UNARY(.real = cos)},
    {"Tan", UNARY(.real = tan)},
    {"Asin", UNARY(.real = asin)},
    {"Acos", UNARY(.real = acos)},
    {"Atan", UNARY(.real = atan)},
    {"Sinh", UNARY(.real = sinh)},
    {"Cosh", UNARY(.real = cosh)},
    {"Tanh", .traits = {PTQ_OP_SATURATES, .response = tanh_response},
     UNARY(KERNEL(PTQ_UNARY_TANH), .real = tanh)},
    {"Asinh", UNARY(.real = asinh)},
    {"Acosh", UNARY(.real = acosh)},
    {"Atanh", UNARY(.real = atanh)},
    {0},
};
