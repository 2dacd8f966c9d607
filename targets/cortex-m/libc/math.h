/* SPDX-License-Identifier: MIT-0 */
/* The part of libm that zig's compiler runtime and libm.zig provide. */
#ifndef FIRMWARE_MATH_H
#define FIRMWARE_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isfinite __builtin_isfinite
#define isinf __builtin_isinf
#define isnan __builtin_isnan

float ceilf(float), cosf(float), exp2f(float), expf(float), expm1f(float), fabsf(float),
    floorf(float), log10f(float), log1pf(float), log2f(float), logf(float), roundf(float),
    sinf(float), sqrtf(float), tanf(float), tanhf(float), truncf(float);
float fmaxf(float, float), fminf(float, float), fmodf(float, float), powf(float, float);

double ceil(double), cos(double), exp(double), exp2(double), fabs(double), floor(double),
    log(double), log10(double), log2(double), round(double), sin(double), sqrt(double),
    tan(double), trunc(double);
double fmax(double, double), fmin(double, double), fmod(double, double);

#endif
