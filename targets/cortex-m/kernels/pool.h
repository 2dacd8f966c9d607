/* SPDX-License-Identifier: MIT-0 */
/* Average and max pools of int8, four channels to a word. */
#ifndef RR_WORD_POOL_H
#define RR_WORD_POOL_H

#include "window.h"

struct rr_word_pool {
    struct rr_axis rows, columns;
    int32_t channels, low, high;
};

/* The part of a window that lies within the input, in bytes. */
struct rr_patch {
    int32_t height, width, row_step, pixel_step;
};

RR_INLINE uint32_t rr_each_byte(int32_t value) { return (uint8_t)value * 0x01010101u; }
RR_INLINE uint32_t rr_each_half(uint32_t value) { return value * 0x00010001u; }

/* Byte by byte, with signs: a >= b ? x : y. */
RR_INLINE uint32_t rr_select_bytes(uint32_t a, uint32_t b, uint32_t x, uint32_t y)
{
    uint32_t chosen = 0;
#if RR_DSP
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %3, %4"
            : "=&r"(chosen)
            : "r"(a), "r"(b), "r"(x), "r"(y)
            : "cc");
#else
    for (int shift = 0; shift < 32; shift += 8)
        chosen |= ((int8_t)(a >> shift) >= (int8_t)(b >> shift) ? x : y) & 0xFFu << shift;
#endif
    return chosen;
}

RR_INLINE uint32_t rr_max_bytes(uint32_t a, uint32_t b) { return rr_select_bytes(a, b, a, b); }
RR_INLINE uint32_t rr_min_bytes(uint32_t a, uint32_t b) { return rr_select_bytes(a, b, b, a); }

/* Each half holds the sum of `count` bytes, at most 256, that were made unsigned. For so few, a
 * multiply by the reciprocal, rounded up to 24 bits, is an exact division. */
RR_INLINE uint32_t rr_divide_halves(uint32_t sums, uint32_t count)
{
    const uint32_t reciprocal = ((1u << 24) + count - 1) / count;
    /* Ties, which need an even count, go up only where the signed sum is not negative. */
    const uint32_t not_negative = (sums + rr_each_half(0x8000 - 128 * count)) >> 15;
    sums += rr_each_half((count - 1) / 2) + (not_negative & rr_each_half(~count & 1));
    return (sums & 0xFFFF) * reciprocal >> 24 | ((sums >> 16) * reciprocal >> 24) << 16;
}

/* The maximum of each byte so far, or the sums of the even and the odd bytes. */
struct rr_pooled {
    uint32_t most, even, odd;
};

RR_INLINE void rr_pool_word(struct rr_pooled *pooled, uint32_t word, int average)
{
    if (average) {
        pooled->even += (word ^ 0x80808080u) & 0x00FF00FFu;
        pooled->odd += (word ^ 0x80808080u) >> 8 & 0x00FF00FFu;
    } else {
        pooled->most = rr_max_bytes(pooled->most, word);
    }
}

RR_INLINE uint32_t rr_pool_result(struct rr_pooled pooled, uint32_t count, int average)
{
    if (!average)
        return pooled.most;
    const uint32_t even = rr_divide_halves(pooled.even, count);
    return (even | rr_divide_halves(pooled.odd, count) << 8) ^ 0x80808080u;
}

/* Pool four channels, or just one. */
RR_INLINE uint32_t rr_pool_lanes(const int8_t *corner, struct rr_patch patch, uint32_t count,
                                 int lanes, int average)
{
    const int8_t *const end = rr_offset(corner, patch.height);
    struct rr_pooled pooled = {0x80808080u, 0, 0};
    do {
        int32_t x = 0;
        do
            rr_pool_word(&pooled, lanes == 4 ? rr_load32(corner + x) : (uint8_t)corner[x], average);
        while ((x += patch.pixel_step) != patch.width);
    } while ((corner = rr_offset(corner, patch.row_step)) != end);
    return rr_pool_result(pooled, count, average);
}

/* The commonest window, two by two, is worth having without loops. */
RR_INLINE uint32_t rr_pool_square(const int8_t *corner, struct rr_patch patch, int average)
{
    struct rr_pooled pooled = {0x80808080u, 0, 0};
    rr_pool_word(&pooled, rr_load32(corner), average);
    rr_pool_word(&pooled, rr_load32(corner + patch.pixel_step), average);
    rr_pool_word(&pooled, rr_load32(corner + patch.row_step), average);
    rr_pool_word(&pooled, rr_load32(corner + patch.row_step + patch.pixel_step), average);
    return rr_pool_result(pooled, 4, average);
}

RR_INLINE void rr_pool_rows(const struct rr_word_pool *p, const int8_t *in, int8_t *out,
                            int32_t first, int32_t end, int average)
{
    const struct rr_axis *const rows = &p->rows, *const columns = &p->columns;
    const int32_t channels = p->channels, row_step = columns->size * channels;
    const uint32_t low = rr_each_byte(p->low), high = rr_each_byte(p->high);
    out = rr_offset(out, first * columns->out * channels);
    for (int32_t y = first; y < end; y++) {
        const int32_t top = y * rows->stride - rows->pad;
        const int32_t height = rr_min(top + rows->taps, rows->size) - rr_max(top, 0);
        for (int32_t x = 0; x < columns->out; x++, out += channels) {
            const int32_t left = x * columns->stride - columns->pad;
            const int32_t width = rr_min(left + columns->taps, columns->size) - rr_max(left, 0);
            const int8_t *const corner =
                rr_offset(in, rr_max(top, 0) * row_step + rr_max(left, 0) * channels);
            const struct rr_patch patch = {height * row_step, width * channels, row_step, channels};
            const uint32_t count = (uint32_t)(height * width);
            int32_t c = 0;
            for (; c + 4 <= channels && height == 2 && width == 2; c += 4) {
                const uint32_t word = rr_pool_square(corner + c, patch, average);
                rr_store32(out + c, rr_min_bytes(rr_max_bytes(word, low), high));
            }
            for (; c + 4 <= channels; c += 4) {
                const uint32_t word = rr_pool_lanes(corner + c, patch, count, 4, average);
                rr_store32(out + c, rr_min_bytes(rr_max_bytes(word, low), high));
            }
            for (; c < channels; c++) {
                const uint32_t word = rr_pool_lanes(corner + c, patch, count, 1, average);
                out[c] = (int8_t)rr_min_bytes(rr_max_bytes(word, low), high);
            }
        }
    }
}

/* Each computes output rows `first` to `end`. */
RR_SHARED void rr_word_max_pool(const struct rr_word_pool *p, const int8_t *in, int8_t *out,
                                int32_t first, int32_t end)
{
    rr_pool_rows(p, in, out, first, end, 0);
}

RR_SHARED void rr_word_average_pool(const struct rr_word_pool *p, const int8_t *in, int8_t *out,
                                    int32_t first, int32_t end)
{
    rr_pool_rows(p, in, out, first, end, 1);
}

#endif
