/* Matching --whole to a model's inputs. Whether the other arrays' rows may still be cut and
 * shuffled is the model's matter: see onnx/intent/samples/. */
#include "trainer/loader/whole.h"

#include <inttypes.h>
#include <string.h>

#include "core/spelling.h"

static weft_status mark(const weft_session *session, const char *name, weft_batch_input *inputs) {
    const weft_signature *signature = &session->signature;
    for (int i = signature->inputs.count; i < weft_batch_input_count(signature); i++)
        if (session->trains && weft_batch_input_is_read(signature, i, WEFT_ACTION_STEP) &&
            !strcmp(name, weft_batch_input_spec(signature, i)->name))
            return weft_refuse("--whole %s: labels need a row for each sample; give -100 as the "
                               "class of a sample that has none",
                               name);
    weft_guess guess = {.typed = name};
    for (int i = 0; i < signature->inputs.count; i++) {
        if (!strcmp(name, signature->inputs.items[i].name)) {
            inputs[i].is_whole = true;
            return NULL;
        }
        weft_guess_consider(&guess, signature->inputs.items[i].name);
    }
    return weft_refuse("--whole: the model has no input \"%s\"%s; `weft inspect` lists the inputs",
                       name, WEFT_GUESS_TEXT(&guess));
}

weft_status weft_mark_whole_arrays(const weft_session *session, weft_batch_input *inputs) {
    for (int i = 0; i < session->options.whole.count; i++)
        WEFT_TRY(mark(session, session->options.whole.items[i], inputs));
    return NULL;
}

weft_status weft_within_whole_arrays(weft_status status, const weft_session *session,
                                     const weft_batch *batch) {
    if (session->options.whole.count == 0 || batch->samples >= batch->total_samples)
        return status;
    return weft_within(status,
                       "with --whole %s, and a --batch of %" PRId64 " of the %" PRId64 " samples",
                       session->options.whole.items[0], batch->samples, batch->total_samples);
}
