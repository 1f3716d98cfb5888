/* Casts between element types. Sources may be unaligned. */
#ifndef PTQ_TENSOR_CONVERT_H
#define PTQ_TENSOR_CONVERT_H

#include "tensor/tensor.h"

/* Floats round to nearest even. A float becomes an integer by truncation, NaN becomes 0, and an
 * integer wraps into a narrower one. Finite values saturate in a float of 8 or 4 bits. */
void ptq_convert(void *to, ptq_dtype to_type, const void *from, ptq_dtype from_type, size_t count);

int64_t ptq_element_int(const void *data, ptq_dtype type, size_t index);
double ptq_element_real(const void *data, ptq_dtype type, size_t index);
void ptq_element_set_int(void *data, ptq_dtype type, size_t index, int64_t value);
void ptq_element_set_real(void *data, ptq_dtype type, size_t index, double value);
/* Stores the bits of an element of at most 8 of them. */
void ptq_element_set_code(void *data, ptq_dtype type, size_t index, uint8_t code);

float ptq_f16_to_f32(uint16_t half);
uint16_t ptq_f32_to_f16(float value);

#endif
