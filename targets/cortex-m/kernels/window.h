/* SPDX-License-Identifier: MIT-0 */
/* The geometry of a sliding window. */
#ifndef RR_WINDOW_H
#define RR_WINDOW_H

#include "base.h"

/* Output o reads inputs o * stride - pad + t * dilation, for t below taps. */
struct rr_axis {
    int32_t size, out, taps, stride, dilation, pad;
};

RR_INLINE int32_t rr_span(const struct rr_axis *axis)
{
    return (axis->taps - 1) * axis->dilation + 1;
}

/* Layers that run a band at a time are told where row 0 would be, which may be outside the arena.
 * Such addresses are worked out as integers. */
RR_INLINE int8_t *rr_offset(const void *origin, int32_t bytes)
{
    return (int8_t *)((uintptr_t)origin + (uintptr_t)(intptr_t)bytes);
}

/* Not memmove, whose speed differs tenfold between C libraries. `to` may overlap from below. */
RR_INLINE void rr_copy_forwards(int8_t *to, const int8_t *from, int32_t bytes)
{
    for (; bytes >= 16; bytes -= 16, to += 16, from += 16) {
        const uint32_t a = rr_load32(from), b = rr_load32(from + 4);
        const uint32_t c = rr_load32(from + 8), d = rr_load32(from + 12);
        rr_store32(to, a);
        rr_store32(to + 4, b);
        rr_store32(to + 8, c);
        rr_store32(to + 12, d);
    }
    for (; bytes >= 4; bytes -= 4, to += 4, from += 4)
        rr_store32(to, rr_load32(from));
    for (; bytes > 0; bytes--)
        *to++ = *from++;
}

RR_INLINE void rr_fill_words(void *to, uint32_t word, int32_t count)
{
    rr_i32 *next = to;
    for (; count >= 4; count -= 4, next += 4)
        next[0] = next[1] = next[2] = next[3] = (int32_t)word;
    while (count-- > 0)
        *next++ = (int32_t)word;
}

#endif
