#include "kernels/code_winograd.h"

enum { SIDE = PTQ_TILE_SIDE, SPAN = PTQ_TILE_SPAN, POINTS = PTQ_TILE_POINTS };

static const int from_pixels[SPAN][SPAN] = {
    {4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
    {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1},
};

/* 24 times the usual, but for a factor of 4 at infinity that int16 has no room for. */
static const int from_taps[SPAN][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                       {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

static const int to_pixels[SIDE][SPAN] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 4}};

void ptq_winograd_code_weights(int16_t points[PTQ_TILE_POINTS], const int16_t taps[9])
{
    for (int y = 0; y < SPAN; y++) {
        int line[3] = {0};

        for (int i = 0; i < 9; i++)
            line[i % 3] += from_taps[y][i / 3] * taps[i];
        for (int x = 0; x < SPAN; x++)
            points[y * SPAN + x] = (int16_t)(from_taps[x][0] * line[0] + from_taps[x][1] * line[1] +
                                             from_taps[x][2] * line[2]);
    }
}

void ptq_scalar_winograd_codes_in(int16_t *points, const uint8_t *corner, size_t line,
                                  size_t channels)
{
    for (size_t p = 0; p < POINTS; p++)
        for (size_t c = 0; c < channels; c++) {
            int sum = 0;

            for (size_t y = 0; y < SPAN; y++)
                for (size_t x = 0; x < SPAN; x++)
                    sum += from_pixels[p / SPAN][y] * from_pixels[p % SPAN][x] *
                           corner[y * line + x * channels + c];
            *points++ = (int16_t)sum;
        }
}

void ptq_scalar_winograd_codes_out(const ptq_results *results, size_t line, const int32_t *points,
                                   const int32_t *bias, size_t columns, size_t lanes)
{
    const size_t width = (columns + lanes - 1) / lanes * lanes;
    const size_t size = results->kind == PTQ_AS_CODES ? sizeof(uint8_t) : sizeof(float);

    for (size_t pixel = 0; pixel < SIDE * SIDE; pixel++) {
        const size_t y = pixel / SIDE, x = pixel % SIDE;
        ptq_results one = *results;
        uint32_t sums[PTQ_MOST_CODE_COLUMNS];

        for (size_t c = 0; c < columns; c++) {
            uint32_t sum = 0;

            for (size_t p = 0; p < POINTS; p++)
                sum += (uint32_t)(to_pixels[y][p / SPAN] * to_pixels[x][p % SPAN]) *
                       (uint32_t)points[p * width + c];
            sums[c] = (uint32_t)((int32_t)(sum * PTQ_INVERSE_OF_9) >> 6) + (uint32_t)bias[c];
        }
        one.out = (uint8_t *)one.out + (y * line + x) * one.stride * size;
        ptq_integer_scalar.finish(&one, (const int32_t *)sums, 0, 1, columns);
    }
}
