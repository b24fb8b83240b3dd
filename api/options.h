/* Checking a caller's options, and translating them to the trainer's. Nothing here is collective.
 */
#ifndef WEFT_API_OPTIONS_H
#define WEFT_API_OPTIONS_H

#include "trainer/session/session.h"
#include "weft/model.h"

/* Copies a caller's options, which may be of an older and shorter version, over the defaults. */
WEFT_CHECKED weft_status weft_copy_options(void *defaults, const void *given);

/* Each spec borrows the strings of `given`. */
WEFT_CHECKED weft_status weft_spec_for_training(const weft_train_options *given,
                                                weft_model_spec *spec);
WEFT_CHECKED weft_status weft_spec_for_run(const weft_run_options *given, weft_model_spec *spec);
WEFT_CHECKED weft_status weft_spec_for_handle(const weft_model_options *given, int ranks,
                                              weft_model_spec *spec);

#endif
