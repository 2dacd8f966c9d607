/* SPDX-License-Identifier: MIT-0 */
/* One time step of a quantized LSTM. */
#ifndef RR_OPERATORS_LSTM_H
#define RR_OPERATORS_LSTM_H

#include "copy.h"
#include "matrix.h"
#include "scale.h"
#include "sigmoid.h"

/* The units whose sums are held at once. */
#define RR_LSTM_UNITS 32

/* Block u of a matrix holds the input, forget, cell and output gates of unit u. */
struct rr_lstm_source {
    struct rr_matrix matrix;
    struct rr_factor to_gate[4];
};

struct rr_lstm {
    struct rr_lstm_source input, hidden;
    struct rr_factor kept, added; /* to the cell's scale */
    struct rr_result output;
    int32_t units, cell_low, cell_high;
    int32_t cell_multiplier, cell_shift; /* from the cell's scale to what rr_tanh_s16 takes */
    const uint16_t *table;
};

RR_INLINE int32_t rr_saturate16(int32_t x)
{
#if RR_DSP
    __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return rr_clamp(x, INT16_MIN, INT16_MAX);
#endif
}

RR_INLINE int32_t rr_gate_part(int32_t sum, struct rr_factor f, int width)
{
    return rr_saturate16(width == 1 ? rr_scale(sum, f) : rr_scale_wide(sum, f.multiplier, f.shift));
}

/* A gate before its activation, in units of 1/12288. */
RR_INLINE int32_t rr_gate(const struct rr_lstm *l, const rr_i32 *sums, int gate, int width)
{
    return 3 * rr_saturate16(
                   rr_gate_part(sums[gate], l->input.to_gate[gate], width) +
                   rr_gate_part(sums[4 * RR_LSTM_UNITS + gate], l->hidden.to_gate[gate], width));
}

/* Updates the unit's cell, and returns its output. */
RR_INLINE int32_t rr_lstm_unit(const struct rr_lstm *l, const rr_i32 *sums, int16_t *cell,
                               int width)
{
    const int32_t gates[4] = {rr_gate(l, sums, 0, width), rr_gate(l, sums, 1, width),
                              rr_gate(l, sums, 2, width), rr_gate(l, sums, 3, width)};
    const int32_t admitted = rr_logistic_in_reach(gates[0], l->table);
    const int32_t added = admitted * rr_tanh_s16(gates[2], l->table);
    const int32_t kept = rr_logistic_in_reach(gates[1], l->table) * *cell;
    const int32_t now = rr_clamp(rr_saturate16(rr_scale(kept, l->kept)) +
                                     rr_saturate16(rr_scale(added, l->added)),
                                 l->cell_low, l->cell_high);
    const int32_t angle = (now * l->cell_multiplier + (1 << l->cell_shift >> 1)) >> l->cell_shift;
    *cell = (int16_t)now;
    const int32_t shown = rr_logistic_in_reach(gates[3], l->table);
    return rr_finish(shown * rr_tanh_s16(angle, l->table), &l->output);
}

RR_INLINE void rr_lstm_load(const struct rr_matrix *m, const void *from, rr_i16 *vector, int width)
{
    if (width == 1)
        rr_widen(m, from, vector);
    else
        rr_copy(vector, from, 2 * (uint32_t)m->columns);
}

/* The scratch holds the two vectors, then the sums of each. */
RR_INLINE void rr_lstm_step(const struct rr_lstm *l, const void *in, void *hidden, int16_t *cells,
                            void *out, void *scratch, int width)
{
    rr_i16 *const x = scratch, *const h = x + 4 * l->input.matrix.words;
    rr_i32 *const sums = (rr_i32 *)scratch + 2 * (l->input.matrix.words + l->hidden.matrix.words);
    rr_lstm_load(&l->input.matrix, in, x, width);
    rr_lstm_load(&l->hidden.matrix, hidden, h, width);
    for (int32_t first = 0; first < l->units; first += RR_LSTM_UNITS) {
        const int32_t count = rr_min(l->units - first, RR_LSTM_UNITS);
        rr_row_sums(&l->input.matrix, x, sums, first, count);
        rr_row_sums(&l->hidden.matrix, h, sums + 4 * RR_LSTM_UNITS, first, count);
        for (int32_t i = 0, u = first; i < count; i++, u++)
            rr_put(hidden, u, width, rr_lstm_unit(l, sums + 4 * i, cells + u, width));
    }
    rr_copy(out, hidden, (uint32_t)(l->units * width));
}

#endif
