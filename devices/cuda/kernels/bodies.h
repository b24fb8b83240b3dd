/* Instantiates the kernels' bodies for float32 and float64. */
#include "devices/cuda/kernels/list.h"

#define real float
#define TYPED(name) name##_f32
#include "ops/formulas.h"

#include "devices/cuda/kernels/families.h"
#undef real
#undef TYPED

#define real double
#define TYPED(name) name##_f64
#include "ops/formulas.h" // NOLINT(readability-duplicate-include): a template

#include "devices/cuda/kernels/families.h" // NOLINT(readability-duplicate-include): a template
#undef real
#undef TYPED
