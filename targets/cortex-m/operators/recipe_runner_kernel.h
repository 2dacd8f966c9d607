/* SPDX-License-Identifier: MIT-0 */
/* The interface of a recipe's own kernel, version 1. The kernel's file includes this header and
 * defines RR_KERNEL. It may also define RR_SCRATCH_BYTES and RR_STATE_BYTES, as plain numbers. */
#ifndef RECIPE_RUNNER_KERNEL_H
#define RECIPE_RUNNER_KERNEL_H

#include <stddef.h>
#include <stdint.h>

enum rr_type {
    RR_TYPE_BOOL,
    RR_TYPE_INT8,
    RR_TYPE_UINT8,
    RR_TYPE_INT16,
    RR_TYPE_UINT16,
    RR_TYPE_INT32,
    RR_TYPE_UINT32,
    RR_TYPE_INT64,
    RR_TYPE_UINT64,
    RR_TYPE_FLOAT32
};

struct rr_tensor_info {
    int32_t type; /* an enum rr_type */
    int32_t rank;
    const int32_t *shape;
    int32_t count; /* of elements */
    /* real = scale * (stored - zero_point). There are no scales, one, or one for each channel. */
    int32_t scale_count;
    const float *scales;
    int32_t zero_point;
};

struct rr_node {
    int32_t input_count, output_count;
    const void *const *inputs; /* NULL for one that the model leaves out */
    void *const *outputs;      /* they overlap no input */
    const struct rr_tensor_info *input_info, *output_info;
    const uint8_t *options; /* the node's custom options, as the model holds them */
    size_t option_bytes;
    void *scratch; /* RR_SCRATCH_BYTES, 8-byte aligned, of no set value */
    void *state;   /* RR_STATE_BYTES for this node alone, 8-byte aligned; init zeroes them */
};

/* Returns 0, or another value that ends the invoke and becomes its result. */
#ifdef RR_KERNEL
int RR_KERNEL(const struct rr_node *node);
#endif

#endif
