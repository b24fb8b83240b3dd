/* Deciding each random node's part in evaluation, from the uses that follow.c finds for it. */
#include "onnx/intent/evaluation/evaluation.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "core/c_locale.h"
#include "onnx/intent/decisions.h"
#include "onnx/intent/evaluation/follow.h"

#define FLAG "--eval-random"
#define METADATA_KEY "weft.eval_random.v1"
#define SEPARATOR ", "
#define STRUCTURE "the graph's structure"
#define EXPORTER "the exporter's record"

typedef enum treatment {
    ON,            /* it draws as in training */
    OFF,           /* a mask keeps everything, and noise is its mean */
    MEAN,          /* a mask, too, is its mean */
    FIXED_NUMBER,  /* it always draws one number */
    ALPHA_DROPOUT, /* its factor is 1, and its shift 0 */
} treatment;

typedef struct answer {
    treatment treatment;
    const char *what;   /* the node is, in words */
    const char *source; /* NULL while it is in doubt */
    double number;
} answer;

typedef struct weft_onnx_draws {
    weft_draw **items;
    answer *answers, *from_file; /* for each: as it stands, and before any flag */
    int count;
} weft_onnx_draws;

/* ---- What the uses show. That the model also returns a value says nothing about it. ---- */

#define EACH_USE(use, draw)                                                                        \
    for (const weft_draw_use *use = (draw)->uses; use; use = use->next) /* NOLINT: a name */       \
        if (use->role != WEFT_DRAW_IS_OUTPUT)

typedef struct tally {
    int uses, masks, scaled, in_blocks, divisors, averaged, of_mean_one;
    const weft_draw_use *last[WEFT_DRAW_DOES_OTHER + 1]; /* by role; may be NULL */
    weft_side keeps;                                     /* on which the uses agree */
} tally;

static tally count_uses(const weft_draw *draw) {
    tally t = {0};
    bool kept_on[2] = {false, false};
    EACH_USE(use, draw) {
        bool counts = use->role == WEFT_DRAW_IS_COUNTED;
        bool multiplies = use->role == WEFT_DRAW_MULTIPLIES;
        t.uses++;
        t.last[use->role] = use;
        t.masks += use->is_mask;
        t.scaled += use->scaled && !counts;
        t.divisors += use->scaled && counts;
        t.in_blocks += use->in_blocks && (multiplies || counts);
        t.averaged += (multiplies || use->role == WEFT_DRAW_ZEROES) && !isnan(use->mean);
        t.of_mean_one += multiplies && fabs(use->mean - 1) < 1e-6;
        if (use->keeps != WEFT_NO_SIDE)
            kept_on[use->keeps] = true;
    }
    t.keeps = kept_on[0] == kept_on[1] ? WEFT_NO_SIDE : kept_on[WEFT_LOW] ? WEFT_LOW : WEFT_HIGH;
    return t;
}

/* AlphaDropout is x a m + (m - 1 + p) a alpha for the mask m and the rate p, where alpha is the
 * limit of SELU, and a = ((alpha^2 p + 1) (1 - p))^-1/2 keeps the variance. */
static bool is_alpha_dropout(const tally *t) {
    const double alpha = 1.7580993408473766;
    const weft_draw_use *factor = t->last[WEFT_DRAW_MULTIPLIES], *shift = t->last[WEFT_DRAW_ADDS];
    if (t->uses != 2 || !factor || !shift || t->keeps == WEFT_NO_SIDE)
        return false;
    double a = factor->values[t->keeps], p = 1 - factor->mean / a;
    return weft_is_about_one(a * sqrt((alpha * alpha * p + 1) * (1 - p)), 0) &&
           weft_is_about_one(shift->values[t->keeps] / (a * alpha * p), 0);
}

/* Whether the class of the innermost module around the node has this text in its name. The exporter
 * lists the classes from the outside in, each in quotes, and then the operator. */
static bool is_in_module(const weft_onnx_node *node, const char *text) {
    const char *inner = NULL, *last = NULL;
    for (const char *at = node->modules; at && (at = strpbrk(at, "[,")); at++) {
        inner = last;
        last = at;
    }
    return inner && memmem(inner, (size_t)(last - inner), text, strlen(text));
}

static answer judge_mask(const weft_draw *draw, const tally *t) {
    const weft_onnx_node *node = draw->node;
    if (t->scaled == t->uses)
        return (answer){MEAN, "a mask that scales by its keep rate", .source = STRUCTURE};
    if (t->in_blocks == t->uses && t->divisors && t->keeps != WEFT_NO_SIDE)
        return (answer){OFF, "a mask of blocks that scales by its count", .source = STRUCTURE};
    if (is_alpha_dropout(t))
        return (answer){ALPHA_DROPOUT, "an alpha dropout", .source = STRUCTURE};
    if (t->keeps != WEFT_NO_SIDE && (is_in_module(node, "'timm.layers.drop.DropPath'") ||
                                     is_in_module(node, "'timm.models.layers.drop.DropPath'")))
        return (answer){OFF, "timm's DropPath", .source = EXPORTER};
    return (answer){ON, .what = t->keeps == WEFT_NO_SIDE
                                    ? "a random choice"
                                    : "a random mask that does not scale by its keep rate"};
}

/* Whether the draw only moves or blanks out the data, as a random crop or SpecAugment does. */
static bool only_selects(const weft_draw *draw) {
    return (draw->effects & ~(unsigned)WEFT_DRAW_SCALES) == WEFT_DRAW_SELECTS;
}

/* A VAE's noise is scaled by values of the model's, and a diffusion model's too, or is the target
 * of its loss as well. A layer of noise has a fixed size and one use. */
static answer judge_noise(const weft_draw *draw, const tally *t) {
    const weft_draw_use *factor = t->last[WEFT_DRAW_MULTIPLIES];
    const weft_onnx_node *node = draw->node;
    if (t->uses && t->of_mean_one == t->uses)
        return (answer){MEAN, "a random factor whose mean is 1", .source = STRUCTURE};
    if (t->uses == 1 && t->last[WEFT_DRAW_IS_SLOPE])
        return (answer){MEAN, "the slope of an RReLU", .source = STRUCTURE};
    if (t->last[WEFT_DRAW_IS_SORTED] || only_selects(draw))
        return (answer){ON, .what = "a random subset or order"};
    bool is_added = draw->effects & WEFT_DRAW_SHIFTS && !(draw->effects & WEFT_DRAW_SAMPLES);
    if (draw->meetings == 1 && (is_added || (factor && fabs(factor->mean) > 1e-6)))
        return (answer){ON, .what = "noise of a fixed size"};
    if (t->uses == 1 && factor && factor->relative)
        return (answer){ON, .what = "noise in proportion to the values that it is added to"};
    if (draw->effects == WEFT_DRAW_SCALES)
        return (answer){ON, .what = "a random factor"};
    if (is_in_module(node, "Noise'") || is_in_module(node, ".Noisy") ||
        is_in_module(node, "Dropout"))
        return (answer){ON, .what = "noise in a module that is named as a regularizer"};
    return (answer){ON, "a sampler", .source = STRUCTURE};
}

/* A comparison beside other uses of the same draw only guards a sampler, as against log(0). */
static answer judge(const weft_draw *draw) {
    tally t = count_uses(draw);
    if (t.uses == 0 && !only_selects(draw))
        return (answer){ON, "a sampler", .source = STRUCTURE};
    return t.masks && t.masks == t.uses ? judge_mask(draw, &t) : judge_noise(draw, &t);
}

static bool is_possible(const weft_draw *draw, treatment wanted) {
    tally t = count_uses(draw);
    if (wanted == ON || (wanted == FIXED_NUMBER && strcmp(draw->node->type, "Multinomial") != 0))
        return true;
    if (t.masks == 0)
        return !isnan(draw->mean) && !t.last[WEFT_DRAW_IS_SORTED] && !only_selects(draw);
    return wanted == OFF ? t.keeps != WEFT_NO_SIDE : t.averaged == t.uses;
}

/* ---- From answers to the nodes ---- */

static void set(weft_onnx_node *node, weft_onnx_change change, double number, weft_dtype dtype) {
    node->evaluation = (weft_onnx_evaluation){change, number, dtype};
}

/* A mask's draw takes the side that keeps, and then the uses that need another value get it. */
static void treat(const weft_draw *draw, const answer *chosen) {
    tally t = count_uses(draw);
    treatment how = chosen->treatment;
    if (how == ON)
        return;
    double number = how == FIXED_NUMBER ? chosen->number
                    : t.masks           ? draw->sides[t.keeps == WEFT_HIGH]
                                        : draw->mean;
    set(draw->node, WEFT_ONNX_FILLED, number, draw->dtype);
    EACH_USE(use, draw) {
        bool averaged =
            use->is_mask &&
            (how == MEAN || (how == OFF && use->scaled && use->role != WEFT_DRAW_IS_COUNTED));
        if (how == ALPHA_DROPOUT)
            set(use->maker, WEFT_ONNX_FILLED, use->role == WEFT_DRAW_MULTIPLIES, use->dtype);
        else if (averaged && use->role == WEFT_DRAW_ZEROES)
            set(use->reader, WEFT_ONNX_SCALED, use->mean, use->dtype);
        else if (averaged)
            set(use->maker, WEFT_ONNX_FILLED, use->mean, use->dtype);
    }
}

static const char *describe_doubt(weft_arena *arena, const weft_draw *draw, const char *what) {
    tally t = count_uses(draw);
    const char *ways = "on if it stays random; otherwise export the model without it";
    if (t.masks == 0 && is_possible(draw, OFF))
        ways = "off if it is for training only, or " FLAG " on if it stays random";
    else if (is_possible(draw, OFF) && is_possible(draw, MEAN))
        ways = "off if it then keeps everything, " FLAG " mean if it is then its mean, or " FLAG
               " on if it stays random";
    else if (is_possible(draw, OFF))
        ways = "off if it then keeps everything, or " FLAG " on if it stays random";
    else if (t.masks)
        ways = "0 or " FLAG " 1 for the number that it then always draws, or " FLAG
               " on if it stays random";
    else if (is_possible(draw, FIXED_NUMBER))
        ways = "on if it stays random, or " FLAG " with a number that it then always draws; "
               "otherwise export the model without it";
    return weft_arena_printf(
        arena,
        "it is %s, and the file does not show what evaluation does with it; pass " FLAG " %s", what,
        ways);
}

static weft_status clear(void *context, const weft_onnx_node *visited) {
    weft_onnx_node *node = (weft_onnx_node *)visited;
    node->evaluation = (weft_onnx_evaluation){0};
    node->doubt = NULL;
    if (node->written)
        node->written->evaluation = node->evaluation;
    (void)context;
    return NULL;
}

static weft_status copy_to_written(void *context, const weft_onnx_node *node) {
    if (node->written && node->evaluation.change)
        node->written->evaluation = node->evaluation;
    (void)context;
    return NULL;
}

/* Finds what would keep the saved model from computing what evaluation does. */
static weft_status check_saving(void *context, const weft_onnx_node *visited) {
    weft_onnx_node *node = (weft_onnx_node *)visited;
    const weft_onnx_evaluation *own = &node->evaluation;
    const weft_onnx_evaluation *saved = node->written ? &node->written->evaluation : own;
    if (own->change != saved->change || own->number != saved->number)
        node->doubt = "the calls of its function differ in what evaluation computes, so the model "
                      "cannot be saved; inline the function with onnx.inliner";
    if (own->change && weft_onnx_opset_of(context, node) < 8)
        node->doubt = "the saved model needs opset 8 to switch it off; convert the model with "
                      "onnx.version_converter";
    return NULL;
}

static weft_status apply_answers(weft_arena *arena, weft_onnx_model *model) {
    const weft_onnx_draws *draws = model->draws;
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, clear, NULL));
    for (int i = 0; i < draws->count; i++) {
        const answer *chosen = &draws->answers[i];
        weft_draw *draw = draws->items[i];
        treat(draw, chosen);
        if (!chosen->source)
            WEFT_TRY_POINTER(draw->node->doubt = describe_doubt(arena, draw, chosen->what));
    }
    WEFT_TRY(weft_onnx_visit(model->nodes, model->node_count, copy_to_written, NULL));
    return weft_onnx_visit(model->nodes, model->node_count, check_saving, model);
}

/* ---- Flags ---- */

static bool read_treatment(const char *word, answer *given) {
    static const char *const words[] = {[ON] = "on", [OFF] = "off", [MEAN] = "mean"};
    for (given->treatment = ON; given->treatment < FIXED_NUMBER; given->treatment++)
        if (!strcmp(word, words[given->treatment]))
            return true;
    char *end;
    given->number = weft_strtod(word, &end);
    return end > word && !*end && isfinite(given->number);
}

/* A flag from the model's metadata is `recorded`, and may have lost its node since. */
static weft_status take_flag(weft_arena *arena, const weft_onnx_model *model, const char *flag,
                             bool recorded) {
    const weft_onnx_draws *draws = model->draws;
    const char *equals = strrchr(flag, '=');
    const char *glob = weft_arena_printf(arena, "%.*s", equals ? (int)(equals - flag) : 0, flag);
    answer given = {.source = recorded ? "the model's metadata" : FLAG};
    bool matched = false;
    WEFT_TRY_POINTER(glob);
    if (!read_treatment(equals ? equals + 1 : flag, &given) || strstr(flag, SEPARATOR))
        return weft_refuse(FLAG " %s: expected on, off, mean or a number, perhaps after GLOB=",
                           flag);
    for (int i = 0; i < draws->count; i++) {
        const char *name = draws->items[i]->node->name;
        if (equals ? strcmp(glob, name) != 0 && fnmatch(glob, name, 0) != 0
                   : draws->from_file[i].source != NULL)
            continue;
        given.what = draws->answers[i].what;
        if (!is_possible(draws->items[i], given.treatment))
            return weft_refuse(FLAG " %s: node %s is %s, which weft cannot set so; give it on or a "
                                    "number, as NODE=on",
                               flag, name, given.what);
        draws->answers[i] = given;
        matched = true;
    }
    if (matched || recorded || !equals)
        return NULL;
    return weft_refuse("%s: " FLAG " \"%s\" matches no random node; `weft inspect` lists them",
                       model->path, glob);
}

static weft_status join_flags(weft_arena *arena, weft_strings flags, const char **joined) {
    *joined = "";
    for (int i = 0; i < flags.count; i++)
        WEFT_TRY_POINTER(*joined = weft_arena_printf(arena, "%s%s%s", *joined, i ? SEPARATOR : "",
                                                     flags.items[i]));
    return NULL;
}

static weft_status split_flags(weft_arena *arena, const char *joined, weft_strings *flags) {
    const char **items = NULL;
    int count = 0;
    for (char *next = weft_arena_string(arena, joined); !count || next;) {
        WEFT_TRY_POINTER(next);
        WEFT_TRY_APPEND(arena, items, count, next);
        if ((next = strstr(next, SEPARATOR))) {
            *next = '\0';
            next += strlen(SEPARATOR);
        }
    }
    *flags = (weft_strings){items, count};
    return NULL;
}

static weft_onnx_property *record_of(const weft_onnx_model *model) {
    for (int i = 0; i < model->property_count; i++)
        if (!strcmp(model->properties[i].key, METADATA_KEY))
            return &model->properties[i];
    return NULL;
}

weft_status weft_intent_choose_evaluation(weft_arena *arena, weft_onnx_model *model,
                                          weft_strings flags) {
    const char *joined;
    if (flags.count == 0)
        return NULL;
    if (model->record)
        return weft_refuse("%s: " FLAG " does not apply, as weft's record says what evaluation "
                           "computes; leave it out, or change what the model does in eval mode and "
                           "export it again",
                           model->path);
    for (int i = 0; i < flags.count; i++)
        WEFT_TRY(take_flag(arena, model, flags.items[i], false));
    WEFT_TRY(join_flags(arena, flags, &joined));
    weft_onnx_property *record = record_of(model);
    if (record)
        WEFT_TRY_POINTER(record->value =
                             weft_arena_printf(arena, "%s" SEPARATOR "%s", record->value, joined));
    else
        WEFT_TRY_APPEND(arena, model->properties, model->property_count,
                        (weft_onnx_property){METADATA_KEY, joined});
    return apply_answers(arena, model);
}

const weft_onnx_node *weft_intent_doubtful_draw(const weft_onnx_model *model) {
    for (int i = 0; i < model->draws->count; i++)
        if (!model->draws->answers[i].source)
            return model->draws->items[i]->node;
    return NULL;
}

static weft_status note(weft_arena *arena, weft_onnx_model *model, const weft_draw *draw,
                        const answer *chosen) {
    static const char *const outcomes[] = {
        [ON] = "stays random in evaluation",
        [OFF] = "is off in evaluation",
        [MEAN] = "is its mean in evaluation",
        [FIXED_NUMBER] = "draws a fixed number in evaluation",
        [ALPHA_DROPOUT] = "is off in evaluation",
    };
    const char *outcome = chosen->source ? outcomes[chosen->treatment] : "needs " FLAG " to train";
    return weft_intent_note(arena, model, weft_arena_printf(arena, "node %s", draw->node->name),
                            weft_arena_printf(arena, "is %s, and %s", chosen->what, outcome),
                            chosen->source ? chosen->source : STRUCTURE);
}

weft_status weft_intent_find_evaluation(weft_arena *arena, weft_onnx_model *model) {
    WEFT_TRY_NEW(arena, model->draws, 1);
    if (model->record) /* whose evaluation graph draws as written */
        return NULL;
    weft_onnx_draws *draws = model->draws;
    WEFT_TRY(weft_follow_draws(arena, model, &draws->items, &draws->count));
    WEFT_TRY_NEW(arena, draws->answers, draws->count);
    WEFT_TRY_NEW(arena, draws->from_file, draws->count);
    for (int i = 0; i < draws->count; i++)
        draws->answers[i] = draws->from_file[i] = judge(draws->items[i]);
    const weft_onnx_property *record = record_of(model);
    weft_strings flags = {0};
    if (record)
        WEFT_TRY(split_flags(arena, record->value, &flags));
    for (int i = 0; i < flags.count; i++)
        WEFT_TRY(weft_within(take_flag(arena, model, flags.items[i], true),
                             "%s: its metadata \"" METADATA_KEY "\"", model->path));
    for (int i = 0; i < draws->count; i++)
        WEFT_TRY(note(arena, model, draws->items[i], &draws->answers[i]));
    return apply_answers(arena, model);
}
