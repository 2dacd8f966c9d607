/* SPDX-License-Identifier: MIT-0 */
/* Logistic and tanh with 15 fraction bits, from one table of the logistic at steps of 1/24. */
#ifndef RR_OPERATORS_SIGMOID_H
#define RR_OPERATORS_SIGMOID_H

#include "../kernels/base.h"

/* The table at `position`, which has `bits` fraction bits; so has the result. */
RR_INLINE int32_t rr_interpolate(const uint16_t *table, int32_t position, int32_t bits)
{
    const uint16_t *const near = table + (position >> bits);
    return (near[0] << bits) + (position & ((1 << bits) - 1)) * (near[1] - near[0]);
}

/* x is in units of 1/12288. Both functions are computed for |x| and mirrored. */
RR_INLINE int32_t rr_logistic_s16(int32_t x, const uint16_t *table)
{
    const int32_t size = x < 0 ? -x : x;
    const int32_t y = size < 255 << 9 ? (rr_interpolate(table, size, 9) + 512) >> 10 : 32767;
    return x < 0 ? 32768 - y : y;
}

RR_INLINE int32_t rr_tanh_s16(int32_t x, const uint16_t *table)
{
    const int32_t size = x < 0 ? -x : x;
    const int32_t y = size < 255 << 8 ? ((rr_interpolate(table, size, 8) + 128) >> 8) - 32768 : 32767;
    return x < 0 ? -y : y;
}

#endif
