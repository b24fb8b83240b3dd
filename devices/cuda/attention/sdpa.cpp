/* Building and running cuDNN's attention through its frontend, which exists only in C++. */
#include "devices/cuda/attention/sdpa.h"

#include <cudnn_frontend.h>

#include <cstdio>
#include <cstring>

namespace fe = cudnn_frontend;
using fe::graph::Tensor_attributes;
using Tensor = std::shared_ptr<Tensor_attributes>;

struct weft_sdpa_plan {
    weft_sdpa_form form;
    fe::graph::Graph graph;
};

namespace {

bool has(const weft_sdpa_plan &plan, int slot) {
    return weft_sdpa_has(plan.form.tensors, slot);
}

int64_t uid_of(int slot) {
    return slot + 1;
}

fe::DataType_t type_of(int slot) {
    if (slot == WEFT_SDPA_QUERY_COUNTS || slot == WEFT_SDPA_KEY_COUNTS)
        return fe::DataType_t::INT32;
    return slot == WEFT_SDPA_LOGSUMEXP ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16;
}

Tensor_attributes &describe(const weft_sdpa_plan &plan, int slot, Tensor_attributes &tensor) {
    const weft_sdpa_tensor &given = plan.form.tensors[slot];
    return tensor.set_uid(uid_of(slot))
        .set_dim({given.sizes, given.sizes + 4})
        .set_stride({given.strides, given.strides + 4})
        .set_data_type(type_of(slot))
        .set_alignment(type_of(slot) == fe::DataType_t::BFLOAT16 ? 16 : 4);
}

Tensor input(weft_sdpa_plan &plan, int slot) {
    Tensor_attributes tensor;
    return plan.graph.tensor(describe(plan, slot, tensor));
}

void output(const weft_sdpa_plan &plan, int slot, const Tensor &tensor) {
    describe(plan, slot, *tensor).set_output(true);
}

Tensor constant(float number) {
    return std::make_shared<Tensor_attributes>(number);
}

template <typename Options> void describe_scores(weft_sdpa_plan &plan, Options &options) {
    options.set_attn_scale(plan.form.scale);
    if (plan.form.diagonal >= 0)
        options.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT)
            .set_diagonal_band_right_bound(plan.form.diagonal);
    if (has(plan, WEFT_SDPA_BIAS))
        options.set_bias(input(plan, WEFT_SDPA_BIAS));
    if (has(plan, WEFT_SDPA_KEY_COUNTS))
        options.set_padding_mask(true)
            .set_seq_len_q(input(plan, WEFT_SDPA_QUERY_COUNTS))
            .set_seq_len_kv(input(plan, WEFT_SDPA_KEY_COUNTS));
}

void add_forward(weft_sdpa_plan &plan) {
    fe::graph::SDPA_attributes options;
    options.set_generate_stats(has(plan, WEFT_SDPA_LOGSUMEXP));
    describe_scores(plan, options);
    if (has(plan, WEFT_SDPA_KEEP))
        options.set_dropout(input(plan, WEFT_SDPA_KEEP), constant(plan.form.gain));
    auto [y, logsumexp] = plan.graph.sdpa(input(plan, WEFT_SDPA_Q), input(plan, WEFT_SDPA_K),
                                          input(plan, WEFT_SDPA_V), options);
    output(plan, WEFT_SDPA_Y, y);
    if (has(plan, WEFT_SDPA_LOGSUMEXP))
        output(plan, WEFT_SDPA_LOGSUMEXP, logsumexp);
}

void add_backward(weft_sdpa_plan &plan) {
    fe::graph::SDPA_backward_attributes options;
    options.set_deterministic_algorithm(plan.form.deterministic);
    describe_scores(plan, options);
    if (has(plan, WEFT_SDPA_KEEP))
        options.set_dropout(input(plan, WEFT_SDPA_KEEP), constant(plan.form.gain),
                            constant(1 / plan.form.gain));
    auto [dq, dk, dv] = plan.graph.sdpa_backward(input(plan, WEFT_SDPA_Q), input(plan, WEFT_SDPA_K),
                                                 input(plan, WEFT_SDPA_V), input(plan, WEFT_SDPA_Y),
                                                 input(plan, WEFT_SDPA_DY),
                                                 input(plan, WEFT_SDPA_LOGSUMEXP), options);
    output(plan, WEFT_SDPA_DQ, dq);
    output(plan, WEFT_SDPA_DK, dk);
    output(plan, WEFT_SDPA_DV, dv);
}

void check(fe::error_t status) {
    if (status.is_bad())
        throw std::runtime_error(status.get_message());
}

/* The engine is the first that the heuristics name, so it is the same in every run. */
void build(fe::graph::Graph &graph, const weft_sdpa_target &target) {
    if (target.handle)
        return check(graph.build(target.handle, {fe::HeurMode_t::A}));
    auto properties = std::make_shared<fe::DeviceProperties>();
    const char *json = target.properties;
    check(properties->deserialize({json, json + std::strlen(json) + 1}));
    check(graph.set_device_properties(properties).build({fe::HeurMode_t::A}));
}

/* No exception may reach C. */
template <typename Work> bool attempt(weft_sdpa_reason *reason, Work work) noexcept {
    try {
        work();
        return true;
    } catch (const std::exception &error) {
        std::snprintf(reason->text, sizeof reason->text, "%s", error.what());
    } catch (...) {
        std::snprintf(reason->text, sizeof reason->text, "an unknown exception");
    }
    return false;
}

} // namespace

weft_sdpa_plan *weft_sdpa_create(const weft_sdpa_target *target, const weft_sdpa_form *form,
                                 int64_t *workspace_bytes, weft_sdpa_reason *reason) {
    std::unique_ptr<weft_sdpa_plan> plan;
    bool built = attempt(reason, [&] {
        plan = std::make_unique<weft_sdpa_plan>();
        plan->form = *form;
        plan->graph.set_io_data_type(fe::DataType_t::BFLOAT16)
            .set_intermediate_data_type(fe::DataType_t::FLOAT)
            .set_compute_data_type(fe::DataType_t::FLOAT)
            .set_sm_version(target->capability);
        has(*plan, WEFT_SDPA_DY) ? add_backward(*plan) : add_forward(*plan);
        build(plan->graph, *target);
        check(plan->graph.get_workspace_size(*workspace_bytes));
    });
    return built ? plan.release() : nullptr;
}

bool weft_sdpa_run(const weft_sdpa_plan *plan, cudnnHandle_t handle, void *const *data,
                   void *workspace, weft_sdpa_reason *reason) {
    return attempt(reason, [&] {
        std::unordered_map<int64_t, void *> pointers;
        for (int slot = 0; slot < WEFT_SDPA_SLOTS; slot++)
            if (has(*plan, slot))
                pointers[uid_of(slot)] = data[slot];
        check(plan->graph.execute(handle, pointers, workspace));
    });
}

void weft_sdpa_destroy(weft_sdpa_plan *plan) {
    delete plan;
}
