/* The gradients of functions of one tensor, element by element. */
#include "gradient/tensors.h"

#include <string.h>

enum { PIECE = 1024 }; /* floats, so that the slopes stay in the first-level cache */

typedef struct piece {
    const ptq_vector_kernels *kernels;
    float alpha, beta;
    const float *values; /* the input, or the output for a rule that reads that */
    size_t count;
} piece;

typedef struct curve {
    void (*find_slopes)(piece p, float *restrict slopes);
    float alpha, beta; /* without the attributes */
    const char *beta_name;
} curve;

/* Sets each slope from its value `x`, and from what an earlier step left in its place, `s`. */
#define SET_SLOPES(expression)                      \
    for (size_t i = 0; i < p.count; i++) {          \
        const float x = p.values[i], s = slopes[i]; \
        (void)x, (void)s;                           \
        slopes[i] = (expression);                   \
    }

static void apply(piece p, float *y, const float *x, ptq_unary kind)
{
    p.kernels->unary(y, x, p.count, (ptq_function){.kind = kind});
}

static void leaky_relu(piece p, float *restrict slopes)
{
    SET_SLOPES(x > 0 ? 1 : p.alpha);
}

static void thresholded_relu(piece p, float *restrict slopes)
{
    SET_SLOPES(x > p.alpha ? 1.0F : 0);
}

static void sigmoid_from_output(piece p, float *restrict slopes)
{
    SET_SLOPES(x * (1 - x));
}

static void tanh_from_output(piece p, float *restrict slopes)
{
    SET_SLOPES(1 - x * x);
}

static void hard_sigmoid_from_output(piece p, float *restrict slopes)
{
    SET_SLOPES(((x > 0) & (x < 1)) ? p.alpha : 0);
}

static void hard_swish(piece p, float *restrict slopes)
{
    SET_SLOPES(x / 3 + 0.5F);
    SET_SLOPES(x > -3 ? s : 0);
    SET_SLOPES(x < 3 ? s : 1);
}

/* Of x * sigmoid(alpha * x + beta * x^3). */
static void swish(piece p, float *restrict slopes)
{
    SET_SLOPES((p.alpha + p.beta * x * x) * x);
    apply(p, slopes, slopes, PTQ_UNARY_SIGMOID);
    SET_SLOPES(s + x * s * (1 - s) * (p.alpha + 3 * p.beta * x * x));
}

static void gelu(piece p, float *restrict slopes)
{
    float bell[PIECE];

    SET_SLOPES(-x * x / 2);
    apply(p, bell, slopes, PTQ_UNARY_EXP);
    SET_SLOPES(x * (float)M_SQRT1_2);
    apply(p, slopes, slopes, PTQ_UNARY_ERF);
    SET_SLOPES((1 + s) / 2 + x * bell[i] * (float)(M_2_SQRTPI * M_SQRT1_2 / 2));
}

static void error_function(piece p, float *restrict slopes)
{
    SET_SLOPES(-x * x);
    apply(p, slopes, slopes, PTQ_UNARY_EXP);
    SET_SLOPES(s * (float)M_2_SQRTPI);
}

static void selu(piece p, float *restrict slopes)
{
    apply(p, slopes, p.values, PTQ_UNARY_EXP);
    SET_SLOPES(s * p.alpha * p.beta);
    SET_SLOPES(x > 0 ? p.beta : s);
}

static void celu(piece p, float *restrict slopes)
{
    SET_SLOPES(x / p.alpha);
    apply(p, slopes, slopes, PTQ_UNARY_EXP);
    SET_SLOPES(x > 0 ? 1 : s);
}

static void softplus(piece p, float *restrict slopes)
{
    apply(p, slopes, p.values, PTQ_UNARY_SIGMOID);
}

static void softsign(piece p, float *restrict slopes)
{
    SET_SLOPES(1 / ((1 + fabsf(x)) * (1 + fabsf(x))));
}

static void mish(piece p, float *restrict slopes)
{
    float gates[PIECE]; /* tanh(softplus(x)) */

    softplus(p, slopes);
    for (size_t i = 0; i < p.count; i++)
        gates[i] = slopes[i] * (2 - slopes[i]) / (1 + (1 - slopes[i]) * (1 - slopes[i]));
    SET_SLOPES(gates[i] + x * s * (1 - gates[i] * gates[i]));
}

static void magnitude(piece p, float *restrict slopes)
{
    SET_SLOPES((float)((x > 0) - (x < 0)));
}

static void reciprocal_from_output(piece p, float *restrict slopes)
{
    SET_SLOPES(-x * x);
}

/* The infinite slope at 0 would turn every gradient before it into NaN. */
static void root_from_output(piece p, float *restrict slopes)
{
    SET_SLOPES(0.5F / x);
    SET_SLOPES(x > 0 ? s : 0);
}

static void exponential(piece p, float *restrict slopes)
{
    apply(p, slopes, p.values, PTQ_UNARY_EXP);
}

/* Of log(alpha + x). */
static void logarithm(piece p, float *restrict slopes)
{
    SET_SLOPES(1 / (p.alpha + x));
}

static void sine(piece p, float *restrict slopes)
{
    SET_SLOPES(cosf(x));
}

static void cosine(piece p, float *restrict slopes)
{
    SET_SLOPES(-sinf(x));
}

static void arctangent(piece p, float *restrict slopes)
{
    SET_SLOPES(1 / (1 + x * x));
}

static ptq_status of_curve(const ptq_gradient_call *c, ptq_error *err)
{
    static const curve gelu_tanh = {swish, PTQ_GELU_LINEAR, .beta = PTQ_GELU_CUBIC};
    const curve *f =
        strcmp(ptq_attr_text(c->node, "approximate", ""), "tanh") == 0 ? &gelu_tanh : c->variant;
    const float *values = c->out.data ? c->out.data : c->in[0].data;
    const size_t count = ptq_tensor_count(c->result);
    piece p = {&c->kernels->vector, ptq_attr_float(c->node, "alpha", f->alpha),
               .beta = f->beta_name ? ptq_attr_float(c->node, f->beta_name, f->beta) : f->beta};
    float *gradient = c->to[0] = c->result->data, slopes[PIECE] = {0};

    (void)err;
    for (size_t first = 0; first < count; first += PIECE) {
        p.values = values + first;
        p.count = PTQ_MIN((size_t)PIECE, count - first);
        f->find_slopes(p, slopes);
        p.kernels->binary(gradient + first, gradient + first, slopes, p.count, PTQ_BINARY_MUL,
                          PTQ_UNBOUNDED);
    }
    return PTQ_OK;
}

static float bound_of(const ptq_tensor *given, float fallback)
{
    return given->data ? *(const float *)given->data : fallback;
}

/* By the output, which the next layer has put on the tape anyway. */
static ptq_status of_clamp(const ptq_gradient_call *c, ptq_error *err)
{
    const float min = bound_of(&c->in[1], ptq_node_is(c->node, "Relu") ? 0 : -INFINITY);
    const float max = bound_of(&c->in[2], INFINITY), *y = c->out.data;
    const size_t count = ptq_tensor_count(c->result);
    float *gradient = c->to[0] = c->result->data;

    (void)err;
    for (size_t i = 0; i < count; i++) {
        const float passed = gradient[i];

        gradient[i] = ((y[i] > min) & (y[i] < max)) ? passed : 0;
    }
    return PTQ_OK;
}

static ptq_status of_negation(const ptq_gradient_call *c, ptq_error *err)
{
    (void)err;
    c->to[0] = c->result->data;
    ptq_scale_floats(c->kernels, c->to[0], c->to[0], ptq_tensor_count(c->result), -1);
    return PTQ_OK;
}

#define CURVE(...)                                          \
    of_curve, .overwrites = true, .variant = &(const curve) \
    {                                                       \
        .find_slopes = __VA_ARGS__                          \
    }
#define BY_INPUT(...) CURVE(__VA_ARGS__), .reads_own = PTQ_INPUT(0)
#define BY_OUTPUT(...) CURVE(__VA_ARGS__), .reads_output = true

const ptq_gradient_rule ptq_activation_gradients[] = {
    {NULL, of_clamp, PTQ_OP_CLAMPS, .reads_others = true, .reads_output = true, .overwrites = true},
    {"Neg", of_negation, .overwrites = true},
    {"LeakyRelu", BY_INPUT(leaky_relu, 0.01F)},
    {"ThresholdedRelu", BY_INPUT(thresholded_relu, 1)},
    {"Sigmoid", BY_OUTPUT(sigmoid_from_output)},
    {"Tanh", BY_OUTPUT(tanh_from_output)},
    {"HardSigmoid", BY_OUTPUT(hard_sigmoid_from_output, 0.2F)},
    {"HardSwish", BY_INPUT(hard_swish)},
    {"Swish", BY_INPUT(swish, 1)},
    {"com.microsoft.QuickGelu", BY_INPUT(swish, 1.702F)},
    {"Gelu", BY_INPUT(gelu)},
    {"com.microsoft.Gelu", BY_INPUT(gelu)},
    {"Erf", BY_INPUT(error_function)},
    {"Elu", BY_INPUT(selu, 1, 1)},
    {"Selu", BY_INPUT(selu, 1.67326319F, 1.05070102F, "gamma")},
    {"Celu", BY_INPUT(celu, 1)},
    {"Softplus", BY_INPUT(softplus)},
    {"Softsign", BY_INPUT(softsign)},
    {"Mish", BY_INPUT(mish)},
    {"Abs", BY_INPUT(magnitude)},
    {"Reciprocal", BY_OUTPUT(reciprocal_from_output)},
    {"Sqrt", BY_OUTPUT(root_from_output)},
    {"Exp", BY_INPUT(exponential)},
    {"Expm1", BY_INPUT(exponential)},
    {"Log", BY_INPUT(logarithm)},
    {"Log1p", BY_INPUT(logarithm, 1)},
    {"Sin", BY_INPUT(sine)},
    {"Cos", BY_INPUT(cosine)},
    {"Atan", BY_INPUT(arctangent)},
    {"Floor", .still = PTQ_ALL_INPUTS},
    {"Ceil", .still = PTQ_ALL_INPUTS},
    {"Round", .still = PTQ_ALL_INPUTS},
    {"Sign", .still = PTQ_ALL_INPUTS},
    {0},
};
