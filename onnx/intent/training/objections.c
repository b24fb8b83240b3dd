/* Deciding which objections to training stand, and wording the refusal. */
#include "onnx/intent/training/objections.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/shell.h"
#include "onnx/intent/training/dependence.h"

weft_status weft_object(weft_inquiry *q, weft_intent_objection objection, const char *format, ...) {
    va_list list;
    va_start(list, format);
    weft_status text = weft_error_from_list(WEFT_REFUSED, format, list);
    va_end(list);
    objection.reason = weft_arena_string(q->arena, weft_status_message(text));
    weft_status_free(text);
    WEFT_TRY_POINTER(objection.reason);
    WEFT_TRY_APPEND(q->arena, q->model->objections, q->model->objection_count, objection);
    return NULL;
}

typedef struct hearing {
    weft_arena arena;
    const weft_onnx_model *model;
    weft_batch_norm_mode batch_norm;
    weft_table needed, reached, learned; /* names, as an objection has them */
    weft_table printed;                  /* the names that a flag has been printed for */
    FILE *message;
} hearing;

static weft_status print_flag(hearing *h, const char *flag, const char *name) {
    const char *word = weft_shell_word(&h->arena, name);
    WEFT_TRY_POINTER(word);
    fprintf(h->message, " %s %s", flag, word);
    return NULL;
}

static bool is_in_doubt(const hearing *h, const weft_onnx_initializer *initializer) {
    return initializer->basis == WEFT_ONNX_UNDECIDED &&
           weft_table_find(&h->reached, initializer->name);
}

static weft_status print_doubt_flags(hearing *h, const char *flag) {
    for (int i = 0; i < h->model->initializer_count; i++)
        if (is_in_doubt(h, &h->model->initializers[i]))
            WEFT_TRY(print_flag(h, flag, h->model->initializers[i].name));
    return NULL;
}

static weft_status print_doubts(hearing *h) {
    const char *start = ftell(h->message) ? " ; also, the file does not record whether "
                                          : "the file does not record whether ";
    int count = 0;
    for (int i = 0; i < h->model->initializer_count; i++)
        if (is_in_doubt(h, &h->model->initializers[i]))
            fprintf(h->message, "%s\"%s\"", count++ ? ", " : start, h->model->initializers[i].name);
    if (!count)
        return NULL;
    fputs(count == 1 ? " is a parameter or a buffer; to train it pass"
                     : " are parameters or buffers; give each a flag: to train them pass",
          h->message);
    WEFT_TRY(print_doubt_flags(h, "--train"));
    fprintf(h->message, " ; to keep %s fixed pass", count == 1 ? "it" : "them");
    return print_doubt_flags(h, "--freeze");
}

static bool holds(const weft_table *names, const char *name) {
    return !name || weft_table_find(names, name);
}

static bool stands(const hearing *h, const weft_intent_objection *objection) {
    bool under_these_norms =
        objection->norms == WEFT_UNLESS_NORMS_FROZEN
            ? h->batch_norm != WEFT_BATCH_NORM_FROZEN
            : objection->norms == WEFT_UNDER_ANY_NORMS || h->batch_norm == WEFT_BATCH_NORM_TRAIN;
    return under_these_norms && !objection->waived && holds(&h->needed, objection->needed) &&
           holds(&h->reached, objection->reached) && holds(&h->learned, objection->learned);
}

static bool can_be_waived(const weft_intent_objection *objection) {
    return objection->train || objection->freeze || objection->norms == WEFT_UNLESS_NORMS_FROZEN;
}

/* Prints the flag that waives the objection, unless that has been printed. */
static weft_status print_waiver(hearing *h, const weft_intent_objection *objection) {
    bool trains = objection->train && (!objection->freeze || holds(&h->learned, objection->train));
    const char *flag = trains ? "--train" : objection->freeze ? "--freeze" : "--batch-norm";
    const char *name = trains ? objection->train : objection->freeze ? objection->freeze : "frozen";
    if (weft_table_find(&h->printed, name))
        return NULL;
    WEFT_TRY(print_flag(h, flag, name));
    return weft_table_name(&h->arena, &h->printed, name, h);
}

/* Prints the first objection that no flag waives. Failing that, it prints the first objection and
 * every flag that training needs, so that the user pastes once. */
static weft_status print_refusal(hearing *h) {
    const weft_intent_objection *all = h->model->objections, *first = NULL;
    for (int i = 0; i < h->model->objection_count; i++)
        if (stands(h, &all[i]) && (!first || (can_be_waived(first) && !can_be_waived(&all[i]))))
            first = &all[i];
    if (!first)
        return print_doubts(h);
    fputs(first->reason, h->message);
    if (!can_be_waived(first))
        return NULL;
    fputs("; or, to train the file as it is, pass", h->message);
    for (int i = 0; i < h->model->objection_count; i++)
        if (stands(h, &all[i]))
            WEFT_TRY(print_waiver(h, &all[i]));
    return print_doubts(h);
}

static weft_status hear(hearing *h) {
    WEFT_TRY(weft_trace_outputs(&h->arena, h->model, WEFT_DEPENDS_AT_ALL, &h->needed));
    WEFT_TRY(weft_trace_outputs(&h->arena, h->model, WEFT_DEPENDS_BY_GRADIENT, &h->reached));
    WEFT_TRY(weft_follow_parameters(&h->arena, h->model, WEFT_DEPENDS_BY_GRADIENT, &h->learned));
    return print_refusal(h);
}

static bool has_nothing_to_hear(const weft_onnx_model *model) {
    for (int i = 0; i < model->initializer_count; i++)
        if (model->initializers[i].basis == WEFT_ONNX_UNDECIDED)
            return false;
    return model->objection_count == 0;
}

weft_status weft_intent_check_training(const weft_onnx_model *model,
                                       weft_batch_norm_mode batch_norm) {
    if (has_nothing_to_hear(model))
        return NULL;
    char *text = NULL;
    size_t length = 0;
    hearing h = {.model = model, .batch_norm = batch_norm};
    WEFT_TRY_POINTER(h.message = open_memstream(&text, &length));
    weft_status status = hear(&h);
    if (fclose(h.message))
        status = weft_first_error(status, weft_out_of_memory());
    if (!status && length)
        status = weft_refuse("%s", text);
    free(text);
    weft_arena_release(&h.arena);
    return status;
}
