/* The sections of the report, from top to bottom. */
#include "trainer/report/page.h"

#include <string.h>
#include <time.h>

#include "trainer/report/chart.h"
#include "trainer/report/words.h"

#define COUNT(number) weft_count_words((double)(number)).text
#define FIGURE(number) weft_figure_words(number).text

#define MOST_FACT_BYTES 1000

/* Of a large mesh, the drawing shows a corner. */
enum {
    DRAWN_STAGES = 8,
    DRAWN_REPLICAS = 16,
    DRAWN_SPLITS = 8
};

static void write_header(FILE *out, const weft_page *page) {
    static const char *const outcomes[] = {"running", "finished", "stopped", "failed"};
    const char *outcome = outcomes[page->outcome];
    fputs(WEFT_PAGE_START
          "<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<title>",
          out);
    weft_page_text(out, page->folder);
    fprintf(out, " &middot; weft</title>\n<style>\n%s</style></head>\n<body><header><h1>",
            weft_page_style);
    weft_page_text(out, page->folder);
    fprintf(out, "</h1>\n<p><b class=\"%s\">%s</b> &middot; %s of %s step%s", outcome, outcome,
            COUNT(page->history->step), COUNT(page->steps), page->steps == 1 ? "" : "s");
    fprintf(out, " &middot; %s&nbsp;weights &middot; %s&nbsp;samples</p>\n", COUNT(page->weights),
            COUNT(page->samples));
    if (page->reason) {
        fprintf(out, "<p class=\"%s\">", outcome);
        weft_page_text(out, page->reason);
        fputs("</p>\n", out);
    }
    if (page->outcome == WEFT_RUN_UNDER_WAY)
        fputs(
            "<p class=\"note\">This file is written again every minute while the job lasts.</p>\n",
            out);
    fputs("</header>\n", out);
}

static WEFT_PRINTF(4) void write_tile(FILE *out, const char *name, const char *figure,
                                      const char *format, ...) {
    va_list list;
    va_start(list, format);
    fprintf(out, "<div><dt>%s</dt><dd><b>%s</b><span class=\"note\">", name, figure);
    vfprintf(out, format, list);
    fputs("</span></dd></div>\n", out);
    va_end(list);
}

static void write_metric_tile(FILE *out, const weft_metric *metric, double value) {
    weft_words name, figure = weft_figure_words(value);
    (void)snprintf(name.text, sizeof name.text, "validation %s", metric->name);
    if (metric->is_percent)
        (void)snprintf(figure.text, sizeof figure.text, "%.4g%%", 100 * value);
    write_tile(out, name.text, figure.text, "the latest");
}

static void write_tiles(FILE *out, const weft_history *h) {
    if (!h->loss.count)
        return;
    const weft_curve_point *latest = &h->loss.points[h->loss.count - 1];
    fputs("<dl class=\"tiles\">\n", out);
    if (latest->weight > 1)
        write_tile(out, "loss", FIGURE(latest->mean), "mean of the last %s steps",
                   COUNT(latest->weight));
    else
        write_tile(out, "loss", FIGURE(h->loss.last), "at step %s", COUNT(h->step));
    if (h->best_step)
        write_tile(out, "validation loss", FIGURE(h->validation_loss.last),
                   "best %s at step&nbsp;%s", FIGURE(h->best_loss), COUNT(h->best_step));
    for (int i = 0; i < WEFT_METRIC_COUNT; i++)
        if (h->metrics[i].count && isfinite(h->metrics[i].last))
            write_metric_tile(out, &weft_metrics[i], h->metrics[i].last);
    write_tile(out, "samples a second", FIGURE(h->samples / h->seconds), "%s a step",
               weft_duration_words(h->seconds / (double)h->step).text);
    write_tile(out, "time", weft_duration_words(h->seconds).text, "up to epoch %s",
               COUNT(h->epoch));
    fputs("</dl>\n", out);
}

static bool varies(const weft_curve *curve) {
    for (int i = 0; i < curve->count; i++)
        if (curve->points[i].low != curve->last || curve->points[i].high != curve->last)
            return true;
    return false;
}

static void draw_metric(FILE *out, const weft_history *h, int i) {
    weft_words title;
    (void)snprintf(title.text, sizeof title.text, "Validation %s", weft_metrics[i].name);
    weft_scale scale = weft_metrics[i].is_percent ? WEFT_SCALE_PERCENT : WEFT_SCALE_FITTED;
    weft_chart_draw(out, h, &(weft_chart){title.text, NULL, &h->metrics[i], scale, false});
}

static void write_charts(FILE *out, const weft_history *h) {
    const weft_chart loss = {"Loss", &h->loss, &h->validation_loss, WEFT_SCALE_FITTED, true};
    const weft_chart charts[] = {
        {"Gradient norm, before clipping", &h->gradient_norm, NULL, WEFT_SCALE_FITTED, true},
        {"Throughput, in samples a second", &h->throughput, NULL, WEFT_SCALE_FROM_ZERO, false},
        {"Learning rate", varies(&h->learning_rate) ? &h->learning_rate : NULL, NULL,
         WEFT_SCALE_FROM_ZERO, false},
    };
    fputs("<div class=\"cards\">\n", out);
    weft_chart_draw(out, h, &loss);
    for (int i = 0; i < WEFT_METRIC_COUNT; i++)
        draw_metric(out, h, i);
    for (int i = 0; i < WEFT_COUNT_OF(charts); i++)
        weft_chart_draw(out, h, &charts[i]);
    fputs("</div>\n", out);
}

/* Ends the line that names the job. */
static void write_time_bar(FILE *out, const double *seconds) {
    double whole = 0;
    for (int use = 0; use < WEFT_USE_COUNT; use++)
        whole += seconds[use];
    fprintf(out, " &middot; %s</p>\n<div class=\"bar\">", weft_duration_words(whole).text);
    for (int use = 0; use < WEFT_USE_COUNT; use++)
        if (seconds[use] > 0)
            fprintf(out, "<i class=\"%s\" style=\"flex:%.0f\"></i>", weft_use_names[use],
                    1000 * (seconds[use] / whole));
    fputs("</div>\n<p class=\"keys note\">", out);
    for (int use = 0; use < WEFT_USE_COUNT; use++)
        if (seconds[use] > 0)
            fprintf(out, "<span class=\"key %s\">%s %.0f%%</span>", weft_use_names[use],
                    weft_use_names[use], 100 * (seconds[use] / whole));
    fputs("</p>\n", out);
}

static void write_time(FILE *out, const weft_page *page) {
    const weft_history *h = page->history;
    if (!h->job_count && !page->own_seconds)
        return;
    fputs("<div class=\"cards\"><section><h2>Where the time went</h2>\n", out);
    for (const weft_past_job *job = h->jobs; job < h->jobs + h->job_count; job++) {
        fprintf(out, "<p>%s job%s to step %s", job->jobs > 1 ? COUNT(job->jobs) : "The",
                job->jobs > 1 ? "s" : "", COUNT(job->last_step));
        if (job->jobs == 1 && job->strategy[0]) {
            fputs(" &middot; <code>", out);
            weft_page_text(out, job->strategy);
            fputs("</code>", out);
        }
        write_time_bar(out, job->seconds);
    }
    if (page->own_seconds) {
        fputs("<p>The latest job, as rank 0 saw it", out);
        write_time_bar(out, page->own_seconds);
    }
    fputs("<p class=\"note\">Means over the ranks. Compute includes validation; in an exchange "
          "data moves between ranks, and waiting is for the others to get there; other is mostly "
          "checkpoints and metrics.",
          out);
    if (h->job_count && h->jobs[0].last_step < h->step)
        fputs(" The charts have a dashed line where a job ended.", out);
    fputs("</p></section></div>\n", out);
}

static void write_remainder(FILE *out, int size, int drawn, const char *what) {
    if (size > drawn)
        fprintf(out, "+%s%s", COUNT(size - drawn), what);
}

/* A row for each stage, a box for each share of the batch, and in it the ranks that split it. */
static void draw_mesh(FILE *out, const weft_mesh *mesh) {
    int stages = mesh->sizes[WEFT_PIPELINE_AXIS], replicas = mesh->sizes[WEFT_DATA_AXIS],
        splits = mesh->sizes[WEFT_TENSOR_AXIS];
    for (int s = 0; s < stages && s < DRAWN_STAGES; s++) {
        fputs("<div class=\"stage\">", out);
        if (stages > 1)
            fprintf(out, "stage %d: ", s + 1);
        fputs(replicas * splits > 1 ? "ranks" : "rank", out);
        for (int d = 0; d < replicas && d < DRAWN_REPLICAS; d++) {
            fputs("<span>", out);
            for (int t = 0; t < splits && t < DRAWN_SPLITS; t++)
                fprintf(out, "<b>%d</b>",
                        s * weft_mesh_stride(mesh, WEFT_PIPELINE_AXIS) +
                            d * weft_mesh_stride(mesh, WEFT_DATA_AXIS) +
                            t * weft_mesh_stride(mesh, WEFT_TENSOR_AXIS));
            write_remainder(out, splits, DRAWN_SPLITS, "");
            fputs("</span>", out);
        }
        write_remainder(out, replicas, DRAWN_REPLICAS, " more");
        fputs("</div>\n", out);
    }
    fputs("<p class=\"note\">", out);
    write_remainder(out, stages, DRAWN_STAGES, " more stages. ");
    fprintf(out, "%s%s%s</p>\n", stages > 1 ? "Each row holds a part of the layers. " : "",
            replicas > 1 ? "Each box takes a share of the batch. " : "",
            splits > 1 ? "The ranks in a box split the weights." : "");
}

/* A long text, such as a weight for each word of a vocabulary, is cut between two characters. */
static void write_fact(FILE *out, const char *name, const char *text) {
    char start[MOST_FACT_BYTES + 1] = "";
    size_t length = strnlen(text, MOST_FACT_BYTES);
    while (length > 0 && (text[length] & 0xc0) == 0x80) /* a later byte of UTF-8 */
        length--;
    if (!*text)
        return;
    memcpy(start, text, length);
    fputs("<dt>", out);
    weft_page_text(out, name);
    fputs("</dt><dd>", out);
    weft_page_text(out, start);
    fputs(text[length] ? "&hellip;</dd>\n" : "</dd>\n", out);
}

static void write_strategy(FILE *out, const weft_page *page) {
    const weft_strategy *strategy = &page->chosen.strategy;
    fprintf(out, "<section><h2>Layout</h2>\n<p><code>%s</code></p>\n",
            weft_describe_strategy(strategy).text);
    draw_mesh(out, &strategy->mesh);
    fputs("<dl class=\"facts\">\n", out);
    write_fact(out, "ranks", COUNT(weft_mesh_ranks(&strategy->mesh)));
    write_fact(out, "micro-batches", COUNT(strategy->micro_batches));
    write_fact(out, "kernels", page->kernels);
    write_fact(out, "rank 0's threads", COUNT(page->threads));
    write_fact(out, "rank 0's host", page->host);
    write_fact(out, "its processor", page->processor);
    if (page->chosen.memory_bytes > 0)
        fprintf(out, "<dt>memory a rank</dt><dd>%s MiB, estimated</dd>\n",
                COUNT(ceil(page->chosen.memory_bytes / (1 << 20))));
    fputs("</dl></section>\n", out);
}

static void write_settings(FILE *out, const weft_page *page) {
    fputs("<section><h2>Settings</h2><dl class=\"facts\">\n", out);
    for (int i = 0; i < page->setting_count; i++)
        write_fact(out, page->settings[i].name, page->settings[i].text);
    fputs("</dl></section>\n", out);
}

static void write_footer(FILE *out) {
    char date[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        (void)strftime(date, sizeof date, "%Y-%m-%d %H:%M", &parts);
    fprintf(out,
            "<footer>Written by weft %s on %s UTC. The layout and the settings "
            "are those of the latest job.</footer>\n</body></html>\n",
            WEFT_VERSION, date);
}

void weft_page_write(FILE *out, const weft_page *page) {
    write_header(out, page);
    write_tiles(out, page->history);
    write_charts(out, page->history);
    write_time(out, page);
    fputs("<div class=\"cards\">\n", out);
    write_strategy(out, page);
    write_settings(out, page);
    fputs("</div>\n", out);
    write_footer(out);
}
