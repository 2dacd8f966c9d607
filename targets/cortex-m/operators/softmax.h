/* SPDX-License-Identifier: MIT-0 */
/* Softmax of one row of integers. */
#ifndef RR_OPERATORS_SOFTMAX_H
#define RR_OPERATORS_SOFTMAX_H

#include "reciprocal.h"
#include "scale.h"

RR_INLINE int32_t rr_row_max(const void *in, int32_t depth, int width)
{
    int32_t top = INT16_MIN;
    for (int32_t i = 0; i < depth; i++)
        top = rr_max(top, rr_get(in, i, width));
    return top;
}

/* exps[d] is the exponential, with 31 fraction bits, of a value d steps below the row's largest.
 * exps[last] is 0, and stands for all that are too small to show. */
RR_INLINE uint32_t rr_sum_of_exps(const int8_t *in, int32_t depth, int32_t top, const int32_t *exps,
                                  int32_t last)
{
    uint32_t sum = 0;
    for (int32_t i = 0; i < depth; i++) {
        sum += ((uint32_t)exps[rr_min(top - in[i], last)] + 2048) >> 12;
        if (depth > 4095 && sum > INT32_MAX)
            sum = INT32_MAX;
    }
    return sum;
}

RR_INLINE void rr_softmax_s8(const int8_t *in, void *out, int32_t depth, const int32_t *exps,
                             int32_t last, int out_width)
{
    const int32_t top = rr_row_max(in, depth, 1), lowest = out_width == 1 ? INT8_MIN : INT16_MIN;
    const uint32_t sum = rr_sum_of_exps(in, depth, top, exps, last);
    const int32_t inverse = rr_reciprocal(sum), shift = 43 - __builtin_clz(sum) - 8 * out_width;
    for (int32_t i = 0; i < depth; i++) {
        const int32_t share = rr_multiply_high(exps[rr_min(top - in[i], last)], inverse);
        const int32_t steps = ((share >> rr_min(shift - 1, 31)) + 1) >> 1;
        rr_put(out, i, out_width, rr_min(steps + lowest, -lowest - 1));
    }
}

/* A table of 513 values across the whole range of int16. */
RR_INLINE int32_t rr_look_up_s16(const int16_t *table, int32_t x)
{
    x = rr_clamp(x, INT16_MIN, INT16_MAX);
    const int16_t *const near = table + 256 + (x >> 7);
    return near[0] + (((near[1] - near[0]) * (x & 127) + 64) >> 7);
}

/* The tables hold e^x from -10 to 0, and 1 / x from 1 to 2. */
RR_INLINE void rr_softmax_s16(const int16_t *in, int16_t *out, int32_t depth,
                              struct rr_factor to_table, const int16_t *exps,
                              const int16_t *inverses)
{
    const int32_t top = rr_row_max(in, depth, 2);
    uint32_t sum = 0;
    for (int32_t i = 0; i < depth; i++) {
        out[i] = (int16_t)rr_look_up_s16(exps, rr_scale(in[i] - top, to_table) + INT16_MAX);
        sum += (uint32_t)out[i];
    }
    const int32_t zeros = __builtin_clz(sum);
    const int32_t mantissa = (int32_t)(((sum << (zeros - 1)) + (1 << 13)) >> 14);
    const int32_t inverse = rr_look_up_s16(inverses, mantissa - (3 << 15));
    for (int32_t i = 0; i < depth; i++)
        out[i] = (int16_t)rr_min((((out[i] * inverse) >> (30 - zeros)) + 1) >> 1, INT16_MAX);
}

#endif
