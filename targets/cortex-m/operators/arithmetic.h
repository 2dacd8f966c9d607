/* SPDX-License-Identifier: MIT-0 */
/* One element of each quantized operator with two operands. */
#ifndef RR_OPERATORS_ARITHMETIC_H
#define RR_OPERATORS_ARITHMETIC_H

#include "scale.h"

/* Gives (x - zero_point) * gain * factor. */
struct rr_operand {
    int32_t zero_point, gain;
    struct rr_factor factor;
};

struct rr_binary {
    struct rr_operand a, b;
    struct rr_result result;
};

RR_INLINE int32_t rr_operand(int32_t x, const struct rr_operand *o)
{
    return rr_scale((x - o->zero_point) * o->gain, o->factor);
}

RR_INLINE int32_t rr_add(int32_t a, int32_t b, const struct rr_binary *p)
{
    return rr_finish(rr_operand(a, &p->a) + rr_operand(b, &p->b), &p->result);
}

RR_INLINE int32_t rr_sub(int32_t a, int32_t b, const struct rr_binary *p)
{
    return rr_finish(rr_operand(a, &p->a) - rr_operand(b, &p->b), &p->result);
}

RR_INLINE int32_t rr_mul(int32_t a, int32_t b, const struct rr_binary *p)
{
    return rr_finish(rr_operand(a, &p->a) * rr_operand(b, &p->b), &p->result);
}

RR_INLINE int32_t rr_squared_difference(int32_t a, int32_t b, const struct rr_binary *p)
{
    const uint32_t difference = (uint32_t)(rr_operand(a, &p->a) - rr_operand(b, &p->b));
    return rr_finish((int32_t)(difference * difference), &p->result);
}

/* ReLU, leaky ReLU, PReLU and absolute value: one factor for each side of zero. */
struct rr_hinge {
    int32_t zero_point;
    struct rr_factor below;
    struct rr_result above;
};

RR_INLINE int32_t rr_hinge(int32_t x, int32_t slope, const struct rr_hinge *p)
{
    x -= p->zero_point;
    return rr_store_as(x >= 0 ? rr_scale(x, p->above.factor) : rr_scale(x * slope, p->below),
                       &p->above);
}

/* A negative factor rounds as its magnitude does. */
RR_INLINE int32_t rr_hinge_mirrored(int32_t x, const struct rr_hinge *p)
{
    x -= p->zero_point;
    return rr_store_as(x >= 0 ? rr_scale(x, p->above.factor) : -rr_scale(x, p->below), &p->above);
}

#endif
