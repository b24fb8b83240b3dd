/* Listing a model's inputs, outputs and parameters, and sending the lists to all ranks. */
#include "trainer/session/signature.h"

#include "trainer/dlpack.h"
#include "trainer/job.h"

int weft_port_specs_find(weft_port_specs list, const char *name) {
    const weft_port_spec *found = name ? weft_table_find(&list.by_name, name) : NULL;
    return found ? (int)(found - list.items) : -1;
}

int weft_batch_input_count(const weft_signature *signature) {
    return signature->inputs.count + signature->labels.count;
}

const weft_port_spec *weft_batch_input_spec(const weft_signature *signature, int input) {
    int term = input - signature->inputs.count;
    return term < 0 ? &signature->inputs.items[input] : &signature->labels.items[term];
}

bool weft_batch_input_is_read(const weft_signature *signature, int input, weft_action action) {
    const weft_port_spec *spec = weft_batch_input_spec(signature, input);
    if (input < signature->inputs.count)
        return action != WEFT_ACTION_RUN || !spec->is_left_out;
    return action != WEFT_ACTION_RUN && spec->loss != WEFT_LOSS_OUTPUT &&
           (action != WEFT_ACTION_VALIDATE || spec->is_validated);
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
                                         .is_setting = port->is_setting,
                                         .is_left_out = port->unused,
                                         .holds_offsets = port->ragged.offsets == port});
    return NULL;
}

static weft_status list_labels(weft_arena *arena, const weft_onnx_model *model,
                               weft_loss_terms terms, weft_port_specs *list) {
    for (const weft_loss_term *term = terms.items; term < terms.items + terms.count; term++)
        WEFT_TRY_APPEND(arena, list->items, list->count,
                        (weft_port_spec){.name = term->label ? term->label : WEFT_LABEL_NAME,
                                         .loss = term->kind,
                                         .output = term->output,
                                         .is_validated = weft_term_is_validated(model, term)});
    return index_names(arena, list);
}

weft_status weft_signature_list(weft_arena *arena, const weft_onnx_model *model,
                                weft_strings shared, weft_loss_terms terms,
                                weft_signature *signature) {
    WEFT_TRY(list_ports(arena, model->inputs, model->input_count, &signature->inputs));
    WEFT_TRY(list_ports(arena, model->outputs, model->output_count, &signature->outputs));
    for (int i = 0; i < model->initializer_count; i++) {
        const weft_onnx_initializer *one = &model->initializers[i];
        weft_port_spec listed = {.name = one->name,
                                 .declared = {.dtype = one->dtype, .shape = one->shape},
                                 .is_constant = one->use == WEFT_ONNX_CONSTANT};
        if (one->role || !listed.is_constant)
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
    signature->loss_output = terms.items->output;
    return list_labels(arena, model, terms, &signature->labels);
}

static weft_status share_list(weft_comm *comm, weft_arena *arena, weft_port_specs *list) {
    const char **own;
    WEFT_TRY_NEW(arena, own, list->count);
    for (int i = 0; i < list->count; i++)
        own[i] = list->items[i].name;
    weft_strings names = {own, list->count};
    WEFT_TRY(weft_share_strings(comm, arena, &names));
    list->count = names.count;
    if (!list->items)
        WEFT_TRY_NEW(arena, list->items, list->count);
    WEFT_TRY(weft_comm_broadcast(comm, list->items, (size_t)list->count * sizeof *list->items));
    for (int i = 0; i < list->count; i++)
        list->items[i].name = names.items[i];
    return index_names(arena, list);
}

weft_status weft_signature_share(weft_comm *comm, weft_arena *arena, weft_signature *signature) {
    WEFT_TRY(share_list(comm, arena, &signature->inputs));
    WEFT_TRY(share_list(comm, arena, &signature->outputs));
    WEFT_TRY(share_list(comm, arena, &signature->parameters));
    WEFT_TRY(share_list(comm, arena, &signature->labels));
    WEFT_TRY(weft_comm_broadcast(comm, &signature->loss_output, sizeof signature->loss_output));
    weft_named_tensor *listed;
    const weft_port_spec *parameters = signature->parameters.items;
    weft_strides *strides;
    WEFT_TRY_NEW(arena, strides, signature->parameters.count);
    WEFT_TRY_NEW(arena, listed, signature->parameters.count);
    for (int i = 0; i < signature->parameters.count; i++)
        listed[i] = (weft_named_tensor){parameters[i].name,
                                        weft_dlpack_of(&parameters[i].declared, &strides[i])};
    signature->listed = (weft_tensors){listed, signature->parameters.count};
    return NULL;
}
