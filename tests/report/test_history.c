/* Long runs, damaged metrics and odd values, on their way to a page. */
#include <float.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "trainer/report/page.h"

typedef struct fixture {
    char path[32], *text;
    FILE *metrics;
    weft_history history;
    char setting[200000];
} fixture;

static int set_up(void **state) {
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f)
        return -1;
    strcpy(f->path, "metrics-XXXXXX");
    f->metrics = fdopen(mkstemp(f->path), "w");
    return f->metrics ? 0 : -1;
}

static int tear_down(void **state) {
    fixture *f = *state;
    int failed = fclose(f->metrics) | unlink(f->path);
    free(f->text);
    free(f);
    return failed;
}

static void log_step(fixture *f, int step, double loss, double seconds) {
    fprintf(f->metrics, "{\"step\": %d, \"loss\": %.17e, \"samples\": 8, \"seconds\": %f}\n", step,
            loss, seconds);
}

static void read_metrics(fixture *f) {
    assert_int_equal(fflush(f->metrics), 0);
    assert_ok(weft_history_read(&f->history, f->path));
}

static size_t render(fixture *f, weft_mesh mesh) {
    size_t size;
    free(f->text);
    FILE *stream = open_memstream(&f->text, &size);
    weft_page_write(
        stream, &(weft_page){
                    .history = &f->history,
                    .folder = "run",
                    .settings = &(weft_setting_text){"--class-weights", f->setting},
                    .setting_count = 1,
                    .chosen.strategy = {.mesh = mesh, .micro_batches = 1, .shard = WEFT_SHARD_NONE},
                    .kernels = "",
                    .host = "",
                    .processor = ""});
    assert_int_equal(fclose(stream), 0);
    return size;
}

/* The loss is the step's number, but for one spike. Steps take 1 and 3 seconds in turn. */
static void a_long_run_keeps_its_means_and_its_extremes(void **state) {
    fixture *f = *state;
    int steps = 16 * WEFT_CURVE_POINTS;
    for (int step = 1; step <= steps; step++) {
        log_step(f, step, step == 20 ? 1620 : step, 2 * step - step % 2);
        fprintf(f->metrics, "{\"step\": %d, \"val_loss\": %d, \"val_accuracy\": 0.5}\n", step,
                abs(step - 777));
    }
    read_metrics(f);
    const weft_curve *loss = &f->history.loss;
    assert_int_equal(loss->count, WEFT_CURVE_POINTS);
    for (int i = 0; i < loss->count; i++) {
        assert_int_equal(loss->points[i].first_step, 16 * i + 1);
        assert_int_equal(loss->points[i].last_step, 16 * i + 16);
        assert_true(fabs(loss->points[i].mean - (16 * i + (i == 1 ? 108.5 : 8.5))) < 1e-9);
        assert_true(loss->points[i].low == 16 * i + 1);
        assert_true(loss->points[i].high == (i == 1 ? 1620 : 16 * i + 16));
        assert_true(fabs(f->history.throughput.points[i].mean - 4) < 1e-9);
    }
    assert_int_equal(f->history.best_step, 777);
    assert_true(render(f, (weft_mesh){{512, 16, 64}}) < 100000);
    assert_non_null(strstr(f->text, "+496 more"));
}

/* Random values take the most digits to draw. */
static void a_page_with_every_curve_stays_small(void **state) {
    fixture *f = *state;
    for (int step = 1; step <= 4 * WEFT_CURVE_POINTS; step++) {
        double x = 2 + sin(step * step);
        weft_history_add_step(&f->history, &(weft_step_report){.step = step,
                                                               .samples = 8,
                                                               .loss = x,
                                                               .learning_rate = x,
                                                               .seconds = 3 * step + x,
                                                               .gradient_norm = x});
        weft_history_add_validation(&f->history, &(weft_validation_report){.step = step,
                                                                           .loss = x,
                                                                           .accuracy = x / 3,
                                                                           .f1 = x,
                                                                           .top5 = x / 3,
                                                                           .auc = x,
                                                                           .mae = NAN,
                                                                           .perplexity = x});
    }
    memset(f->setting, '1', sizeof f->setting - 1);
    /* That leaves 10 KB for the other settings and the jobs. */
    assert_true(render(f, (weft_mesh){{512, 16, 64}}) < 90000);
    assert_non_null(strstr(f->text, "11&hellip;</dd>"));
    assert_non_null(strstr(f->text, "<h2>Gradient norm"));
    assert_non_null(strstr(f->text, "<h2>Validation perplexity"));
}

static void damage_is_passed_over_and_old_jobs_are_summed(void **state) {
    fixture *f = *state;
    for (int step = 1; step <= 20; step++) {
        log_step(f, step, 1, step);
        fputs("{\"st?p: 2}\n[]\n\n{\"step\": 1, \"loss\": 9}\n{\"time\": {\"data\": 2}}\n",
              f->metrics);
    }
    read_metrics(f);
    assert_int_equal(f->history.loss.values, 20);
    assert_int_equal(f->history.job_count, WEFT_LISTED_JOBS);
    const weft_past_job *oldest = f->history.jobs;
    assert_int_equal(oldest->jobs, 21 - WEFT_LISTED_JOBS);
    assert_int_equal(oldest->last_step, oldest->jobs);
    assert_true(oldest->seconds[WEFT_USE_DATA] == 2 * (double)oldest->jobs);
}

static void any_losses_give_an_axis_of_a_few_ticks(void **state) {
    fixture *f = *state;
    const double pairs[][2] = {{0, 0},         {5, 5},           {-3, -3},
                               {1, 1 + 1e-15}, {2, DBL_MAX},     {-DBL_MAX, 1e308},
                               {1e-310, 0},    {1e-250, 1e-240}, {0.001, 0.031},
                               {-1, 1},        {1e5, 1e5 + 2}};
    for (int i = 0; i < WEFT_COUNT_OF(pairs); i++) {
        f->history = (weft_history){0};
        for (int step = 1; step <= 2; step++)
            weft_history_add_step(&f->history, &(weft_step_report){.step = step,
                                                                   .loss = pairs[i][step - 1],
                                                                   .learning_rate = NAN,
                                                                   .gradient_norm = NAN});
        render(f, (weft_mesh){{1, 1, 1}});
        int ticks = 0;
        for (const char *at = f->text; (at = strstr(at + 1, "class=\"y\""));)
            ticks++;
        if (ticks < 1 || ticks > 8 || strstr(f->text, "nan<") || strstr(f->text, "inf<"))
            give_up("%d ticks for %g and %g:\n%s", ticks, pairs[i][0], pairs[i][1], f->text);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_long_run_keeps_its_means_and_its_extremes),
        TEST(a_page_with_every_curve_stays_small),
        TEST(damage_is_passed_over_and_old_jobs_are_summed),
        TEST(any_losses_give_an_axis_of_a_few_ticks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
