/* Importing a model at two batch sizes, to see what follows the batch. */
#include "onnx/intent/samples/probes.h"

#include <string.h>

#include "ops/elementwise.h"
#include "ops/match.h"

int weft_first_batched(const weft_onnx_feed *feed) {
    for (int i = 0; i < feed->model->input_count; i++)
        if (feed->batched[i])
            return i;
    return -1;
}

/* A single sample fits on any axis, so two are tried first. A model that refuses the feed's size
 * is still looked at in the size that it fixes, where the cause may show more clearly. */
weft_status weft_probes_open(weft_probes *probes) {
    const weft_onnx_feed *feed = probes->feed;
    weft_probe *probe = &probes->first;
    int input = weft_first_batched(feed);
    int64_t fixed = input < 0 ? 0 : feed->model->inputs[input].shape.dims[0];
    weft_status status = feed->rows == 1 && weft_passes(weft_probe_open(feed, 2, probe))
                             ? NULL
                             : weft_probe_open(feed, feed->rows, probe);
    if (status &&
        !(fixed > 1 && fixed != feed->rows && weft_passes(weft_probe_open(feed, fixed, probe))))
        return status;
    weft_status_free(status);
    return weft_trace_batch(probe);
}

void weft_probes_close(weft_probes *probes) {
    weft_arena_release(&probes->first.arena);
    weft_arena_release(&probes->doubled.arena);
}

const weft_probe *weft_probes_doubled(weft_probes *probes) {
    if (!probes->tried_doubling)
        probes->has_doubled =
            weft_passes(weft_probe_open(probes->feed, 2 * probes->first.rows, &probes->doubled)) &&
            weft_passes(weft_trace_batch(&probes->doubled));
    probes->tried_doubling = true;
    return probes->has_doubled ? &probes->doubled : NULL;
}

bool weft_is_same_constant(const weft_value *a, const weft_value *b) {
    return a->dtype == b->dtype && weft_shape_equal(&a->shape, &b->shape) &&
           (!a->data || !b->data || !memcmp(a->data, b->data, weft_value_bytes(a)));
}

/* The next node from *next on whose result has a sample axis, or NULL. */
static const weft_node *next_with_rows(const weft_probe *probe, int *next) {
    while (*next < probe->graph.node_count) {
        const weft_node *node = probe->graph.nodes[(*next)++];
        if (weft_has_sample_axis(weft_mark_of(probe, node->outputs[0])))
            return node;
    }
    return NULL;
}

/* Coordinates become positions through a product with the batch size, which mixes nothing. */
static bool may_compute_positions(const weft_node *node) {
    return !weft_dtype_is_float(node->outputs[0]->dtype) &&
           weft_match_binary(node->outputs[0], WEFT_MUL).left;
}

static bool differ_in_a_number(const weft_node *a, const weft_node *b) {
    for (int i = 0; i < a->input_count; i++)
        if (weft_shape_equal(&a->inputs[i]->shape, &b->inputs[i]->shape) &&
            !weft_is_same_constant(a->inputs[i], b->inputs[i]))
            return true;
    return false;
}

weft_status weft_trace_batch_size(weft_probes *probes) {
    weft_probe *probe = &probes->first;
    const weft_probe *doubled = weft_probes_doubled(probes);
    for (int n = 0, m = 0; doubled;) {
        const weft_node *a = next_with_rows(probe, &n), *b = next_with_rows(doubled, &m);
        if (!a || !b || a->op != b->op || a->input_count != b->input_count)
            break;
        if (differ_in_a_number(a, b) && !may_compute_positions(a)) {
            probe->uses_batch_size = a;
            return weft_trace_batch(probe);
        }
    }
    return NULL;
}
