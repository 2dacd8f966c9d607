/* SPDX-License-Identifier: MIT-0 */
/* Turning the sums of a layer with weights into its outputs. */
#ifndef RR_OPERATORS_CHANNELS_H
#define RR_OPERATORS_CHANNELS_H

#include "scale.h"

struct rr_channels {
    const int32_t *multipliers;
    const int8_t *shifts;
    uint8_t step; /* 0 where all channels share one scale */
    uint8_t wide; /* TFLite Micro sums in 64 bits */
    int32_t zero_point, low, high;
};

RR_INLINE int32_t rr_finish_channel(int64_t sum, int32_t channel, const struct rr_channels *c,
                                    int wide)
{
    const int32_t multiplier = c->multipliers[channel * c->step];
    const int32_t shift = c->shifts[channel * c->step];
    const int32_t scaled =
        wide ? rr_scale_wide(sum, multiplier, shift) : rr_rescale((int32_t)sum, multiplier, shift);
    return rr_clamp(scaled + c->zero_point, c->low, c->high);
}

#endif
