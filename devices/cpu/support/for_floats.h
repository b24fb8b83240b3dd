/* Compiles ops/formulas.h, and the header that LOOPS names, once for float32 and once for float64.
 *
 * In that header `real` is the type, and TYPED(name) is name_f32 or name_f64. A function marked
 * VECTORIZED is compiled for each vector width, and the loader picks the processor's widest.
 * WEFT_VECTORIZED does that for a function outside the header. */
#include <tgmath.h>

#include "core/vectorized.h"
#include "devices/cpu/kernels.h"
#include "devices/cpu/support/exponentials.h"
#include "devices/cpu/support/tile.h"

#undef exp
#undef erfc
#undef tanh
#undef log
#undef log1p
#define exp(x) _Generic((x), float : weft_exp, default : exp)(x)
#define erfc(x) _Generic((x), float : weft_erfc, default : erfc)(x)
#define tanh(x) _Generic((x), float : weft_tanh, default : tanh)(x)
#define log(x) _Generic((x), float : weft_log, default : log)(x)
#define log1p(x) _Generic((x), float : weft_log1p, default : log1p)(x)

/* bfloat16 is computed in float32; see tile.h. */
#define BY_FLOAT(dtype, name) ((dtype) == WEFT_F64 ? name##_f64 : name##_f32)

#define VECTORIZED WEFT_VECTORIZED
#define real float
#define TYPED(name) name##_f32
#include "ops/formulas.h"
#include LOOPS
#undef real
#undef TYPED

/* float64 is for exactness, and not worth three times the code. */
#undef VECTORIZED
#define VECTORIZED

#define real double
#define TYPED(name) name##_f64
#include "ops/formulas.h" // NOLINT(readability-duplicate-include): a template
#include LOOPS            // NOLINT(readability-duplicate-include): a template
#undef real
#undef TYPED
