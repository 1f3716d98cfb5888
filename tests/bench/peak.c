/* Prints one core's highest rates in float and on 8-bit codes, in billions of operations a second.
 * Compile it with -march=native. */
#include <stdio.h>
#include <time.h>

#if defined __AVX512BW__
#include <immintrin.h>
typedef __m512 floats;
typedef __m512i words;
#define ON_VECTORS(name) _mm512_##name
#elif defined __AVX2__
#include <immintrin.h>
typedef __m256 floats;
typedef __m256i words;
#define ON_VECTORS(name) _mm256_##name
#elif defined __ARM_FEATURE_DOTPROD
#include <arm_neon.h>
typedef float32x4_t floats;
typedef int32x4_t words;
#else
typedef float floats __attribute__((vector_size(16)));
typedef int words __attribute__((vector_size(16)));
#endif

/* It keeps a value in a register, and the compiler from computing anything ahead. */
#ifdef __x86_64__
#define HIDE(value) __asm__ volatile("" : "+v"(value))
#else
#define HIDE(value) __asm__ volatile("" : "+w"(value))
#endif

/* Enough independent sums to hide the latency. */
enum { SUMS = 12, ROUNDS = 200000, TRIES = 200 };

/* Four products of bytes for each lane, in the fewest instructions that the CPU allows. */
static inline words add_products(words sum, words a, words b)
{
#if defined __AVX512VNNI__ || defined __AVXVNNI__
    return ON_VECTORS(dpbusd_epi32)(sum, a, b);
#elif defined __AVX2__
    const words pairs = ON_VECTORS(maddubs_epi16)(a, b);

    return ON_VECTORS(add_epi32)(sum, ON_VECTORS(madd_epi16)(pairs, b));
#elif defined __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
#else
#pragma message "this CPU has no int8 kernels, so their peak means nothing"
    return sum + a * b;
#endif
}

static void multiply_floats(void)
{
    floats sums[SUMS] = {0}, a = {0};

    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) {
            HIDE(a);
            sums[i] += a * a;
            HIDE(sums[i]);
        }
}

static void multiply_codes(void)
{
    words sums[SUMS] = {0}, a = {0};

    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++) {
            HIDE(a);
            sums[i] = add_products(sums[i], a, a);
            HIDE(sums[i]);
        }
}

static double rate(void (*work)(void), size_t products)
{
    double least = 1e18;

    for (int i = 0; i < TRIES; i++) {
        struct timespec start, end;

        clock_gettime(CLOCK_MONOTONIC, &start);
        work();
        clock_gettime(CLOCK_MONOTONIC, &end);

        const double nanoseconds =
            1e9 * (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec);
        least = nanoseconds < least ? nanoseconds : least;
    }
    return 2.0 * (double)products * SUMS * ROUNDS / least;
}

int main(void)
{
    printf("%.1f %.1f\n", rate(multiply_floats, sizeof(floats) / sizeof(float)),
           rate(multiply_codes, sizeof(words)));
    return 0;
}
