/* SPDX-License-Identifier: MIT-0 */
/* Reciprocals in fixed point, by the Newton steps that TFLite Micro takes. */
#ifndef RR_OPERATORS_RECIPROCAL_H
#define RR_OPERATORS_RECIPROCAL_H

#include "../kernels/base.h"

/* x * 2^shift, saturating. */
RR_INLINE int32_t rr_shift_saturated(int32_t x, int32_t shift)
{
    const int32_t limit = INT32_MAX >> shift;
    return x > limit ? INT32_MAX : x < -limit ? INT32_MIN : x * (1 << shift);
}

/* 2^62 / x, once x (not 0) has been shifted up to have its top bit set. */
RR_SHARED int32_t rr_reciprocal(uint32_t x)
{
    const int32_t half = (int32_t)((x << __builtin_clz(x)) >> 1);
    /* The first guess is 48/17 - 32/17 half, with 29 fraction bits. */
    int32_t guess = 1515870810 + rr_multiply_high(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        const int32_t error = (1 << 29) - rr_multiply_high(half, guess);
        guess += 4 * rr_multiply_high(guess, error);
    }
    return rr_shift_saturated(guess, 1);
}

/* 1 / sqrt(x) = result * 2^(*shift - 31). */
RR_SHARED int32_t rr_inverse_root(int32_t x, int32_t *shift)
{
    *shift = 0;
    if (x <= 1)
        return INT32_MAX;
    int32_t right = 11;
    for (; x >= 1 << 29; x /= 4)
        right++;
    for (; x < 1 << 27; x *= 4)
        right--;
    const int32_t half = rr_shift_rounded(x >> 1, 1);
    int32_t guess = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const int32_t square = rr_multiply_high(guess, guess);
        const int32_t cube = rr_shift_saturated(rr_multiply_high(square, guess), 6);
        guess = rr_multiply_high(3 << 27, guess) - rr_multiply_high(half, cube);
        guess = rr_shift_saturated(guess, 3);
    }
    guess = rr_multiply_high(guess, 1518500250); /* sqrt(1/2) */
    *shift = -rr_max(right, 0);
    return guess << rr_max(-right, 0);
}

#endif
