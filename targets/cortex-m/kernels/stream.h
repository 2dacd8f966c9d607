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
    if (from != buffer)
        rr_copy_forwards(buffer, from, (turn[RR_TURN_FIRST] - turn[RR_TURN_KEEP]) * row_bytes);
    return rr_offset(buffer, -turn[RR_TURN_KEEP] * row_bytes);
}

#endif
