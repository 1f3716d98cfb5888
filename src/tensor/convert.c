#include "tensor/convert.h"

#include "tensor/minifloat.h"

#include <math.h>
#include <string.h>

typedef union element {
    float f32;
    double f64;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
} element;

float ptq_f16_to_f32(uint16_t half)
{
    const uint32_t magnitude = half & 0x7fffU;
    element result = {.u32 = magnitude << 13};

    /* Moves the exponent's bias, for subnormals too. With no branch, a loop over this vectorizes.
     */
    result.f32 *= 0x1p112F;
    result.u32 |= magnitude >= 0x7c00 ? 0x7f800000 : 0;
    result.u32 |= (uint32_t)(half & 0x8000) << 16;
    return result.f32;
}

uint16_t ptq_f32_to_f16(float value)
{
    const uint32_t sign = signbit(value) ? 0x8000 : 0;
    const element magnitude = {.f32 = fabsf(value)};

    if (isnan(value))
        return sign | 0x7e00;
    if (magnitude.f32 >= 65520)
        return sign | 0x7c00;
    if (magnitude.f32 < 0x1p-14F)
        return sign | (uint32_t)lrintf(magnitude.f32 * 0x1p24F);
    const uint32_t rebiased = magnitude.u32 - (112U << 23);
    return sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
}

static float bf16_to_f32(uint16_t half)
{
    return (element){.u32 = (uint32_t)half << 16}.f32;
}

static uint16_t f32_to_bf16(float value)
{
    const uint32_t bits = (element){.f32 = value}.u32;

    return isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* The element's bits, zero-extended. Hosts are little-endian, as the files are. */
static element load(const void *data, ptq_dtype type, size_t index)
{
    const uint8_t *bytes = data;
    element value = {.u64 = 0};

    switch (ptq_dtypes[type].bits) {
    case 4:
        value.u64 = bytes[index / 2] >> index % 2 * 4 & 0xf;
        break;
    case 8:
        value.u64 = bytes[index];
        break;
    case 16:
        memcpy(&value, bytes + 2 * index, 2);
        break;
    case 32:
        memcpy(&value, bytes + 4 * index, 4);
        break;
    case 64:
        memcpy(&value, bytes + 8 * index, 8);
        break;
    }
    return value;
}

static void store(void *data, ptq_dtype type, size_t index, element value)
{
    uint8_t *bytes = data;

    switch (ptq_dtypes[type].bits) {
    case 4:
        bytes[index / 2] &= 0xf0 >> index % 2 * 4;
        bytes[index / 2] |= (value.u64 & 0xf) << index % 2 * 4;
        break;
    case 8:
        bytes[index] = (uint8_t)value.u64;
        break;
    case 16:
        memcpy(bytes + 2 * index, &value, 2);
        break;
    case 32:
        memcpy(bytes + 4 * index, &value, 4);
        break;
    case 64:
        memcpy(bytes + 8 * index, &value, 8);
        break;
    }
}

static int64_t truncate_real(double value)
{
    if (fabs(value) < 0x1p63)
        return (int64_t)value;
    if (isnan(value))
        return 0;
    return value > 0 ? INT64_MAX : INT64_MIN;
}

static double real_of(element value, ptq_dtype type)
{
    if (type == PTQ_F16)
        return ptq_f16_to_f32(value.u16);
    if (type == PTQ_BF16)
        return bf16_to_f32(value.u16);
    if (ptq_dtype_is_minifloat(type))
        return ptq_minifloat_value(type, (uint8_t)value.u64);
    return type == PTQ_F32 ? value.f32 : value.f64;
}

int64_t ptq_element_int(const void *data, ptq_dtype type, size_t index)
{
    const ptq_dtype_traits *traits = &ptq_dtypes[type];
    const element value = load(data, type, index);

    if (traits->is_float)
        return truncate_real(real_of(value, type));
    if (type == PTQ_BOOL)
        return value.u64 != 0;
    const uint64_t sign = traits->is_signed ? (uint64_t)1 << (traits->bits - 1) : 0;
    return (int64_t)((value.u64 ^ sign) - sign);
}

double ptq_element_real(const void *data, ptq_dtype type, size_t index)
{
    if (ptq_dtypes[type].is_float)
        return real_of(load(data, type, index), type);
    if (type == PTQ_U64)
        return (double)load(data, type, index).u64;
    return (double)ptq_element_int(data, type, index);
}

static element element_of(double value, ptq_dtype type)
{
    if (ptq_dtype_is_minifloat(type))
        return (element){.u64 = ptq_minifloat_code(type, value, isfinite(value))};
    switch (type) {
    case PTQ_F32:
        return (element){.f32 = (float)value};
    case PTQ_F16:
        return (element){.u16 = ptq_f32_to_f16((float)value)};
    case PTQ_BF16:
        return (element){.u16 = f32_to_bf16((float)value)};
    case PTQ_F64:
        return (element){.f64 = value};
    case PTQ_BOOL:
        return (element){.u64 = value != 0};
    default:
        return (element){.u64 = (uint64_t)truncate_real(value)};
    }
}

void ptq_element_set_real(void *data, ptq_dtype type, size_t index, double value)
{
    store(data, type, index, element_of(value, type));
}

void ptq_element_set_code(void *data, ptq_dtype type, size_t index, uint8_t code)
{
    store(data, type, index, (element){.u64 = code});
}

void ptq_element_set_int(void *data, ptq_dtype type, size_t index, int64_t value)
{
    if (ptq_dtypes[type].is_float || type == PTQ_BOOL)
        ptq_element_set_real(data, type, index, (double)value);
    else
        store(data, type, index, (element){.u64 = (uint64_t)value});
}

/* Sets `count` elements of `to` to `value`, an expression in each `item` of `from`. */
#define MAP_ITEMS(to, from_type, value)                                      \
    for (size_t i = 0; i < count; i++) {                                     \
        from_type item;                                                      \
        memcpy(&item, (const uint8_t *)from + i * sizeof item, sizeof item); \
        (to)[i] = (value);                                                   \
    }

static bool fits_int32(ptq_dtype type)
{
    return type >= PTQ_I4 && type <= PTQ_I32;
}

static void widen_nibbles(int32_t *restrict to, const uint8_t *from, size_t count, int32_t sign)
{
    for (size_t i = 0; i < count / 2; i++) {
        to[2 * i] = ((from[i] & 0xf) ^ sign) - sign;
        to[2 * i + 1] = (from[i] >> 4 ^ sign) - sign;
    }
    if (count % 2)
        to[count - 1] = ((from[count / 2] & 0xf) ^ sign) - sign;
}

static void widen(int32_t *restrict to, const void *from, ptq_dtype type, size_t count)
{
    const unsigned bits = ptq_dtypes[type].bits;
    const int32_t sign = bits < 32 ? -(int32_t)ptq_dtypes[type].min : 0;

    if (bits == 4)
        widen_nibbles(to, from, count, sign);
    else if (bits == 8)
        MAP_ITEMS(to, uint8_t, (item ^ sign) - sign)
    else if (bits == 16)
        MAP_ITEMS(to, uint16_t, (item ^ sign) - sign)
    else
        memcpy(to, from, count * sizeof *to);
}

static void narrow(void *restrict to, ptq_dtype type, const int32_t *from, size_t count)
{
    if (type == PTQ_F32)
        MAP_ITEMS((float *)to, int32_t, (float)item)
    else if (ptq_dtypes[type].bits == 8)
        MAP_ITEMS((uint8_t *)to, int32_t, (uint8_t)item)
    else if (ptq_dtypes[type].bits == 16)
        MAP_ITEMS((uint16_t *)to, int32_t, (uint16_t)item)
    else
        memcpy(to, from, count * sizeof *from);
}

/* Codes and sums go through int32, in loops that the compiler vectorizes. */
static void convert_codes(uint8_t *to, ptq_dtype to_type, const uint8_t *from, ptq_dtype from_type,
                          size_t count)
{
    enum { BATCH = 1024 };
    int32_t wide[BATCH];

    for (size_t done = 0; done < count; done += BATCH) {
        const size_t part = PTQ_MIN(BATCH, count - done);

        widen(wide, from + done * ptq_dtypes[from_type].bits / 8, from_type, part);
        narrow(to + done * ptq_dtype_size(to_type), to_type, wide, part);
    }
}

static void minifloats_to_float32(float *restrict to, const void *from, ptq_dtype type,
                                  size_t count)
{
    float values[UINT8_MAX + 1];

    for (unsigned code = 0; code < 1U << ptq_dtypes[type].bits; code++)
        values[code] = ptq_minifloat_value(type, (uint8_t)code);
    for (size_t i = 0; i < count; i++)
        to[i] = values[load(from, type, i).u64];
}

static void to_float32(float *restrict to, const void *from, ptq_dtype type, size_t count)
{
    if (type == PTQ_F16)
        MAP_ITEMS(to, uint16_t, ptq_f16_to_f32(item))
    else if (type == PTQ_BF16)
        MAP_ITEMS(to, uint16_t, bf16_to_f32(item))
    else if (ptq_dtype_is_minifloat(type))
        minifloats_to_float32(to, from, type, count);
    else
        MAP_ITEMS(to, double, (float)item)
}

static void from_float32(void *restrict to, ptq_dtype type, const void *from, size_t count)
{
    if (type == PTQ_F16)
        MAP_ITEMS((uint16_t *)to, float, ptq_f32_to_f16(item))
    else if (type == PTQ_BF16)
        MAP_ITEMS((uint16_t *)to, float, f32_to_bf16(item))
    else
        MAP_ITEMS((double *)to, float, item)
}

void ptq_convert(void *to, ptq_dtype to_type, const void *from, ptq_dtype from_type, size_t count)
{
    if (to_type == from_type) {
        if (count)
            memcpy(to, from, ptq_divide_up(count * ptq_dtypes[to_type].bits, 8));
    } else if (from_type == PTQ_I32 && to_type == PTQ_F32) {
        MAP_ITEMS((float *)to, int32_t, (float)item)
    } else if (fits_int32(from_type) &&
               (to_type == PTQ_F32 || (fits_int32(to_type) && ptq_dtype_size(to_type)))) {
        convert_codes(to, to_type, from, from_type, count);
    } else if (ptq_dtypes[from_type].is_float && to_type == PTQ_F32) {
        to_float32(to, from, from_type, count);
    } else if (from_type == PTQ_F32 && ptq_dtypes[to_type].is_float &&
               !ptq_dtype_is_minifloat(to_type)) {
        from_float32(to, to_type, from, count);
    } else if (ptq_dtypes[from_type].is_float || ptq_dtypes[to_type].is_float) {
        for (size_t i = 0; i < count; i++)
            ptq_element_set_real(to, to_type, i, ptq_element_real(from, from_type, i));
    } else {
        for (size_t i = 0; i < count; i++)
            ptq_element_set_int(to, to_type, i, ptq_element_int(from, from_type, i));
    }
}
