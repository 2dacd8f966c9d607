/* SPDX-License-Identifier: MIT-0 */
/* Log-softmax of one row of int8. */
#ifndef RR_OPERATORS_LOG_SOFTMAX_H
#define RR_OPERATORS_LOG_SOFTMAX_H

#include "softmax.h"

/* ln(x), from 19 fraction bits to 26, by the rational approximation that TFLite Micro uses. */
RR_SHARED int32_t rr_log_fixed(int32_t x)
{
    const int32_t ln2 = 1488522236, root_half = 1518500250, fourth_root_half = 1805811301;
    /* x = r 2^(quarters / 4), with r scaled in whichever of two ways leaves it the smaller. */
    const int32_t up = __builtin_clz((uint32_t)x) - 1;
    const int32_t further = __builtin_clz((uint32_t)rr_multiply_high(x, root_half)) - 1;
    const int32_t r = rr_min(rr_shift_saturated(rr_multiply_high(x << up, root_half), 1),
                             rr_shift_saturated(x, further));
    const int32_t quarters = rr_max(45 - 4 * up, 47 - 4 * further);

    const int32_t mean = (int32_t)(((uint32_t)r + (uint32_t)fourth_root_half + 1) >> 1);
    const int32_t d = 2 * (r - fourth_root_half), square = rr_multiply_high(d, d);
    const int32_t above =
        rr_multiply_high(d, r) + rr_multiply_high(rr_multiply_high(d, square), 117049297);
    const int32_t below =
        rr_multiply_high(mean, 1057819769 + d + rr_multiply_high(square, 127690142)) +
        rr_multiply_high(d, 638450708);
    const int32_t inverse = rr_reciprocal((uint32_t)below + 0x80000000);
    return 2 * (rr_multiply_high(quarters * (1 << 23), ln2) +
                rr_multiply_high(rr_shift_rounded(above, 6), inverse));
}

/* `to_fixed` takes a difference of up to `radius` steps to 26 fraction bits. The output has 4. */
RR_INLINE void rr_log_softmax_s8(const int8_t *in, int8_t *out, int32_t depth, const int32_t *exps,
                                 int32_t last, struct rr_factor to_fixed, int32_t radius)
{
    const int32_t top = rr_row_max(in, depth, 1);
    const int32_t log_sum = rr_log_fixed((int32_t)rr_sum_of_exps(in, depth, top, exps, last));
    for (int32_t i = 0; i < depth; i++) {
        const int32_t x = top - in[i] > radius ? INT32_MIN : rr_scale(in[i] - top, to_fixed);
        const int32_t y = rr_shift_rounded(rr_max(x, -(16 << 26)) - log_sum, 22) + 127;
        out[i] = (int8_t)rr_clamp(y, INT8_MIN, INT8_MAX);
    }
}

#endif
