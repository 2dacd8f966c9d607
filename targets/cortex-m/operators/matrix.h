/* SPDX-License-Identifier: MIT-0 */
/* A matrix of int8 weights times a vector of int8 or int16. */
#ifndef RR_OPERATORS_MATRIX_H
#define RR_OPERATORS_MATRIX_H

#include "../kernels/base.h"

/* Rows come in blocks of four. A block holds a word of each row in turn, four columns to the
 * word, and ends with each row's offset. The vector has four int16 for each word.
 *
 * SMLAD multiplies halfwords, so a word of weights takes two instructions to unpack. A paired
 * matrix needs one. Its halfword h = 256 v + u holds the weights of two int8 values y and x, and
 *     h (y - 127) + u (256 x - (y - 127)) = 256 (v (y - 127) + u x),
 * where both factors just fit in int16. The offset makes up for the 127. */
struct rr_matrix {
    rr_routine *routine;
    const uint32_t *data;
    int32_t columns, words;
    uint8_t paired;
};

RR_INLINE uint32_t rr_swap_bytes_of_halves(uint32_t x)
{
    x = __builtin_bswap32(x);
    return x << 16 | x >> 16;
}

/* Four int8 values, the first in the low byte, as the four int16 that a paired matrix takes. */
RR_INLINE void rr_pair(uint32_t values, rr_i16 *vector)
{
    const uint32_t mixed = rr_swap_bytes_of_halves(values ^ 0x7F007F00);
    const uint32_t lowered = (0x80008000 - (mixed & 0x00FF00FF)) ^ 0x80008000;
#if RR_DSP
    rr_store32(vector, lowered);
    rr_store32(vector + 2, mixed);
#else
    vector[0] = (int16_t)lowered, vector[1] = (int16_t)(lowered >> 16);
    vector[2] = (int16_t)mixed, vector[3] = (int16_t)(mixed >> 16);
#endif
}

RR_INLINE uint32_t rr_join_bytes(const int8_t *from, int32_t count)
{
    uint32_t word = 0;
    while (count--)
        word = word << 8 | (uint8_t)from[count];
    return word;
}

/* Lay a vector of int8 out as the matrix takes it. */
RR_INLINE void rr_widen(const struct rr_matrix *m, const int8_t *from, rr_i16 *vector)
{
    const int32_t columns = m->columns, whole = columns & ~3;
    if (!m->paired) {
        for (int32_t i = 0; i < columns; i++)
            vector[i] = from[i];
        return;
    }
    for (int32_t i = 0; i < whole; i += 4)
        rr_pair(RR_DSP ? rr_load32(from + i) : rr_join_bytes(from + i, 4), vector + i);
    if (whole < columns)
        rr_pair(rr_join_bytes(from + whole, columns - whole), vector + whole);
}

/* The sums, offsets included, of `blocks` blocks from `first` on. */
RR_INLINE void rr_row_sums(const struct rr_matrix *m, const rr_i16 *vector, rr_i32 *sums,
                           int32_t first, int32_t blocks)
{
    const uint32_t *block = m->data + first * 4 * (m->words + 1);
#if RR_DSP
    m->routine(vector, sums, (uintptr_t)block, (uintptr_t)(sums + 4 * blocks));
#else
    for (; blocks > 0; blocks--, block += 4 * (m->words + 1)) {
        for (int32_t row = 0; row < 4; row++) {
            uint32_t sum = 0;
            for (int32_t i = 0; i < 2 * m->words; i++) {
                const int16_t h = (int16_t)(block[i / 2 * 4 + row] >> i % 2 * 16);
                const rr_i16 *const x = vector + i / 2 * 4 + i % 2;
                sum += (uint32_t)((m->paired ? h : h >> 8) * x[0] + (int8_t)h * x[2]);
            }
            *sums++ = (int32_t)(block[4 * m->words + row] +
                                (uint32_t)((int32_t)sum >> (m->paired ? 8 : 0)));
        }
    }
#endif
}

#endif
