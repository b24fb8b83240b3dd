/* Where each input of a program comes from, and which values it takes. */
#include <string.h>

#include "ops/softmax.h"
#include "trainer/loader/feed.h"
#include "trainer/loader/tensors.h"

static int count_readers(const weft_session *session) {
    int threads = session->options.threads ? session->options.threads : session->share.threads;
    return !session->device.driver ? 1 : threads < WEFT_MOST_READERS ? threads : WEFT_MOST_READERS;
}

static void expect_labels(const weft_session *session, int64_t classes, weft_column *column) {
    column->probabilities =
        session->options.loss == WEFT_LOSS_BCE || (classes && weft_dtype_is_float(column->dtype));
    column->classes = classes;
    column->ignored = WEFT_IGNORED_LABEL;
    column->classes_of = session->signature.outputs.items[session->signature.loss_output].name;
}

weft_status weft_feed_open(weft_arena *arena, const weft_session *session, weft_action action,
                           int64_t classes, weft_program *program, weft_feed *feed) {
    weft_port_specs inputs = session->signature.inputs;
    bool labelled = weft_action_needs_labels(action, session->options.loss);
    *feed =
        (weft_feed){program, .on_host = !session->device.driver, .readers = count_readers(session)};
    WEFT_TRY_NEW(arena, feed->ports, program->input_count);
    for (int i = 0; i < program->input_count; i++) {
        const weft_port *port = &program->inputs[i];
        const char *spanned = weft_spanned_array(port->name);
        bool is_label = labelled && !strcmp(port->name, WEFT_LABEL_NAME);
        weft_feed_port *from = &feed->ports[i];
        from->takes_spans = spanned != NULL;
        from->input =
            is_label ? inputs.count : weft_port_specs_find(inputs, spanned ? spanned : port->name);
        WEFT_TRY(weft_input_column(session->normalizations, action, port->name, port->tensor.dtype,
                                   &from->column));
        if (is_label)
            expect_labels(session, classes, &from->column);
    }
    return NULL;
}
