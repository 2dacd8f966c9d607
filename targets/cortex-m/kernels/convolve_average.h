/* SPDX-License-Identifier: MIT-0 */
/* A convolution that sums each block of outputs for a global mean, instead of storing them all. */
#ifndef RR_CONVOLVE_AVERAGE_H
#define RR_CONVOLVE_AVERAGE_H

#include "average.h"
#include "convolve.h"

/* The scratch holds the sums, a block of outputs, and then what the convolution needs. */
RR_SHARED void rr_convolve_average(const struct rr_convolution *c, const struct rr_average *a,
                                   const int8_t *in, int8_t *out, int32_t pixels, void *scratch)
{
    const int32_t channels = a->channels, block = c->product.block, tile = c->product.tile_pixels;
    rr_i32 *const sums = scratch;
    int8_t *const outputs = (int8_t *)(sums + channels);
    void *const columns = outputs + ((block * channels + 7) & ~7);
    rr_fill_words(sums, 0, channels);
    for (int32_t done = 0; done < pixels; done += block) {
        const int32_t fresh = rr_min(block, pixels - done);
        const int32_t again = (tile - fresh % tile) % tile;
        rr_gather_block(c, in, done - again, again + fresh, columns);
        rr_multiply(&c->product, columns, outputs, again + fresh);
        for (int32_t i = 0; i < channels; i += 4)
            rr_sum_lanes(outputs + again * channels + i, fresh, channels, rr_min(channels - i, 4),
                         sums + i);
    }
    rr_finish_average(a, sums, out, channels);
}

#endif
