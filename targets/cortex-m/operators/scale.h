/* SPDX-License-Identifier: MIT-0 */
/* Taking integers from one scale to another. */
#ifndef RR_OPERATORS_SCALE_H
#define RR_OPERATORS_SCALE_H

#include "../kernels/base.h"

/* The real number multiplier * 2^(shift - 31). */
struct rr_factor {
    int32_t multiplier;
    int8_t shift;
    uint8_t has_headroom; /* every operand stays below 2^30, left shift included */
};

/* How a value becomes an element of the output. */
struct rr_result {
    struct rr_factor factor;
    int32_t zero_point, low, high;
};

/* addend + a * b / 2^32, with halves rounded up. */
RR_INLINE int32_t rr_add_top_word(int32_t addend, int32_t a, int32_t b)
{
#if RR_DSP
    int32_t sum;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(addend));
    return sum;
#else
    return addend + (int32_t)(((int64_t)a * b + 0x80000000LL) >> 32);
#endif
}

RR_INLINE int32_t rr_scale(int32_t x, struct rr_factor f)
{
    if (!f.has_headroom)
        return rr_rescale(x, f.multiplier, f.shift);
    if (f.multiplier == 1 << 30 && f.shift > 0)
        return x * (1 << (f.shift - 1));
    /* Doubling x puts the first rounding at the word boundary. The second rounds halves away
     * from zero, hence one less for a negative x. */
    if (f.shift >= 0)
        return rr_add_top_word(0, x * (2 << f.shift), f.multiplier);
    return rr_add_top_word((1 << (-f.shift - 1)) + (x >> 31), 2 * x, f.multiplier) >> -f.shift;
}

/* Sums of int16 products: TFLite Micro keeps 16 bits of the multiplier, and rounds once. */
RR_INLINE int32_t rr_scale_wide(int64_t x, int32_t multiplier, int32_t shift)
{
    const int32_t reduced = multiplier < 0x7FFF0000 ? (multiplier + (1 << 15)) >> 16 : 0x7FFF;
    return (int32_t)((((x * reduced) >> (14 - shift)) + 1) >> 1);
}

RR_INLINE int32_t rr_store_as(int32_t scaled, const struct rr_result *r)
{
    return rr_clamp((int32_t)((uint32_t)scaled + (uint32_t)r->zero_point), r->low, r->high);
}

RR_INLINE int32_t rr_finish(int32_t x, const struct rr_result *r)
{
    return rr_store_as(rr_scale(x, r->factor), r);
}

RR_INLINE int32_t rr_finish_wide(int64_t x, const struct rr_result *r)
{
    return rr_store_as(rr_scale_wide(x, r->factor.multiplier, r->factor.shift), r);
}

/* Elements of `width` bytes, 1 or 2. Callers pass a constant, so the choice costs nothing. */
RR_INLINE int32_t rr_get(const void *from, int32_t index, int width)
{
    return width == 1 ? ((const int8_t *)from)[index] : ((const rr_i16 *)from)[index];
}

RR_INLINE void rr_put(void *to, int32_t index, int width, int32_t value)
{
    if (width == 1)
        ((int8_t *)to)[index] = (int8_t)value;
    else
        ((rr_i16 *)to)[index] = (int16_t)value;
}

#endif
