/* `weft plan`: what a job would do, without starting one. */
#ifndef WEFT_TRAINER_COMMANDS_EXPLAIN_H
#define WEFT_TRAINER_COMMANDS_EXPLAIN_H

#include "trainer/session/session.h"

/* `spec` is that of options->job. The caller frees *json. */
WEFT_CHECKED weft_status weft_command_explain(const weft_explain_options *options,
                                              const weft_model_spec *spec, char **json);

#endif
