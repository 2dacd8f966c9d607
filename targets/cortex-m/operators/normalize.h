/* SPDX-License-Identifier: MIT-0 */
/* Float softmax and L2 normalization, of one row. */
#ifndef RR_OPERATORS_NORMALIZE_H
#define RR_OPERATORS_NORMALIZE_H

#include "float_functions.h"
#include "reciprocal.h"

RR_INLINE float rr_float_row_max(const float *in, int32_t depth)
{
    float top = in[0];
    for (int32_t i = 1; i < depth; i++)
        top = rr_float_max(in[i], top);
    return top;
}

RR_INLINE void rr_softmax_f32(const float *in, float *out, int32_t depth, float beta)
{
    const float top = rr_float_row_max(in, depth);
    float sum = 0;
    for (int32_t i = 0; i < depth; i++)
        sum += out[i] = rr_exp((in[i] - top) * beta);
    for (int32_t i = 0; i < depth; i++)
        out[i] /= sum;
}

RR_INLINE void rr_log_softmax_f32(const float *in, float *out, int32_t depth)
{
    const float top = rr_float_row_max(in, depth);
    float sum = 0;
    for (int32_t i = 0; i < depth; i++)
        sum += rr_exp(in[i] - top);
    const float log_sum = __builtin_logf(sum);
    for (int32_t i = 0; i < depth; i++)
        out[i] = in[i] - top - log_sum;
}

RR_INLINE void rr_l2_normalize_f32(const float *in, float *out, int32_t depth)
{
    float sum = 0;
    for (int32_t i = 0; i < depth; i++)
        sum = rr_float_mac(sum, in[i], in[i]);
    const float norm = rr_float_max(rr_sqrt(sum), 1e-6f);
    for (int32_t i = 0; i < depth; i++)
        out[i] = in[i] / norm;
}

/* The output has 7 fraction bits. */
RR_INLINE void rr_l2_normalize_s8(const int8_t *in, int8_t *out, int32_t depth, int32_t zero_point)
{
    int32_t sum = 0, shift;
    for (int32_t i = 0; i < depth; i++)
        sum += (in[i] - zero_point) * (in[i] - zero_point);
    const int32_t inverse = rr_inverse_root(sum, &shift);
    for (int32_t i = 0; i < depth; i++)
        out[i] = (int8_t)rr_clamp(rr_rescale(in[i] - zero_point, inverse, shift + 7), -128, 127);
}

#endif
