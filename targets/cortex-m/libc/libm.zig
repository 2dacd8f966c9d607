// SPDX-License-Identifier: MIT-0
//! The functions of math.h that zig's compiler runtime lacks.
const math = @import("std").math;

export fn expm1f(x: f32) f32 {
    return math.expm1(x);
}

export fn log1pf(x: f32) f32 {
    return math.log1p(x);
}

export fn powf(x: f32, y: f32) f32 {
    return math.pow(f32, x, y);
}

export fn tanhf(x: f32) f32 {
    return math.tanh(x);
}
