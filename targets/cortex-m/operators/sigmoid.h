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

RR_INLINE int32_t rr_with_sign_of(int32_t x, int32_t size)
{
    return (size ^ (x >> 31)) - (x >> 31);
}

/* x is in units of 1/12288. Both functions are computed for |x| and mirrored. They have reached
 * 32767 by the table's last step, so a larger |x| can stop there. */
#define RR_LOGISTIC_REACH ((255 << 9) - 1)

RR_INLINE int32_t rr_logistic_in_reach(int32_t x, const uint16_t *table)
{
    const int32_t y = rr_interpolate(table, rr_with_sign_of(x, x), 9) + 512 - (1 << 24);
    return 16384 + rr_with_sign_of(x, y >> 10);
}

RR_INLINE int32_t rr_logistic_s16(int32_t x, const uint16_t *table)
{
    return rr_logistic_in_reach(rr_clamp(x, -RR_LOGISTIC_REACH, RR_LOGISTIC_REACH), table);
}

RR_INLINE int32_t rr_tanh_s16(int32_t x, const uint16_t *table)
{
    const int32_t size = rr_min(rr_with_sign_of(x, x), (255 << 8) - 1);
    return rr_with_sign_of(x, (rr_interpolate(table, size, 8) + 128 - (1 << 23)) >> 8);
}

#endif
