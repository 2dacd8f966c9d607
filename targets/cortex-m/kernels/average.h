/* SPDX-License-Identifier: MIT-0 */
/* Means and global average pools of int8. */
#ifndef RR_AVERAGE_H
#define RR_AVERAGE_H

#include "base.h"

/* A pool divides by `divisor`. A mean has none, and rescales. */
struct rr_average {
    int32_t channels, divisor, offset, multiplier;
    int8_t shift, zero_point, low, high;
};

RR_INLINE int8_t rr_average_of(const struct rr_average *a, int32_t sum)
{
    const int32_t half = a->divisor >> 1;
    const int32_t value = a->divisor ? (sum > 0 ? sum + half : sum - half) / a->divisor
                                     : rr_rescale(sum + a->offset, a->multiplier, a->shift);
    return (int8_t)rr_clamp(value + a->zero_point, a->low, a->high);
}

/* Add `count` pixels, `step` bytes apart, to the sums of `lanes` channels: four at most. */
RR_SHARED void rr_sum_lanes(const int8_t *in, int32_t count, int32_t step, int32_t lanes,
                            rr_i32 *sums)
{
    /* Made unsigned, 256 bytes add up within half a word. */
    while (RR_DSP && lanes == 4 && count > 0) {
        const int32_t batch = rr_min(count, 256);
        uint32_t even = 0, odd = 0;
        for (int32_t i = 0; i < batch; i++, in += step) {
            const uint32_t word = rr_load32(in) ^ 0x80808080u;
            even += word & 0x00FF00FFu;
            odd += word >> 8 & 0x00FF00FFu;
        }
        sums[0] += (int32_t)(even & 0xFFFF) - 128 * batch;
        sums[1] += (int32_t)(odd & 0xFFFF) - 128 * batch;
        sums[2] += (int32_t)(even >> 16) - 128 * batch;
        sums[3] += (int32_t)(odd >> 16) - 128 * batch;
        count -= batch;
    }
    for (int32_t lane = 0; lane < lanes && count > 0; lane++) {
        int32_t sum = sums[lane];
        for (int32_t i = 0; i < count; i++)
            sum += in[i * step + lane];
        sums[lane] = sum;
    }
}

RR_SHARED void rr_finish_average(const struct rr_average *a, const rr_i32 *sums, int8_t *out,
                                 int32_t channels)
{
    for (int32_t c = 0; c < channels; c++)
        out[c] = rr_average_of(a, sums[c]);
}

/* Average an [outer, count, channels] tensor along its middle axis. */
RR_SHARED void rr_average(const struct rr_average *a, const int8_t *in, int8_t *out, int32_t outer,
                          int32_t count)
{
    const int32_t channels = a->channels;
    for (; outer > 0; outer--, in += count * channels, out += channels) {
        for (int32_t c = 0; c < channels; c += 4) {
            const int32_t lanes = rr_min(channels - c, 4);
            rr_i32 sums[4];
            sums[0] = sums[1] = sums[2] = sums[3] = 0;
            rr_sum_lanes(in + c, count, channels, lanes, sums);
            rr_finish_average(a, sums, out + c, lanes);
        }
    }
}

#endif
