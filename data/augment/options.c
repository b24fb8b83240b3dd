/* Reading and spelling --augment NAME=HOW,... */
#include "data/augment/options.h"

#include <math.h>

#include "core/c_locale.h"
#include "core/spelling.h"

#define TORCHVISIONS_LEAST_SCALE 0.08
#define MOST_PADDING 65535

static const char *const names[WEFT_TRANSFORM_KINDS] = {
    [WEFT_FLIP] = "flip", [WEFT_PAD_CROP] = "pad-crop", [WEFT_RESIZED_CROP] = "resized-crop"};

static weft_status add_transform(weft_augmentation *how, weft_transform_kind kind,
                                 const char *argument) {
    double amount = argument                    ? weft_number_in(argument)
                    : kind == WEFT_RESIZED_CROP ? TORCHVISIONS_LEAST_SCALE
                                                : 0;
    if (kind == WEFT_FLIP && argument)
        return weft_refuse("flip takes no number: it mirrors half of the pictures");
    if (kind == WEFT_PAD_CROP &&
        !(amount >= 1 && amount <= MOST_PADDING && amount == floor(amount)))
        return weft_refuse("pad-crop needs a whole number of pixels from 1 to %d, as in pad-crop:4",
                           MOST_PADDING);
    if (kind == WEFT_RESIZED_CROP && !(amount > 0 && amount <= 1))
        return weft_refuse("resized-crop takes the least share of the area to keep, above 0 and at "
                           "most 1, as in resized-crop:0.35");
    if (how->count == WEFT_MAX_TRANSFORMS)
        return weft_refuse("an array takes at most %d transforms", WEFT_MAX_TRANSFORMS);
    how->transforms[how->count++] = (weft_transform){kind, amount};
    return NULL;
}

static weft_status read_item(char *item, weft_augmentation *how) {
    const char *word = strsep(&item, ":"), *argument = item;
    weft_channel_order order = weft_channel_order_named(word);
    weft_guess guess = {.typed = word};
    for (weft_transform_kind kind = 0; kind < WEFT_TRANSFORM_KINDS; kind++) {
        if (!strcmp(word, names[kind]))
            return add_transform(how, kind, argument);
        weft_guess_consider(&guess, names[kind]);
    }
    if (order && !argument && !how->order) {
        how->order = order;
    } else if (!strcmp(word, "nearest") && !argument) {
        how->nearest = true;
    } else if (!strcmp(word, "fill") && isfinite(weft_number_in(argument)) && !how->has_fill) {
        how->has_fill = true;
        how->fill = weft_number_in(argument);
    } else {
        return weft_refuse("found \"%s\"%s, expected `none`, or any of pad-crop:PIXELS, flip and "
                           "resized-crop[:SCALE], and then at most one each of fill:NUMBER, "
                           "nearest, and channels-first or channels-last",
                           word, WEFT_GUESS_TEXT(&guess));
    }
    return NULL;
}

static weft_status read_list(char *list, weft_augmentation *how) {
    if (!strcmp(list, "none"))
        return NULL;
    while (list)
        WEFT_TRY(read_item(strsep(&list, ","), how));
    if (how->count == 0)
        return weft_refuse("it has no transform; add pad-crop:PIXELS, flip or resized-crop");
    if (how->has_fill && !weft_augmentation_has(how, WEFT_PAD_CROP))
        return weft_refuse("only pad-crop has padding to fill; leave out fill");
    if (how->nearest && !weft_augmentation_has(how, WEFT_RESIZED_CROP))
        return weft_refuse("only resized-crop interpolates; leave out nearest");
    return NULL;
}

weft_status weft_augmentations_parse(weft_arena *arena, weft_strings flags,
                                     weft_augmentations *parsed) {
    WEFT_TRY_NEW(arena, parsed->items, flags.count);
    for (parsed->count = 0; parsed->count < flags.count; parsed->count++) {
        struct weft_named_augmentation *one = &parsed->items[parsed->count];
        char *name = weft_arena_string(arena, flags.items[parsed->count]);
        WEFT_TRY_POINTER(name && (one->flag = weft_arena_string(arena, name)));
        char *equals = strrchr(name, '=');
        if (!equals)
            return weft_refuse("--augment %s: expected NAME=HOW,..., as in x=pad-crop:4,flip",
                               one->flag);
        *equals = '\0';
        one->name = name;
        if (weft_augmentation_find(*parsed, name))
            return weft_refuse("--augment is given twice for \"%s\"; give it once, with commas "
                               "between the transforms",
                               name);
        WEFT_TRY(weft_within(read_list(equals + 1, &one->how), "--augment %s", one->flag));
    }
    return NULL;
}

const weft_augmentation *weft_augmentation_find(weft_augmentations all, const char *name) {
    for (int i = 0; i < all.count; i++)
        if (!strcmp(all.items[i].name, name))
            return &all.items[i].how;
    return NULL;
}

bool weft_augmentation_has(const weft_augmentation *how, weft_transform_kind kind) {
    for (int i = 0; i < how->count; i++)
        if (how->transforms[i].kind == kind)
            return true;
    return false;
}

/* Adds "WORD", or "WORD:NUMBER" if there is a number, to a list. NULL stays NULL. */
static const char *with_item(weft_arena *arena, const char *list, const char *word,
                             const double *number) {
    if (list)
        list = weft_arena_printf(arena, "%s%s%s", list, *list ? "," : "", word);
    return list && number ? weft_arena_printf(arena, "%s:%.15g", list, *number) : list;
}

const char *weft_transforms_spell(weft_arena *arena, const weft_augmentation *how) {
    const char *list = "";
    for (const weft_transform *t = how->transforms; t < how->transforms + how->count; t++)
        list = with_item(arena, list, names[t->kind], t->kind == WEFT_FLIP ? NULL : &t->amount);
    return list;
}

static const char *spell(weft_arena *arena, const char *name, const weft_augmentation *how) {
    const char *list = weft_transforms_spell(arena, how);
    if (how->has_fill)
        list = with_item(arena, list, "fill", &how->fill);
    if (how->nearest)
        list = with_item(arena, list, "nearest", NULL);
    if (how->order)
        list = with_item(arena, list, weft_channel_order_name(how->order), NULL);
    return list ? weft_arena_printf(arena, "%s=%s", name, list) : NULL;
}

weft_status weft_augmentations_spell(weft_arena *arena, weft_augmentations all,
                                     weft_strings *flags) {
    const char **texts;
    int count = 0;
    WEFT_TRY_NEW(arena, texts, all.count);
    for (int i = 0; i < all.count; i++)
        if (all.items[i].how.count)
            WEFT_TRY_POINTER(texts[count++] = spell(arena, all.items[i].name, &all.items[i].how));
    *flags = (weft_strings){texts, count};
    return NULL;
}
