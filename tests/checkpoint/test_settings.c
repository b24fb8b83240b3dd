/* Typed settings: their table, their comparison, and their migration from version 1. */
#include "checkpoint/version_1.h"
#include "tests/support/check.h"

typedef struct old_setting {
    const char *name, *text;
    uint64_t fingerprint;
} old_setting;

/* Every setting of version 1, in the order in which it listed them. */
static const old_setting everything[] = {
    {"the model", "this and that.onnx", 11},
    {"--data", "a and b.npz and 2 more", 12},
    {"--val-data", "val.npz", 13},
    {"--batch", "48", 0},
    {"--no-shuffle", "given", 0},
    {"--normalize", "x=0.5,2 a=b c=-1,0.25", 14},
    {"--seed", "18446744073709551615", 0},
    {"--loss", "cross-entropy", 0},
    {"--output", "logits", 0},
    {"--output-holds", "probabilities", 0},
    {"--class-axis", "-1", 0},
    {"--batch-norm", "frozen", 0},
    {"--eval-random", "noise*=off, mean", 0},
    {"what trains (--freeze, --train)", "7 tensors", 15},
    {"--optimizer", "adamw", 0},
    {"--momentum", "0.9", 0},
    {"--betas", "0.8,0.99", 0},
    {"--lr", "0.001", 0},
    {"--weight-decay", "0.01", 0},
    {"--eps", "1e-08", 0},
    {"--sparse-update", "lazy", 0},
    {"--clip-norm", "1.5", 0},
    {"--warmup", "100", 0},
    {"--schedule", "cosine", 0},
    {"the schedule's length", "5000 steps", 0},
};

static weft_arena arena;

static weft_status migrate(const old_setting *old, int count, const weft_settings **settings) {
    Weft__Pb__Checkpoint__Manifest manifest = WEFT__PB__CHECKPOINT__MANIFEST__INIT;
    Weft__Pb__Checkpoint__TextSetting texts[WEFT_COUNT_OF(everything)],
        *list[WEFT_COUNT_OF(everything)];
    for (int i = 0; i < count; i++) {
        texts[i] = (Weft__Pb__Checkpoint__TextSetting){WEFT_MESSAGE(text_setting),
                                                       (char *)old[i].name, (char *)old[i].text,
                                                       old[i].fingerprint != 0, old[i].fingerprint};
        list[i] = &texts[i];
    }
    manifest.text_settings = list;
    manifest.n_text_settings = (size_t)count;
    return weft_migrate_version_1(&arena, &manifest, settings);
}

static const weft_settings *migrated(const char *name, const char *text) {
    const weft_settings *settings;
    assert_ok(migrate(&(old_setting){name, text, 0}, 1, &settings));
    return settings;
}

static const weft_settings *all_migrated(void) {
    const weft_settings *settings;
    assert_ok(migrate(everything, WEFT_COUNT_OF(everything), &settings));
    return settings;
}

static weft_changes compared(const weft_settings *before, const weft_settings *now, bool has_best) {
    weft_changes changes;
    assert_ok(weft_settings_compare(&arena, before, now, has_best, &changes));
    return changes;
}

static void version_1_becomes_typed(void **state) {
    (void)state;
    const weft_settings *s = all_migrated();
    assert_string_equal(s->model->first_path, "this and that.onnx");
    assert_string_equal(s->data->first_path, "a and b.npz");
    assert_true(s->data->more_paths == 2 && s->data->fingerprint == 12);
    assert_true(s->batch == 48 && !s->shuffle && s->seed == UINT64_MAX && s->class_axis == -1);
    assert_int_equal(s->normalize->n_items, 2);
    assert_string_equal(s->normalize->items[1]->array, "a=b c");
    assert_true(s->normalize->items[1]->mean == -1 && s->normalize->items[1]->deviation == 0.25);
    assert_int_equal(s->eval_random->n_items, 2);
    assert_string_equal(s->eval_random->items[1], "mean");
    assert_true(s->parameters->count == 7 && s->parameters->fingerprint == 15);
    assert_int_equal(s->output_holds, WEFT_HOLDS_PROBABILITIES);
    assert_int_equal(s->batch_norm, WEFT_BATCH_NORM_FROZEN);
    assert_int_equal(s->optimizer, WEFT_OPTIMIZER_ADAMW);
    assert_int_equal(s->schedule, WEFT_SCHEDULE_COSINE);
    assert_true(s->betas->beta1 == 0.8 && s->betas->beta2 == 0.99 && s->epsilon == 1e-8);
    assert_true(s->warmup == 100 && s->schedule_steps == 5000);
}

static void settings_read_as_they_did_in_version_1(void **state) {
    (void)state;
    const weft_setting_text *list;
    int count;
    assert_ok(weft_settings_describe(&arena, all_migrated(), &list, &count));
    assert_int_equal(count, WEFT_COUNT_OF(everything));
    for (int i = 0; i < count; i++) {
        assert_string_equal(list[i].name, everything[i].name);
        assert_string_equal(list[i].text, everything[i].text);
    }
}

static void decimal_commas_are_read(void **state) {
    (void)state;
    assert_true(migrated("--lr", "0,01")->learning_rate == 0.01);
    const struct {
        const char *text;
        double beta1, beta2;
    } rows[] = {{"0,9,0,999", 0.9, 0.999}, {"0,0,5", 0, 0.5}, {"0,5,0", 0.5, 0}, {"0,0", 0, 0}};
    for (int i = 0; i < WEFT_COUNT_OF(rows); i++) {
        const weft_betas_setting *betas = migrated("--betas", rows[i].text)->betas;
        assert_true(betas->beta1 == rows[i].beta1 && betas->beta2 == rows[i].beta2);
    }
}

static void a_flag_that_was_not_given_differs_from_one_that_was_not_stored(void **state) {
    (void)state;
    const weft_settings *now = all_migrated();
    assert_string_equal(compared(migrated("--eval-random", "none"), now, false).forbidden,
                        "--eval-random was none, and is now noise*=off, mean");
    assert_string_equal(compared(migrated("--normalize", "none"), now, false).forbidden,
                        "--normalize was none, and is now x=0.5,2 a=b c=-1,0.25");
    assert_string_equal(compared(migrated("--class-axis", "0"), now, false).forbidden,
                        "--class-axis was left out, and is now -1");
    assert_string_equal(
        compared(migrated("--freeze or --train", "0 overridden"), now, false).forbidden, "");
}

static void a_text_that_no_weft_wrote_is_refused(void **state) {
    (void)state;
    const old_setting rows[] = {{"--batch", "4x", 0},
                                {"--loss", "hinge", 0},
                                {"--lr", "", 0},
                                {"--betas", "0.9", 0},
                                {"--normalize", "x=1,2 y=3", 0}};
    for (int i = 0; i < WEFT_COUNT_OF(rows); i++) {
        const weft_settings *settings;
        assert_refused(migrate(&rows[i], 1, &settings), rows[i].name);
    }
}

static void spellings_and_lost_digits_are_no_change(void **state) {
    (void)state;
    const weft_settings *now = all_migrated();
    const weft_settings *before = migrated("--normalize", "x=9,9 a=b c=-1.0,.25 x=5e-1,2");
    assert_string_equal(compared(before, now, false).forbidden, "");

    weft_settings from_float = *now;
    from_float.momentum = (double)0.9F;
    before = migrated("--momentum", "0.899999976158142");
    assert_string_equal(compared(before, &from_float, false).forbidden, "");
    assert_string_equal(compared(before, now, false).forbidden,
                        "--momentum was 0.899999976158142, and is now 0.9");
}

static void an_export_gets_a_normalization_back_exactly(void **state) {
    (void)state;
    weft_strings flags;
    const weft_settings *s = migrated("--normalize", "x=0.30000000000000004,0.1");
    assert_ok(weft_settings_normalize_flags(&arena, s->normalize, &flags));
    assert_string_equal(flags.items[0], "x=0.30000000000000004,0.1");
}

static uint64_t identity_of(const weft_settings *settings) {
    uint64_t identity;
    assert_ok(weft_settings_identify(settings, &identity));
    return identity;
}

static void only_fixed_settings_make_another_run(void **state) {
    (void)state;
    const weft_settings *before = all_migrated();
    weft_settings now = *before;
    now.warmup = 5;
    now.validation_data = &(weft_files_setting){WEFT_MESSAGE(files), "val.npz", 0, 99};
    assert_string_equal(compared(before, &now, false).allowed,
                        "--val-data (val.npz) has changed; --warmup was 100, and is now 5");
    assert_string_equal(compared(before, &now, true).forbidden, "--val-data (val.npz) has changed");
    assert_true(identity_of(before) == identity_of(&now));
    now.shuffle = true;
    now.loss = 42; /* as from a newer weft */
    assert_string_equal(
        compared(&now, before, false).forbidden,
        "--no-shuffle was left out, and is now given; --loss was 42, and is now cross-entropy");
    assert_true(identity_of(before) != identity_of(&now));
}

/* Checkpoints of versions 1 and 2, and the identity in a .best.json, are from before these flags.
 */
static void a_flag_that_older_checkpoints_lack_was_left_out(void **state) {
    (void)state;
    weft_settings_source source = {.options = {.label_smoothing = -0.0, .huber_delta = 1}};
    weft_settings before = weft_settings_from(&source);
    assert_false(before.has_patience || before.has_label_smoothing || before.has_huber_delta ||
                 before.has_ema_decay);
    source.options.patience = 3;
    weft_settings now = weft_settings_from(&source);
    assert_string_equal(compared(&before, &now, false).allowed,
                        "--patience was left out, and is now 3");
    assert_true(identity_of(&before) == identity_of(&now));
    source.options.huber_delta = 2;
    now = weft_settings_from(&source);
    assert_string_equal(compared(&now, &before, false).forbidden,
                        "--huber-delta was 2, and is now 1");
}

static void every_field_has_a_row_that_fills_it(void **state) {
    (void)state;
    const weft_settings *s = all_migrated();
    weft_settings_source source = {
        .options = {.output = "y", .optimizer = WEFT_OPTIMIZER_SGD, .class_axis = -2, .steps = 9},
        .optimizer = {.schedule = WEFT_SCHEDULE_LINEAR, .update.momentum = 0.5, .ema_decay = 0.9},
        s->model,
        s->data,
        s->validation_data,
        s->normalize,
        s->eval_random,
        s->parameters,
        s->betas,
        .augment = s->eval_random,
        .class_weights = &(weft_numbers_setting){WEFT_MESSAGE(numbers), 1, &(double){2}},
        .positive_weights = &(weft_numbers_setting){WEFT_MESSAGE(numbers), 1, &(double){3}},
        .added_losses = s->eval_random,
        .groups = s->eval_random,
        .whole = s->eval_random};
    source.options.label_smoothing = source.options.huber_delta = 0.5;
    source.options.patience = 3;
    weft_settings filled = weft_settings_from(&source);
    const weft_setting_text *list;
    int count;
    assert_ok(weft_settings_describe(&arena, &filled, &list, &count));
    assert_int_equal(count, filled.base.descriptor->n_fields);
    assert_true(!filled.shuffle && filled.class_axis == -2 && filled.momentum == 0.5);

    source.data = NULL;
    source.optimizer.schedule = WEFT_SCHEDULE_CONSTANT;
    filled = weft_settings_from(&source);
    assert_true(!filled.has_batch && !filled.has_shuffle && !filled.has_schedule_steps);

    assert_true(filled.has_momentum);
    source.optimizer.update.optimizer = source.options.optimizer = WEFT_OPTIMIZER_ADAM;
    assert_false(weft_settings_from(&source).has_momentum);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_becomes_typed),
        cmocka_unit_test(settings_read_as_they_did_in_version_1),
        cmocka_unit_test(decimal_commas_are_read),
        cmocka_unit_test(a_flag_that_was_not_given_differs_from_one_that_was_not_stored),
        cmocka_unit_test(a_text_that_no_weft_wrote_is_refused),
        cmocka_unit_test(spellings_and_lost_digits_are_no_change),
        cmocka_unit_test(an_export_gets_a_normalization_back_exactly),
        cmocka_unit_test(only_fixed_settings_make_another_run),
        cmocka_unit_test(a_flag_that_older_checkpoints_lack_was_left_out),
        cmocka_unit_test(every_field_has_a_row_that_fills_it),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    weft_arena_release(&arena);
    return failed;
}
