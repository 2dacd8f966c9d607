/* SPDX-License-Identifier: MIT-0 */
/* All the C library that an integer model needs. These cores move unaligned words. */
#include <stdint.h>

#include "string.h"

struct __attribute__((packed, may_alias)) word {
    uint32_t value;
};

/* Copies upwards, each word read before it is written, which memmove relies on. */
void *memcpy(void *to, const void *from, size_t bytes)
{
    struct word *out = to;
    const struct word *in = from;
    for (; bytes >= 16; bytes -= 16, in += 4, out += 4) {
        const uint32_t a = in[0].value, b = in[1].value, c = in[2].value, d = in[3].value;
        out[0].value = a, out[1].value = b, out[2].value = c, out[3].value = d;
    }
    for (; bytes >= 4; bytes -= 4)
        (out++)->value = (in++)->value;
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)out)[i] = ((const uint8_t *)in)[i];
    return to;
}

void *memmove(void *to, const void *from, size_t bytes)
{
    if ((uintptr_t)to - (uintptr_t)from >= bytes)
        return memcpy(to, from, bytes);
    uint8_t *out = (uint8_t *)to + bytes;
    const uint8_t *in = (const uint8_t *)from + bytes;
    for (; bytes >= 4; bytes -= 4)
        ((struct word *)(out -= 4))->value = ((const struct word *)(in -= 4))->value;
    while (bytes--)
        *--out = *--in;
    return to;
}

void *memset(void *to, int value, size_t bytes)
{
    const uint32_t four = (uint8_t)value * 0x01010101u;
    struct word *out = to;
    for (; bytes >= 16; bytes -= 16, out += 4)
        out[0].value = out[1].value = out[2].value = out[3].value = four;
    for (; bytes >= 4; bytes -= 4)
        (out++)->value = four;
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)out)[i] = (uint8_t)value;
    return to;
}

/* The names by which Clang calls them. */
#define ALIAS(name, original) extern __typeof__(original) name __attribute__((alias(#original)))

void __aeabi_memset(void *to, size_t bytes, int value) { memset(to, value, bytes); }
void __aeabi_memclr(void *to, size_t bytes) { memset(to, 0, bytes); }

ALIAS(__aeabi_memcpy, memcpy);
ALIAS(__aeabi_memcpy4, memcpy);
ALIAS(__aeabi_memcpy8, memcpy);
ALIAS(__aeabi_memmove, memmove);
ALIAS(__aeabi_memmove4, memmove);
ALIAS(__aeabi_memmove8, memmove);
ALIAS(__aeabi_memset4, __aeabi_memset);
ALIAS(__aeabi_memset8, __aeabi_memset);
ALIAS(__aeabi_memclr4, __aeabi_memclr);
ALIAS(__aeabi_memclr8, __aeabi_memclr);
