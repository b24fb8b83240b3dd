/* Fitting an array's shape to the one that an input declares. */
#include "data/fit.h"

static bool matches(const weft_shape *shape, const weft_shape *declared) {
    if (shape->rank != declared->rank)
        return false;
    for (int i = 0; i < shape->rank; i++)
        if (declared->dims[i] >= 0 && declared->dims[i] != shape->dims[i])
            return false;
    return true;
}

/* Counts the ways to match by gaining and losing axes of size one, and leaves one in `fitted`. The
 * first `kept` axes, 0 or 1, stay where they are. */
static int count_fits(const weft_shape *stored, const weft_shape *declared, int kept,
                      weft_shape *fitted) {
    if (matches(stored, declared)) {
        *fitted = *stored;
        return 1;
    }
    weft_shape solid = {0};
    for (int i = 0; i < stored->rank; i++)
        if (i < kept || stored->dims[i] != 1)
            solid.dims[solid.rank++] = stored->dims[i];
    int ways = 0;
    /* Bit i of `places` says that axis i takes the next size that is not 1. */
    for (unsigned places = 0; places < 1U << declared->rank; places++) {
        if (__builtin_popcount(places) != solid.rank || (kept && !(places & 1)))
            continue;
        weft_shape candidate = {.rank = declared->rank};
        for (int i = 0, next = 0; i < candidate.rank; i++)
            candidate.dims[i] = places >> i & 1 ? solid.dims[next++] : 1;
        if (matches(&candidate, declared)) {
            *fitted = candidate;
            ways++;
        }
    }
    return ways;
}

static const char *way_out(const weft_shape *stored, const weft_shape *declared) {
    weft_shape sample = {.rank = declared->rank - 1};
    for (int i = 0; i < sample.rank; i++)
        sample.dims[i] = declared->dims[i + 1];
    if (sample.rank >= 2 && matches(stored, &sample))
        return "it seems to be one sample: give it an axis that counts them, with x[None]";
    if (stored->rank == 1 && sample.rank == 1)
        return "if it is a run of tokens, cut it with --window N; otherwise save it in that shape";
    if (stored->rank >= 3) {
        int last = stored->rank - 1;
        weft_shape channels_first = *stored, channels_last = *stored;
        for (int i = 1; i < last; i++) {
            channels_first.dims[i + 1] = stored->dims[i];
            channels_last.dims[i] = stored->dims[i + 1];
        }
        channels_first.dims[1] = stored->dims[last];
        channels_last.dims[last] = stored->dims[1];
        if (matches(&channels_first, declared))
            return "its channels seem to be last: move them with numpy.moveaxis(x, -1, 1)";
        if (matches(&channels_last, declared))
            return "its channels seem to be first: move them with numpy.moveaxis(x, 1, -1)";
    }
    return "save it in that shape, or export the model for this one";
}

weft_status weft_array_fit(const weft_array *array, const weft_shape *declared, bool samples,
                           weft_shape *shape) {
    const weft_shape *stored = &array->shape;
    if (samples && (!stored->rank || !stored->dims[0]))
        return weft_refuse("%s: \"%s\" has shape %s, so no rows; axis 0 must count the samples",
                           array->path, array->name, WEFT_SHAPE_TEXT(stored));
    weft_shape wanted = *declared, fitted;
    if (samples)
        wanted.dims[0] = -1;
    int ways = count_fits(stored, &wanted, samples, &fitted);
    if (ways != 1)
        return weft_refuse("%s: \"%s\" has shape %s, but the model needs %s; %s", array->path,
                           array->name, WEFT_SHAPE_TEXT(stored), WEFT_SHAPE_TEXT(&wanted),
                           ways ? "axes of size one could go in several places: save it with "
                                  "exactly the model's axes"
                                : way_out(stored, &wanted));
    *shape = fitted;
    return NULL;
}
