/* Every header of kernels. With `real` defined, it instantiates their templates. */
#include "devices/cuda/kernels/thread.h"

#include "devices/cuda/kernels/attention.h"
#include "devices/cuda/kernels/elementwise.h"
#include "devices/cuda/kernels/fold.h"
#include "devices/cuda/kernels/layer_norm.h"
#include "devices/cuda/kernels/movement.h"
#include "devices/cuda/kernels/norm.h"
#include "devices/cuda/kernels/rows.h"
#include "devices/cuda/kernels/softmax.h"
#include "devices/cuda/kernels/sorting.h"
#include "devices/cuda/kernels/update.h"
#include "devices/cuda/kernels/windows.h"
