/* A request's problem, and the lists that it owns. */
#include "launch/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void weft_request_refuse(weft_request *request, const char *format, ...) {
    if (request->problem[0])
        return;
    va_list list;
    va_start(list, format);
    vsnprintf(request->problem, sizeof request->problem, format, list);
    va_end(list);
}

bool weft_request_append(weft_request *request, weft_strings *list, const char *text) {
    const char **items = reallocarray((void *)list->items, (size_t)list->count + 1, sizeof *items);
    if (!items) {
        weft_request_refuse(request, "out of memory");
        return false;
    }
    items[list->count++] = text;
    list->items = items;
    return true;
}

bool weft_request_own(weft_request *request, void *memory) {
    if (memory && weft_request_append(request, &request->owned, memory))
        return true;
    free(memory);
    weft_request_refuse(request, "out of memory");
    return false;
}

void weft_request_release(weft_request *request) {
    for (int i = 0; i < request->owned.count; i++)
        free((void *)request->owned.items[i]);
    const weft_train_options *options = &request->options;
    weft_strings lists[] = {request->owned,      request->shapes,       options->data,
                            options->validation, options->normalize,    options->eval_random,
                            options->freeze,     options->train,        options->sample_axes,
                            options->augment,    options->rename,       options->whole,
                            options->groups,     options->added_losses, options->metrics,
                            request->outputs,    request->given_flags,  request->given_texts};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        free((void *)lists[i].items);
}
