/* What a command line asks for. */
#ifndef WEFT_LAUNCH_REQUEST_H
#define WEFT_LAUNCH_REQUEST_H

#include "weft/weft.h"

/* Bits, so that a flag can name the commands that take it. */
typedef enum weft_command {
    WEFT_COMMAND_NONE = 1, /* `weft --help` and `weft --version` */
    WEFT_COMMAND_TRAIN = 2,
    WEFT_COMMAND_RUN = 4,
    WEFT_COMMAND_INSPECT = 8,
    WEFT_COMMAND_DEVICES = 16,
    WEFT_COMMAND_EXPORT = 64,
    WEFT_COMMAND_PLAN = 128,
    WEFT_COMMAND_PREPARE = 256,
} weft_command;

typedef enum weft_document {
    WEFT_DOCUMENT_NONE,
    WEFT_DOCUMENT_MANUAL,
    WEFT_DOCUMENT_COMPLETION,
} weft_document;

typedef struct weft_request {
    weft_command command;
    bool help, version, json;
    weft_document document; /* of --generate */
    weft_transport transport;
    double timeout;
    int gpus; /* 0 without --gpus */
    /* Training has nearly every option of the other commands, which take theirs from here. */
    weft_train_options options;
    const char *loss_output; /* the NAME of --loss output:NAME */
    const char *checkpoint;
    bool average; /* of `weft export --ema` */
    weft_strings shapes, outputs;
    weft_explain_options explain;
    const char *config; /* the file of --config */
    /* Each flag's name and its text, which is NULL for a switch. Those of --config come last. */
    weft_strings given_flags, given_texts;
    weft_strings owned; /* the memory that the fields above point into */
    char problem[512];  /* the first thing wrong with the command line; empty if nothing is */
} weft_request;

/* Records a problem, unless the request has one already. */
__attribute__((format(printf, 2, 3))) void weft_request_refuse(weft_request *request,
                                                               const char *format, ...);

/* False, with a problem recorded, if memory ran out. */
bool weft_request_append(weft_request *request, weft_strings *list, const char *text);

/* Takes over what malloc gave. False, with a problem recorded, if memory ran out. */
bool weft_request_own(weft_request *request, void *memory);

void weft_request_release(weft_request *request);

#endif
