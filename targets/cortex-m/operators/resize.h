/* SPDX-License-Identifier: MIT-0 */
/* One pixel of a bilinear resize. */
#ifndef RR_OPERATORS_RESIZE_H
#define RR_OPERATORS_RESIZE_H

#include "float.h"

/* `top` and `bottom` are rows of the input, and `sides` the offsets of the left and right pixels.
 * `down` and `across` have 10 fraction bits. */
RR_INLINE void rr_blend_s8(const int8_t *top, const int8_t *bottom, const int32_t *sides,
                           int32_t down, int32_t across, int8_t *out, int32_t depth)
{
    const int32_t left = sides[0], right = sides[1];
    for (int32_t c = 0; c < depth; c++) {
        const int32_t upper = top[left + c] * (1024 - across) + top[right + c] * across;
        const int32_t lower = bottom[left + c] * (1024 - across) + bottom[right + c] * across;
        out[c] = (int8_t)rr_shift_rounded(upper * (1024 - down) + lower * down, 20);
    }
}

RR_INLINE void rr_blend_f32(const float *top, const float *bottom, const int32_t *sides, float down,
                            float across, float *out, int32_t depth)
{
    const int32_t left = sides[0], right = sides[1];
    for (int32_t c = 0; c < depth; c++) {
        float sum = top[left + c] * (1 - down) * (1 - across);
        sum = rr_float_mac(sum, bottom[left + c] * down, 1 - across);
        sum = rr_float_mac(sum, top[right + c] * (1 - down), across);
        out[c] = rr_float_mac(sum, bottom[right + c] * down, across);
    }
}

#endif
