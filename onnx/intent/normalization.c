/* Reading --normalize, and matching it to a model's inputs. */
#include "onnx/intent/normalization.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/spelling.h"
#include "ops/loss.h"

static weft_status parse_normalization(weft_arena *arena, const char *text,
                                       weft_normalization *parsed) {
    char *name = weft_arena_string(arena, text), *comma = NULL, *end = NULL;
    WEFT_TRY_POINTER(name);
    char *equals = strrchr(name, '=');
    if (equals) {
        *equals = '\0';
        *parsed = (weft_normalization){.name = name, .mean = strtod(equals + 1, &comma)};
    }
    if (comma && comma > equals + 1 && *comma == ',')
        parsed->deviation = strtod(comma + 1, &end);
    if (!end || *end || !isfinite(parsed->mean) || !isfinite(parsed->deviation) ||
        parsed->deviation <= 0)
        return weft_refuse("--normalize %s: expected NAME=MEAN,STD with a positive STD", text);
    return NULL;
}

weft_status weft_normalizations_parse(weft_arena *arena, weft_strings texts,
                                      weft_normalizations *parsed) {
    parsed->count = texts.count;
    WEFT_TRY_NEW(arena, parsed->items, texts.count);
    for (int i = 0; i < texts.count; i++)
        WEFT_TRY(parse_normalization(arena, texts.items[i], &parsed->items[i]));
    return NULL;
}

static weft_status check_normalized_name(const char *name, const weft_onnx_model *model,
                                         bool labelled) {
    weft_guess guess = {.typed = name};
    for (int i = 0; i < model->input_count + labelled; i++) {
        const char *known = i < model->input_count ? model->inputs[i].name : WEFT_LABEL_NAME;
        if (!strcmp(name, known))
            return NULL;
        weft_guess_consider(&guess, known);
    }
    return weft_refuse("--normalize: %s has no input \"%s\"%s; `weft inspect` lists the inputs",
                       model->path, name, WEFT_GUESS_TEXT(&guess));
}

weft_status weft_normalizations_check(weft_normalizations all, const weft_onnx_model *model,
                                      bool labelled) {
    for (int i = 0; i < all.count; i++)
        WEFT_TRY(check_normalized_name(all.items[i].name, model, labelled));
    return NULL;
}

weft_status weft_normalization_find(weft_normalizations all, const char *name, weft_dtype dtype,
                                    const weft_normalization **found) {
    *found = NULL;
    for (int i = 0; i < all.count; i++)
        if (!strcmp(all.items[i].name, name))
            *found = &all.items[i];
    if (*found && !weft_dtype_is_float(dtype))
        return weft_refuse("--normalize: \"%s\" is read as %s, not as floating-point numbers", name,
                           weft_dtype_name(dtype));
    return NULL;
}
