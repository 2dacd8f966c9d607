/* SPDX-License-Identifier: MIT-0 */
/* Moving bytes. */
#ifndef RR_OPERATORS_COPY_H
#define RR_OPERATORS_COPY_H

#include "../kernels/base.h"

/* A word at a time whatever the alignment, which a small C library's memcpy may not do. */
RR_SHARED void rr_copy(void *target, const void *source, uint32_t bytes)
{
    uint8_t *to = target;
    const uint8_t *from = source;
    for (; bytes >= 16; bytes -= 16, from += 16, to += 16) {
        const uint32_t a = rr_load32(from), b = rr_load32(from + 4);
        const uint32_t c = rr_load32(from + 8), d = rr_load32(from + 12);
        rr_store32(to, a);
        rr_store32(to + 4, b);
        rr_store32(to + 8, c);
        rr_store32(to + 12, d);
    }
    for (; bytes >= 4; bytes -= 4, from += 4, to += 4)
        rr_store32(to, rr_load32(from));
    if (bytes > 0)
        to[0] = from[0];
    if (bytes > 1)
        to[1] = from[1];
    if (bytes > 2)
        to[2] = from[2];
}

/* Picks slices of `bytes` each, from `outer` blocks of `slices`. 1 if an index is out of range. */
RR_SHARED int rr_select(void *target, const void *source, const int32_t *indices, int32_t count,
                        int32_t outer, uint32_t slices, uint32_t bytes)
{
    uint8_t *to = target;
    for (const uint8_t *from = source; outer > 0; outer--, from += slices * bytes) {
        for (int32_t i = 0; i < count; i++, to += bytes) {
            if ((uint32_t)indices[i] >= slices)
                return 1;
            rr_copy(to, from + (uint32_t)indices[i] * bytes, bytes);
        }
    }
    return 0;
}

#endif
