/* The tolerance with which constants around a mask are compared. */
#include "onnx/intent/evaluation/draws.h"

#include <math.h>

/* A constant in bfloat16 is off by up to 0.4%, but a mask that drops less is not thereby scaled. */
bool weft_is_about_one(double product, double keep_rate) {
    return fabs(product - 1) <= fmin(0.005, fabs(1 - keep_rate) / 2) + 1e-6;
}
