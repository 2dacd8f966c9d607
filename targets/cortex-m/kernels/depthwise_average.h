/* SPDX-License-Identifier: MIT-0 */
/* A depthwise convolution that sums its outputs for a global mean, instead of storing them all. */
#ifndef RR_DEPTHWISE_AVERAGE_H
#define RR_DEPTHWISE_AVERAGE_H

#include "average.h"
#include "depthwise.h"

RR_SHARED void rr_sum_channel(const int8_t *outputs, int32_t count, rr_i32 *sum)
{
    rr_sum_lanes(outputs, count, 1, 1, sum);
}

/* The scratch holds the sums, one channel's outputs for a band, and then the plane. */
RR_SHARED void rr_depthwise_average(const struct rr_depthwise *d, const struct rr_average *a,
                                    const int8_t *in, int8_t *out, void *scratch)
{
    rr_i32 *const sums = scratch;
    int8_t *const outputs = (int8_t *)(sums + d->outputs);
    void *const plane = outputs + ((d->band * d->columns.out + 7) & ~7);
    rr_fill_words(sums, 0, d->outputs);
    rr_depthwise_bands(d, in, outputs, 0, d->rows.out, plane, rr_sum_channel, sums);
    rr_finish_average(a, sums, out, d->outputs);
}

#endif
