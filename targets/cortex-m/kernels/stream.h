/* SPDX-License-Identifier: MIT-0 */
/* Layers that take turns at a few rows each, so that the tensors between them are never whole. */
#ifndef RR_STREAM_H
#define RR_STREAM_H

#include "window.h"

/* A turn is these numbers: which layer, the rows to compute, and the first row still needed. */
enum { RR_TURN_LAYER, RR_TURN_FIRST, RR_TURN_END, RR_TURN_KEEP, RR_TURN_SIZE };

/* Move the rows that are still needed to the start of their buffer. `origin` is where row 0 would
 * have been, and the result is where it would be now. */
RR_SHARED int8_t *rr_keep_rows(int8_t *buffer, const int8_t *origin, int32_t row_bytes,
                           const uint16_t *turn)
{
    const int8_t *const from = rr_offset(origin, turn[RR_TURN_KEEP] * row_bytes);
    const int32_t bytes = from == buffer ? 0 : (turn[RR_TURN_FIRST] - turn[RR_TURN_KEEP]) * row_bytes;
    int32_t i = 0;
    for (; i + 16 <= bytes; i += 16) {
        const uint32_t a = rr_load32(from + i), b = rr_load32(from + i + 4);
        const uint32_t c = rr_load32(from + i + 8), d = rr_load32(from + i + 12);
        rr_store32(buffer + i, a);
        rr_store32(buffer + i + 4, b);
        rr_store32(buffer + i + 8, c);
        rr_store32(buffer + i + 12, d);
    }
    for (; i < bytes; i++)
        buffer[i] = from[i];
    return rr_offset(buffer, -turn[RR_TURN_KEEP] * row_bytes);
}

#endif
