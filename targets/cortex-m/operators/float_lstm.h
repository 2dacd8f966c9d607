/* SPDX-License-Identifier: MIT-0 */
/* One time step of a float LSTM. */
#ifndef RR_OPERATORS_FLOAT_LSTM_H
#define RR_OPERATORS_FLOAT_LSTM_H

#include "float_functions.h"
#include "float_matrix.h"

/* Rows 4u to 4u + 3 are the input, forget, cell and output gates of unit u. */
struct rr_float_lstm {
    const float *input_weights, *hidden_weights, *biases;
    int32_t inputs, units;
    float cell_low, cell_high;
};

/* The scratch holds eight floats for each unit. */
RR_INLINE void rr_float_lstm_step(const struct rr_float_lstm *l, const float *in, float *hidden,
                                  float *cells, float *out, void *scratch)
{
    float *const from_input = scratch, *const from_hidden = from_input + 4 * l->units;
    rr_float_multiply(l->input_weights, in, from_input, 4 * l->units, l->inputs);
    rr_float_multiply(l->hidden_weights, hidden, from_hidden, 4 * l->units, l->units);
    for (int32_t u = 0; u < l->units; u++) {
        float gates[4];
#pragma GCC unroll 4
        for (int32_t i = 0; i < 4; i++)
            gates[i] = from_input[4 * u + i] + l->biases[4 * u + i] + from_hidden[4 * u + i];
        const float kept = rr_logistic(gates[1]) * cells[u];
        const float now = rr_float_mac(kept, rr_logistic(gates[0]), rr_tanh(gates[2]));
        cells[u] = rr_float_clamp(now, l->cell_low, l->cell_high);
        out[u] = hidden[u] = rr_tanh(cells[u]) * rr_logistic(gates[3]);
    }
}

#endif
