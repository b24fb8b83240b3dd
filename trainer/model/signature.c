/* Listing a model's inputs, outputs and parameters, and sending the lists to all ranks. */
#include "trainer/model/signature.h"

#include <string.h>

#include "trainer/dlpack.h"

int weft_port_specs_find(weft_port_specs list, const char *name) {
    const weft_port_spec *found = name ? weft_table_find(&list.by_name, name) : NULL;
    return found ? (int)(found - list.items) : -1;
}

static weft_status index_names(weft_arena *arena, weft_port_specs *list) {
    for (int i = list->count - 1; i >= 0; i--)
        WEFT_TRY(weft_table_name(arena, &list->by_name, list->items[i].name, &list->items[i]));
    return NULL;
}

static weft_status list_ports(weft_arena *arena, const weft_onnx_port *ports, int count,
                              weft_port_specs *list) {
    for (const weft_onnx_port *port = ports; port < ports + count; port++)
        WEFT_TRY_APPEND(arena, list->items, list->count,
                        (weft_port_spec){.name = port->name,
                                         .declared = {.dtype = port->dtype, .shape = port->shape},
                                         .has_shape = port->has_shape,
                                         .is_setting = port->is_setting});
    return NULL;
}

static weft_status draw(weft_session *session, weft_strings shared, const char *output,
                        weft_signature *signature) {
    const weft_onnx_model *model = session->model;
    weft_arena *arena = &session->arena;
    WEFT_TRY(list_ports(arena, model->inputs, model->input_count, &signature->inputs));
    WEFT_TRY(list_ports(arena, model->outputs, model->output_count, &signature->outputs));
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        weft_port_spec listed = {.name = one->name,
                                 .declared = {.dtype = one->dtype, .shape = one->shape}};
        if (one->use != WEFT_ONNX_CONSTANT)
            WEFT_TRY_APPEND(arena, signature->parameters.items, signature->parameters.count,
                            listed);
    }
    WEFT_TRY(index_names(arena, &signature->inputs));
    for (int i = 0; i < shared.count; i++) {
        int input = weft_port_specs_find(signature->inputs, shared.items[i]);
        if (input < 0)
            return weft_refuse("%s has no input \"%s\" to share", model->path, shared.items[i]);
        signature->inputs.items[input].shared = true;
    }
    return weft_find_output(model, output, &signature->loss_output);
}

/* The names follow the items, end to end. */
static weft_status send_list(weft_session *session, weft_port_specs *list) {
    weft_comm *comm = session->job->comm;
    bool sends = weft_is_coordinator(session->job);
    size_t sizes[2] = {(size_t)list->count, 0};
    for (int i = 0; i < list->count; i++)
        sizes[1] += strlen(list->items[i].name) + 1;
    WEFT_TRY(weft_comm_broadcast(comm, sizes, sizeof sizes));
    char *names;
    WEFT_TRY_NEW(&session->arena, names, (int64_t)sizes[1]);
    char *end = names;
    for (int i = 0; i < list->count; i++)
        end = stpcpy(end, list->items[i].name) + 1;
    list->count = (int)sizes[0];
    if (!sends)
        WEFT_TRY_NEW(&session->arena, list->items, list->count);
    WEFT_TRY(weft_comm_broadcast(comm, list->items, sizes[0] * sizeof *list->items));
    WEFT_TRY(weft_comm_broadcast(comm, names, sizes[1]));
    for (int i = 0; i < list->count; names += strlen(names) + 1)
        list->items[i++].name = names;
    return index_names(&session->arena, list);
}

weft_status weft_signature_share(weft_session *session, weft_strings shared, const char *output,
                                 weft_signature *signature) {
    weft_job *job = session->job;
    *signature = (weft_signature){0};
    WEFT_TRY(weft_job_agree(job, weft_is_coordinator(job) ? draw(session, shared, output, signature)
                                                          : NULL));
    WEFT_TRY(send_list(session, &signature->inputs));
    WEFT_TRY(send_list(session, &signature->outputs));
    WEFT_TRY(send_list(session, &signature->parameters));
    WEFT_TRY(
        weft_comm_broadcast(job->comm, &signature->loss_output, sizeof signature->loss_output));
    weft_named_tensor *listed;
    const weft_port_spec *parameters = signature->parameters.items;
    weft_strides *strides;
    WEFT_TRY_NEW(&session->arena, strides, signature->parameters.count);
    WEFT_TRY_NEW(&session->arena, listed, signature->parameters.count);
    for (int i = 0; i < signature->parameters.count; i++)
        listed[i] = (weft_named_tensor){parameters[i].name,
                                        weft_dlpack_of(&parameters[i].declared, &strides[i])};
    signature->listed = (weft_tensors){listed, signature->parameters.count};
    return NULL;
}
