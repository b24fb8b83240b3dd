/* Preparing and running a kernel that is one oneDNN primitive. */
#include "devices/onednn/primitive.h"

#include <string.h>

#include "graph/offsets.h"

/* Where an argument's memory is at each run. */
typedef struct binding {
    int operand; /* inputs first, then outputs; or IN_SCRATCH */
    size_t scratch_offset;
} binding;

enum {
    IN_SCRATCH = -1
};

typedef struct call {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t *arguments;
    binding *bindings;
    int count;
} call;

static const weft_onednn_kernel *kernel_of(const weft_executor *executor) {
    return (const weft_onednn_kernel *)executor->kernel;
}

static bool is_empty(const weft_operand *operand) {
    return weft_shape_count(&operand->tensor.shape) == 0;
}

static bool is_variadic(const weft_onednn_kernel *kernel) {
    return kernel->inputs[0] == DNNL_ARG_MULTIPLE_SRC;
}

weft_onednn_format weft_onednn_argument(const_dnnl_primitive_desc_t descriptor, int argument) {
    return dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, argument);
}

bool weft_onednn_hint_fits(const weft_onednn_draft *draft, const weft_shape *x,
                           const weft_shape *y) {
    const weft_executor *forward = draft->executor->forward;
    return draft->hint && weft_shape_equal(&forward->inputs[0].tensor.shape, x) &&
           weft_shape_equal(&forward->outputs[0].tensor.shape, y);
}

bool weft_onednn_keep_if_tuned(weft_onednn_draft *draft, dnnl_status_t created) {
    const char *name = NULL;
    if (created == dnnl_success)
        dnnl_primitive_desc_query(draft->result, dnnl_query_impl_info_str, 0, &name);
    if (name && !strstr(name, "ref"))
        return true;
    dnnl_primitive_desc_destroy(draft->result);
    draft->result = NULL;
    return false;
}

dnnl_status_t weft_onednn_set_adding(weft_onednn_draft *draft, bool adds) {
    dnnl_post_ops_t after = NULL;
    dnnl_status_t status = dnnl_post_ops_create(&after);
    if (status == dnnl_success && adds)
        status = dnnl_post_ops_append_sum(after, 1, 0, dnnl_data_type_undef);
    if (status == dnnl_success)
        status = dnnl_primitive_attr_set_post_ops(draft->attributes, after);
    dnnl_post_ops_destroy(after);
    return status;
}

static dnnl_status_t start_draft(weft_onednn_draft *draft, const weft_executor *executor,
                                 weft_arena *arena) {
    const weft_onednn *library = executor->context;
    *draft = (weft_onednn_draft){
        .executor = executor,
        .arena = arena,
        .engine = library->engine,
        .propagation = executor->has_backward ? dnnl_forward_training : dnnl_forward_inference,
    };
    const weft_executor *forward = executor->forward;
    if (forward && forward->state && kernel_of(forward) == kernel_of(executor)->forward)
        dnnl_primitive_get_primitive_desc(((const call *)forward->state)->primitive, &draft->hint);

    dnnl_status_t status = dnnl_primitive_attr_create(&draft->attributes);
    if (status == dnnl_success)
        status =
            dnnl_primitive_attr_set_scratchpad_mode(draft->attributes, dnnl_scratchpad_mode_user);
    return status == dnnl_success ? kernel_of(executor)->describe(draft) : status;
}

static void end_draft(weft_onednn_draft *draft) {
    dnnl_primitive_desc_destroy(draft->result);
    dnnl_primitive_attr_destroy(draft->attributes);
    weft_arena_release(draft->arena);
}

/* oneDNN fixes the types of some arguments, such as a norm's statistics, whatever it is told. */
static bool takes_dtypes(const weft_onednn_draft *draft) {
    const weft_executor *executor = draft->executor;
    const weft_onednn_kernel *kernel = kernel_of(executor);
    for (int i = 0; i < executor->input_count + executor->output_count && !is_variadic(kernel);
         i++) {
        const weft_operand *x = weft_executor_operand(executor, i);
        int argument = i < executor->input_count ? kernel->inputs[i]
                                                 : kernel->outputs[i - executor->input_count];
        if (weft_dtype_is_float(x->tensor.dtype) && x->request != WEFT_SKIP &&
            weft_onednn_type(weft_onednn_argument(draft->result, argument)) !=
                weft_onednn_type_of(x))
            return false;
    }
    return true;
}

bool weft_onednn_supports(const weft_executor *executor) {
    const weft_onednn_kernel *kernel = kernel_of(executor);
    if (weft_onednn_type_of(executor->outputs) == dnnl_data_type_undef ||
        !executor->outputs[0].tensor.shape.rank)
        return false;
    for (int i = 0; i < executor->input_count && !is_variadic(kernel); i++)
        if (is_empty(&executor->inputs[i]))
            return false;

    weft_arena arena = {0};
    weft_onednn_draft draft;
    dnnl_status_t created = start_draft(&draft, executor, &arena);
    bool supported = kernel->accepts_reference ? created == dnnl_success
                                               : weft_onednn_keep_if_tuned(&draft, created);
    supported = supported && takes_dtypes(&draft);
    end_draft(&draft);
    return supported;
}

static void destroy_call(void *state) {
    call *self = state;
    for (int i = 0; i < self->count; i++)
        dnnl_memory_destroy(self->arguments[i].memory);
    dnnl_primitive_destroy(self->primitive);
}

static weft_status set_layout(weft_executor *executor, const weft_onednn_draft *draft, int operand,
                              weft_onednn_format format) {
    if (operand < WEFT_COUNT_OF(draft->transposes) && draft->transposes[operand])
        WEFT_TRY_POINTER(format = weft_onednn_transposed(draft->arena, format));
    return weft_onednn_set_layout(executor->context, weft_executor_operand(executor, operand),
                                  format);
}

/* Gives an argument its memory object, and its operand the layout. An output that nothing reads,
 * but that the primitive writes all the same, goes to scratch space. */
static weft_status bind(weft_executor *executor, const weft_onednn_draft *draft, int argument,
                        int operand) {
    weft_onednn_format format = weft_onednn_argument(draft->result, argument);
    size_t bytes = dnnl_memory_desc_get_size(format);
    if (bytes == 0)
        return NULL;

    call *self = executor->state;
    bool skipped = operand >= executor->input_count &&
                   weft_executor_operand(executor, operand)->request == WEFT_SKIP;
    self->bindings[self->count] =
        (binding){skipped ? IN_SCRATCH : operand, executor->scratch_bytes};
    if (skipped || operand == IN_SCRATCH)
        executor->scratch_bytes += bytes + -bytes % WEFT_BUFFER_ALIGNMENT;
    else if (executor->kernel->takes_layouts)
        WEFT_TRY(set_layout(executor, draft, operand, format));

    dnnl_exec_arg_t *slot = &self->arguments[self->count++];
    slot->arg = argument;
    return weft_onednn_check(
        dnnl_memory_create(&slot->memory, format, draft->engine, DNNL_MEMORY_NONE));
}

static weft_status make_call(weft_executor *executor, const weft_onednn_draft *draft,
                             weft_arena *arena) {
    const weft_onednn_kernel *kernel = kernel_of(executor);
    int most_arguments = 1 + executor->input_count + executor->output_count;
    call *self;
    WEFT_TRY_NEW(arena, self, 1);
    WEFT_TRY_NEW(arena, self->arguments, most_arguments);
    WEFT_TRY_NEW(arena, self->bindings, most_arguments);
    WEFT_TRY(weft_arena_defer(arena, destroy_call, self));
    WEFT_TRY(weft_onednn_check(dnnl_primitive_create(&self->primitive, draft->result)));
    executor->state = self;
    executor->scratch_bytes = 0;

    for (int i = 0, source = 0; i < executor->input_count; i++) {
        if (is_empty(&executor->inputs[i]))
            continue;
        if (kernel->in_place && source == 0 && i < 32)
            executor->outputs[0].overwrites = UINT32_C(1) << i;
        int argument = is_variadic(kernel) ? DNNL_ARG_MULTIPLE_SRC + source : kernel->inputs[i];
        WEFT_TRY(bind(executor, draft, argument, i));
        source++;
    }
    for (int i = 0; i < executor->output_count; i++)
        WEFT_TRY(bind(executor, draft, kernel->outputs[i], executor->input_count + i));
    return bind(executor, draft, DNNL_ARG_SCRATCHPAD, IN_SCRATCH);
}

weft_status weft_onednn_prepare(weft_executor *executor, weft_arena *arena) {
    weft_arena temporary = {0};
    weft_onednn_draft draft;
    weft_status status = weft_onednn_check(start_draft(&draft, executor, &temporary));
    if (!status)
        status = make_call(executor, &draft, arena);
    end_draft(&draft);
    return status;
}

weft_status weft_onednn_run(weft_executor *executor) {
    const weft_onednn *library = executor->context;
    const call *self = executor->state;
    for (int i = 0; i < self->count; i++) {
        binding place = self->bindings[i];
        void *data = place.operand == IN_SCRATCH
                         ? (char *)executor->scratch + place.scratch_offset
                         : weft_executor_operand(executor, place.operand)->tensor.data;
        WEFT_TRY(weft_onednn_check(dnnl_memory_set_data_handle(self->arguments[i].memory, data)));
    }
    WEFT_TRY(weft_onednn_check(
        dnnl_primitive_execute(self->primitive, library->stream, self->count, self->arguments)));
    return weft_onednn_check(dnnl_stream_wait(library->stream));
}
