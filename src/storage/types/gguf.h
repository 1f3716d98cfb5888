/* What GGUF's block types share. */
#ifndef PTQ_STORAGE_TYPES_GGUF_H
#define PTQ_STORAGE_TYPES_GGUF_H

#include "storage/packing.h"
#include "storage/storage.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

/* The start of a descriptor. `shared` codes have one step, and the rest of the grid follows. */
#define PTQ_GGUF_TYPE(name, bits, shared, ...) \
    name, &ptq_gguf_family, bits, PTQ_U8,      \
        .grid = {.block = (shared), .scale_type = PTQ_F16, __VA_ARGS__}

static inline float ptq_load_half(const uint8_t *at)
{
    return ptq_f16_to_f32((uint16_t)(at[0] | at[1] << 8));
}

/* Keeps the magnitude finite and from `least` up. Gives what was stored. */
static inline float ptq_store_half(uint8_t *at, float value, float least)
{
    const float stored = copysignf(ptq_round_to_half(fabsf(value), least), value);
    const uint16_t half = ptq_f32_to_f16(stored);

    at[0] = (uint8_t)half;
    at[1] = (uint8_t)(half >> 8);
    return stored;
}

static inline float ptq_store_scale(uint8_t *at, float scale)
{
    return ptq_store_half(at, scale, 0x1p-24F);
}

/* The low four bits of `count` codes, less `min`. Each `span` of codes has its first half in the
 * low nibbles and its second half in the high ones. */
static inline void ptq_load_nibbles(int8_t *restrict codes, const uint8_t *bytes, size_t count,
                                    int64_t span, int min)
{
    ptq_unpack_halves(codes, bytes, &(ptq_shape){2, {(int64_t)count / span, span}}, 1, false);
    ptq_offset_codes(codes, codes, count, min);
}

static inline void ptq_store_nibbles(uint8_t *bytes, const int8_t *codes, size_t count,
                                     int64_t span, int min)
{
    int8_t stored[PTQ_MOST_BLOCK_CODES];

    ptq_offset_codes(stored, codes, count, -min);
    ptq_pack_halves(bytes, stored, &(ptq_shape){2, {(int64_t)count / span, span}}, 1);
}

/* Where a block keeps `width` bits of each code, from bit `shift` up. `span` codes fill the lowest
 * bits of as many bytes, and the next `span` the bits above those, until the bytes are full. */
typedef struct ptq_bit_field {
    unsigned shift, width;
    size_t span;
} ptq_bit_field;

#define PTQ_EACH_BYTE UINT64_C(0x0101010101010101)

/* Where a byte has one bit of each of eight codes, a product moves them all at once. */
static inline void ptq_spread_bits(int8_t *codes, uint8_t bits, unsigned shift)
{
    const uint64_t apart = bits * PTQ_EACH_BYTE & 0x8040201008040201;
    const uint64_t ones = (apart + 0x7f * PTQ_EACH_BYTE) >> 7 & PTQ_EACH_BYTE;
    const uint64_t tops = 0x80 * PTQ_EACH_BYTE;
    uint64_t eight;

    memcpy(&eight, codes, sizeof eight);
    eight = ((eight & ~tops) + (ones << shift)) ^ (eight & tops); /* no carry leaves its byte */
    memcpy(codes, &eight, sizeof eight);
}

static inline uint8_t ptq_gather_bits(const int8_t *codes, unsigned shift, int min)
{
    uint64_t eight;

    ptq_offset_codes(&eight, codes, sizeof eight, -min);
    return (uint8_t)((eight >> shift & PTQ_EACH_BYTE) * 0x0102040810204080 >> 56);
}

/* Adds the field's value to each of `count` codes. */
static inline void ptq_load_bits(int8_t *restrict codes, const uint8_t *restrict bytes,
                                 size_t count, ptq_bit_field f)
{
    const size_t layers = 8 / f.width;

    if (f.span == 1 && f.width == 1) {
        for (size_t i = 0; i < count / 8; i++)
            ptq_spread_bits(codes + 8 * i, bytes[i], f.shift);
        return;
    }
    for (size_t run = 0; run < count / f.span; run++, codes += f.span) {
        const uint8_t *from = bytes + run / layers * f.span;
        const unsigned at = run % layers * f.width;

        for (size_t i = 0; i < f.span; i++)
            codes[i] = (int8_t)(codes[i] + ((from[i] >> at & ((1 << f.width) - 1)) << f.shift));
    }
}

/* Stores that field of the codes less `min`. */
static inline void ptq_store_bits(uint8_t *restrict bytes, const int8_t *restrict codes,
                                  size_t count, ptq_bit_field f, int min)
{
    const size_t layers = 8 / f.width;

    if (f.span == 1 && f.width == 1) {
        for (size_t i = 0; i < count / 8; i++)
            bytes[i] = ptq_gather_bits(codes + 8 * i, f.shift, min);
        return;
    }
    memset(bytes, 0, count / layers);
    for (size_t run = 0; run < count / f.span; run++, codes += f.span) {
        uint8_t *to = bytes + run / layers * f.span;
        const unsigned at = run % layers * f.width;

        for (size_t i = 0; i < f.span; i++)
            to[i] |= (uint8_t)(((codes[i] - min) >> f.shift & ((1 << f.width) - 1)) << at);
    }
}

/* Expresses the steps' scales as multiples of one float16, which it stores. They lie from `least`
 * to `most`, and none is 0. Scales that are such multiples already stay as they are; otherwise the
 * largest takes the largest multiple. */
void ptq_factor_scales(uint8_t *factor_at, const ptq_affine *steps, size_t count, int least,
                       int most, int8_t *multiples);

/* The same for offsets, which are minus a multiple from 0 to `most`. */
void ptq_factor_offsets(uint8_t *factor_at, const ptq_affine *steps, size_t count, int most,
                        int8_t *multiples);

/* Steps without offsets, from what ptq_factor_scales stored. */
static inline void ptq_multiply_scales(ptq_affine *steps, const uint8_t *factor_at,
                                       const int8_t *multiples, size_t count)
{
    const float factor = ptq_load_half(factor_at);

    for (size_t i = 0; i < count; i++)
        steps[i] = (ptq_affine){factor * (float)multiples[i], 0};
}

#endif
