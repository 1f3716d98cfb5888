/* Each vector loop against its scalar twin. Arrays have their exact size, for the sanitizer. */
#include "support/testing.h"

#include "base/sizes.h"
#include "kernels/kernels.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { TAPS = 5, GUARD = 32, LONGEST = 140, ROUNDS = 2 };

/* Operands of one length, and two outputs whose guards show stray stores. */
typedef struct trial {
    ptq_vector_kernels kernels[2]; /* the twin, then each wider set in turn */
    uint64_t seed;
    size_t count;
    float *reals[TAPS];
    uint8_t *codes[TAPS];
    void *out[2];
} trial;

typedef void check(trial *t);

static void *checked(void *memory)
{
    if (!memory)
        fail_now("out of memory");
    return memory;
}

static float random_real(uint64_t *seed)
{
    static const float special[] = {0,     -0.0F, NAN,  INFINITY, -INFINITY, FLT_MAX, -FLT_MAX,
                                    88.5F, 89,    -100, 1e-20F,   -1e4F,     1,       -1};

    if (random_int(seed, 0, 15) == 0)
        return special[random_int(seed, 0, PTQ_COUNT(special) - 1)];
    return ldexpf(random_float(seed, -1, 1), (int)random_int(seed, -4, 4));
}

static size_t out_bytes(const trial *t)
{
    return 2 * t->count * sizeof(double) + GUARD;
}

static void run_trials(void **state)
{
    check *const *run = *state;
    trial t = {.kernels = {ptq_kernels_for(PTQ_ISA_SCALAR).vector}};
    ptq_isa isa = PTQ_ISA_SCALAR;

    for (size_t round = 0;; round++) {
        if (round % (ROUNDS * LONGEST) == 0 && (isa = ptq_isa_next(isa)) == PTQ_ISA_COUNT)
            return;
        t.kernels[1] = ptq_vector_kernels_for(isa);
        t.count = 1 + round % LONGEST;
        for (int tap = 0; tap < TAPS; tap++) {
            t.reals[tap] = checked(malloc(t.count * sizeof(float)));
            t.codes[tap] = checked(malloc(t.count));
            for (size_t i = 0; i < t.count; i++) {
                t.reals[tap][i] = random_real(&t.seed);
                t.codes[tap][i] = (uint8_t)random_bits(&t.seed);
            }
        }
        for (int k = 0; k < 2; k++)
            t.out[k] = checked(calloc(out_bytes(&t), 1));
        (*run)(&t);
        for (int tap = 0; tap < TAPS; tap++) {
            free(t.reals[tap]);
            free(t.codes[tap]);
        }
        free(t.out[0]);
        free(t.out[1]);
    }
}

static void assert_close(double want, double got, double tolerance)
{
    if (want != got && !(isnan(want) && isnan(got)) &&
        !(isfinite(want) && fabs(want - got) <= tolerance * fabs(want) + 1e-34))
        fail_msg("wanted %.9g, got %.9g", want, got);
}

static void assert_same_floats(const trial *t, double tolerance)
{
    const float *want = t->out[0], *got = t->out[1];

    for (size_t i = 0; i < t->count; i++)
        assert_close(want[i], got[i], tolerance);
    assert_memory_equal(want + t->count, got + t->count, GUARD);
}

static void assert_same_bytes(const trial *t)
{
    assert_memory_equal(t->out[0], t->out[1], out_bytes(t));
}

static void unary(trial *t)
{
    for (ptq_unary kind = 0; kind < PTQ_UNARY_COUNT; kind++) {
        const float alpha = kind == PTQ_UNARY_EXP ? 0 : random_float(&t->seed, -1, 1);

        for (int k = 0; k < 2; k++)
            t->kernels[k].unary(t->out[k], t->reals[0], t->count,
                                (ptq_function){kind, alpha, 0.5F});
        /* Far down GELU's tail, the rounding of x^2 is magnified. */
        assert_same_floats(t, kind == PTQ_UNARY_GELU ? 1e-5 : 1e-6);
    }
}

static void softmax(trial *t)
{
    const float sink = t->count % 3 ? -INFINITY : 2;
    float max[2];

    for (int k = 0; k < 2; k++)
        max[k] = t->kernels[k].softmax(t->out[k], t->reals[0], t->count, sink);
    assert_close(max[0], max[1], 0);
    assert_same_floats(t, 2e-6);
}

static void wide_conversions(trial *t)
{
    int32_t *zeros = checked(malloc(t->count * sizeof *zeros));
    const ptq_wide_coding coding = {
        t->reals[1], zeros, random_int(&t->seed, 0, 1), {INT16_MIN, INT16_MAX}};

    for (size_t i = 0; i < t->count; i++) {
        t->reals[1][i] = random_float(&t->seed, 1e-4F, 1e-2F);
        zeros[i] = (int32_t)random_int(&t->seed, INT16_MIN, INT16_MAX);
    }
    for (int k = 0; k < 2; k++)
        t->kernels[k].quantize_wide(t->out[k], t->reals[0], t->count, &coding);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].dequantize_wide((float *)t->out[k] + t->count, t->out[k], t->count, &coding);
    assert_same_bytes(t);
    free(zeros);
}

static void binary(trial *t)
{
    const ptq_bounds clamp = t->count % 2 ? (ptq_bounds){0, 6} : (ptq_bounds){-INFINITY, INFINITY};

    for (ptq_binary kind = 0; kind < PTQ_BINARY_COUNT; kind++) {
        for (int k = 0; k < 2; k++)
            t->kernels[k].binary(t->out[k], t->reals[0], t->reals[1], t->count, kind, clamp);
        assert_same_floats(t, 0);
    }
    for (int k = 0; k < 2; k++)
        t->kernels[k].multiply_add(t->out[k], t->reals[0], t->reals[1], t->reals[2], t->count);
    assert_same_floats(t, 0);
}

static void sums(trial *t)
{
    ptq_bounds bounds[2];
    ptq_moments moments[2];

    for (size_t i = 0; i < t->count; i++)
        t->reals[1][i] = random_float(&t->seed, -1, 3);
    for (int k = 0; k < 2; k++) {
        double *totals = t->out[k];

        bounds[k] = t->kernels[k].extremes(t->reals[0], t->count);
        moments[k] = t->kernels[k].moments(t->reals[1], t->count);
        t->kernels[k].accumulate(totals, totals + t->count, t->reals[1], t->count);
        t->kernels[k].accumulate(totals, NULL, t->reals[1], t->count);
    }
    assert_close(bounds[0].min, bounds[1].min, 0);
    assert_close(bounds[0].max, bounds[1].max, 0);
    assert_close(moments[0].sum, moments[1].sum, 1e-12);
    assert_close(moments[0].squares, moments[1].squares, 1e-12);
    assert_same_bytes(t);
}

static void float_pools(trial *t)
{
    const ptq_taps taps = {(const void *const *)t->reals, random_int(&t->seed, 0, TAPS), t->count};

    for (int k = 0; k < 2; k++)
        t->kernels[k].max_pool(t->out[k], &taps);
    assert_same_floats(t, 0);
    for (int k = 0; k < 2; k++)
        t->kernels[k].average_pool(t->out[k], &taps, 7);
    assert_same_floats(t, 0);
}

/* Scales that are powers of two make ties common. */
static float random_scale(trial *t)
{
    return t->count % 2 ? ldexpf(1, -(int)random_int(&t->seed, 0, 7))
                        : random_float(&t->seed, 0.01F, 1);
}

static ptq_coding random_coding(trial *t)
{
    ptq_coding coding = {.scale = random_scale(t)};

    coding.zero = (int32_t)random_int(&t->seed, 0, 255);
    coding.min = (uint8_t)random_int(&t->seed, 0, 3);
    coding.max = (uint8_t)random_int(&t->seed, 252, 255);
    coding.flip = random_bits(&t->seed) & 0x80;
    return coding;
}

static void conversions(trial *t)
{
    const ptq_coding coding = random_coding(t);
    uint8_t table[256];

    for (size_t i = 0; i < t->count; i += 3)
        t->reals[0][i] = ((float)random_int(&t->seed, -99, 99) + 0.5F) * coding.scale;
    for (int k = 0; k < 2; k++)
        t->kernels[k].quantize(t->out[k], t->reals[0], t->count, &coding);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].quantize_by(t->out[k], t->reals[0], t->count, 1 / coding.scale, &coding);
    assert_same_bytes(t);
    for (int code = 0; code < 256; code++)
        table[code] = (uint8_t)random_bits(&t->seed);
    for (int k = 0; k < 2; k++)
        t->kernels[k].look_up(t->out[k], t->codes[0], t->count, table);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].dequantize(t->out[k], t->codes[0], t->count, &coding);
    assert_same_bytes(t);
}

static void code_arithmetic(trial *t)
{
    const ptq_coding a = random_coding(t), b = random_coding(t);
    const ptq_code_sum sum = {a.scale, b.scale, -a.zero / 4.0F, {a.min, a.max}};
    const ptq_code_product product = {
        a.zero, b.zero, a.scale / 16, 100, {a.min - b.zero, a.max - b.zero}, b.zero};
    const ptq_fixed_sum fixed = {a.zero << 12, -(b.zero << 11), -(a.zero << 19), 20, a};

    for (int k = 0; k < 2; k++)
        t->kernels[k].add_codes(t->out[k], t->codes[0], t->codes[1], t->count, &sum);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].add_codes_fixed(t->out[k], t->codes[0], t->codes[1], t->count, &fixed);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].multiply_codes(t->out[k], t->codes[0], t->codes[1], t->count, &product);
    assert_same_bytes(t);
}

static void code_pools(trial *t)
{
    const ptq_taps taps = {(const void *const *)t->codes, random_int(&t->seed, 0, TAPS), t->count};
    const ptq_coding in = random_coding(t), out = random_coding(t);
    const size_t pixels = random_int(&t->seed, 1, 3);

    for (int k = 0; k < 2; k++)
        t->kernels[k].max_pool_codes(t->out[k], &taps, in.flip);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].average_pool_codes(t->out[k], &taps, 4, &in, &out);
    assert_same_bytes(t);
    for (int k = 0; k < 2; k++)
        t->kernels[k].sum_codes(t->out[k], t->codes[0], pixels, t->count / pixels);
    assert_same_bytes(t);
}

static void step_errors(trial *t)
{
    const size_t count = 1 + (t->count - 1) % 19;

    for (size_t i = 0; i < t->count; i++) {
        t->reals[0][i] = random_float(&t->seed, -1, 1);
        t->reals[1][i] = random_float(&t->seed, 0, 3);
        t->reals[2][i] = random_float(&t->seed, 0.02F, 0.2F) * (i % 3 ? 1.0F : -1.0F);
        t->reals[3][i] = random_float(&t->seed, -2, 2);
    }
    for (int weighted = 0; weighted < 2; weighted++) {
        const ptq_step_errors steps = {
            t->reals[0], weighted ? t->reals[1] : NULL, t->count, t->reals[2], t->reals[3], count,
            {-8, 7}};

        for (int k = 0; k < 2; k++)
            t->kernels[k].step_errors(t->out[k], &steps);
        assert_same_bytes(t);
    }
}

#define TRIALS(function)                              \
    {                                                 \
#function, run_trials, NULL, NULL, &(check *) \
        {                                             \
            function                                  \
        }                                             \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIALS(unary),       TRIALS(binary),      TRIALS(sums),
        TRIALS(float_pools), TRIALS(conversions), TRIALS(code_arithmetic),
        TRIALS(code_pools),  TRIALS(softmax),     TRIALS(wide_conversions),
        TRIALS(step_errors),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
