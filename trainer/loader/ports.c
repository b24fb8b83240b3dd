/* Where each input of a program comes from, and which values it takes. */
#include "trainer/loader/ports.h"

#include <string.h>

#include "ops/softmax.h"
#include "trainer/loader/tensors.h"

static int count_readers(const weft_session *session) {
    int threads = session->options.threads ? session->options.threads : session->share.threads;
    return !session->device.driver ? 1 : threads < WEFT_MOST_READERS ? threads : WEFT_MOST_READERS;
}

static void expect_labels(const weft_signature *signature, int term, int64_t classes,
                          weft_column *column) {
    const weft_port_spec *labels = &signature->labels.items[term];
    column->probabilities =
        labels->loss == WEFT_LOSS_BCE || (classes && weft_dtype_is_float(column->dtype));
    column->classes = classes;
    column->ignored = WEFT_IGNORED_LABEL;
    column->classes_of = signature->outputs.items[labels->output].name;
}

/* The loss term whose labels a port of this name takes, or -1. */
static int term_of(const weft_signature *signature, weft_action action, const char *name) {
    bool is_main = !strcmp(name, WEFT_LABEL_NAME) &&
                   weft_batch_input_is_read(signature, signature->inputs.count, action);
    return is_main ? 0 : weft_added_term_of_input(name);
}

weft_status weft_feed_open(weft_arena *arena, const weft_session *session, weft_action action,
                           const int64_t *classes, weft_program *program, weft_feed *feed) {
    weft_port_specs inputs = session->signature.inputs;
    *feed =
        (weft_feed){program, .on_host = !session->device.driver, .readers = count_readers(session)};
    WEFT_TRY_NEW(arena, feed->ports, program->input_count);
    for (int i = 0; i < program->input_count; i++) {
        const weft_port *port = &program->inputs[i];
        const char *spanned = weft_spanned_array(port->name);
        int term = term_of(&session->signature, action, port->name);
        const char *name = term < 0 ? port->name : session->signature.labels.items[term].name;
        weft_feed_port *from = &feed->ports[i];
        from->takes_spans = spanned != NULL;
        from->input = term >= 0 ? inputs.count + term
                                : weft_port_specs_find(inputs, spanned ? spanned : port->name);
        WEFT_TRY(weft_input_column(session->normalizations, action, name, port->tensor.dtype,
                                   &from->column));
        if (term >= 0)
            expect_labels(&session->signature, term, classes[term], &from->column);
    }
    return NULL;
}
