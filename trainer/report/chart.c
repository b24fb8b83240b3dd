/* A chart's lines are SVG, which stretches, and its labels HTML, which does not. Every position is
 * a whole number of SIDE parts, so the caller's locale cannot put a comma into it. */
#include "trainer/report/chart.h"

#include <float.h>

#include "trainer/report/words.h"

enum {
    SIDE = 10000, /* as the style sheet has it too */
    MOST_GAPS = 5,
    MOST_DOTS = 40,
    LOGARITHMIC_RATIO = 30
};

/* A logarithmic axis counts in powers of ten. Its ticks are the multiples of `gap`. */
typedef struct axis {
    double low, high, gap;
    bool logarithmic;
} axis;

typedef struct plot {
    FILE *page;
    axis x, y;
} plot;

/* The least of 1, 2 and 5 times a power of ten that cuts the span into few enough parts. */
static double round_gap(double span) {
    double least = span / MOST_GAPS, power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static axis linear_axis(double low, double high) {
    double size = fmax(fabs(low), fabs(high));
    if (high - low <= 1e-5 * size + 1e-200) { /* a level line */
        double margin = size > 1e-190 ? size / 10 : 1;
        high += margin;
        low -= low == 0 ? 0 : margin;
    }
    double gap = round_gap(high - low);
    return (axis){floor(low / gap) * gap, ceil(high / gap) * gap, gap, false};
}

static axis logarithmic_axis(double low, double high) {
    double from = log10(low), to = log10(high), margin = (to - from) / 30;
    return (axis){from - margin, to + margin, fmax(round_gap(to - from), 1), true};
}

static axis axis_of_values(const weft_chart *chart) {
    const weft_curve *curves[] = {chart->training, chart->validation};
    double low = DBL_MAX, high = -DBL_MAX, least_mean = DBL_MAX;
    for (int c = 0; c < WEFT_COUNT_OF(curves); c++)
        for (int i = 0; curves[c] && i < curves[c]->count; i++) {
            const weft_curve_point *point = &curves[c]->points[i];
            bool extremes = chart->shows_extremes && curves[c] == chart->training;
            low = fmin(low, extremes ? point->low : point->mean);
            high = fmax(high, extremes ? point->high : point->mean);
            least_mean = fmin(least_mean, point->mean);
        }
    if (chart->scale == WEFT_SCALE_FROM_ZERO)
        return linear_axis(fmin(low, 0), high);
    if (chart->scale == WEFT_SCALE_PERCENT)
        return linear_axis(fmax(low - 0.005, 0), fmin(high + 0.005, fmax(high, 1)));
    if (least_mean > 1e-300 && high > LOGARITHMIC_RATIO * least_mean)
        return logarithmic_axis(fmax(low, least_mean / 10), high); /* one step's may be 0 */
    return linear_axis(low, high);
}

static int position(const axis *along, double coordinate) {
    double share = (coordinate - along->low) / (along->high - along->low);
    return (int)lround(SIDE * fmin(fmax(share, 0), 1));
}

static void put_vertex(const plot *p, char command, const weft_curve_point *point, double value) {
    double step = ((double)point->first_step + (double)point->last_step) / 2;
    fprintf(p->page, "%c%d %d", command, position(&p->x, step),
            SIDE - position(&p->y, p->y.logarithmic ? log10(fmax(value, DBL_MIN)) : value));
}

/* Points 2i and 2i + 1 as one. */
static weft_curve_point pair_of(const weft_curve *curve, int i) {
    const weft_curve_point *a = &curve->points[2 * i], *b = 2 * i + 1 < curve->count ? a + 1 : a;
    return (weft_curve_point){a->first_step, b->last_step, .low = fmin(a->low, b->low),
                              .high = fmax(a->high, b->high)};
}

/* By pairs of points, which keeps a page with every curve under its size. */
static void draw_extremes(const plot *p, const weft_curve *curve) {
    int pairs = (curve->count + 1) / 2;
    fputs("<path class=\"extremes\" d=\"", p->page);
    for (int i = 0; i < 2 * pairs; i++) {
        weft_curve_point pair = pair_of(curve, i < pairs ? i : 2 * pairs - 1 - i);
        put_vertex(p, i ? 'L' : 'M', &pair, i < pairs ? pair.high : pair.low);
    }
    fputs("Z\"/>\n", p->page);
}

static void draw_curve(const plot *p, const weft_curve *curve, const char *class) {
    if (!curve || !curve->count)
        return;
    fprintf(p->page, "<path class=\"%s\" d=\"", class);
    for (int i = 0; i < curve->count; i++)
        put_vertex(p, i ? 'L' : 'M', &curve->points[i], curve->points[i].mean);
    fputs("\"/>\n", p->page);
    for (int i = 0; curve->count <= MOST_DOTS && i < curve->count; i++) {
        const weft_curve_point *point = &curve->points[i];
        fprintf(p->page, "<path class=\"%s dot\" d=\"", class);
        put_vertex(p, 'M', point, point->mean);
        fprintf(p->page, "h1\"><title>step %s: %s</title></path>\n",
                weft_count_words((double)point->last_step).text,
                weft_figure_words(point->mean).text);
    }
}

static void draw_tick(FILE *page, const axis *along, const char *class, double coordinate,
                      bool percent) {
    double value = along->logarithmic ? pow(10, coordinate) : coordinate;
    double size = along->logarithmic || value == 0 ? value : along->high; /* one unit an axis */
    fprintf(page, "<i class=\"%s\" style=\"--at:%d\"><b>", class, position(along, coordinate));
    if (percent)
        fprintf(page, "%.6g%%", 100 * value);
    else if (size >= 1e6 && size < 1e9)
        fprintf(page, "%.7gM", value / 1e6);
    else if (size >= 1e4 && size < 1e6)
        fprintf(page, "%.7gk", value / 1e3);
    else
        fprintf(page, "%.7g", value);
    fputs("</b></i>\n", page);
}

/* Over few powers of ten, there is one at three times each too. */
static void draw_ticks(FILE *page, const axis *along, const char *class, bool percent) {
    bool halves = along->logarithmic && along->high - along->low < 3.5;
    double gap = halves ? 0.5 : along->gap;
    int64_t last = (int64_t)floor(along->high / gap + 1e-9);
    for (int64_t i = (int64_t)ceil(along->low / gap - 1e-9); i <= last; i++)
        draw_tick(page, along, class, (double)i * gap + (halves && i % 2 ? log10(3) - gap : 0),
                  percent);
}

static void draw_resumes(const plot *p, const weft_history *history) {
    for (int i = 0; i < history->job_count; i++)
        if (history->jobs[i].last_step < history->step)
            fprintf(p->page, "<path class=\"resume\" d=\"M%d 0V%d\"/>\n",
                    position(&p->x, (double)history->jobs[i].last_step + 0.5), SIDE);
}

static bool has_points(const weft_curve *curve) {
    return curve && curve->count;
}

static void put_caption(const plot *p, const weft_chart *chart) {
    fprintf(p->page, "<figcaption><h2>%s</h2>", chart->title);
    if (has_points(chart->training) && has_points(chart->validation))
        fputs("<span class=\"key training\">training</span>"
              "<span class=\"key validation\">validation</span>",
              p->page);
    if (p->y.logarithmic)
        fputs("<span>logarithmic</span>", p->page);
    fputs("</figcaption>\n", p->page);
}

static void put_footnote(FILE *page, const weft_chart *chart) {
    const weft_curve *curve = has_points(chart->training) ? chart->training : chart->validation;
    fputs("<p class=\"note\">step", page);
    if (curve->merges)
        fprintf(page, " &middot; means of %s %s%s", weft_count_words(exp2(curve->merges)).text,
                curve == chart->training ? "steps" : "validations",
                chart->shows_extremes ? ", shaded from their least to their greatest" : "");
    fputs("</p>", page);
}

void weft_chart_draw(FILE *page, const weft_history *history, const weft_chart *chart) {
    if (!has_points(chart->training) && !has_points(chart->validation))
        return;
    double steps = fmax((double)history->step, 2);
    plot p = {page, {0, steps, fmax(round_gap(steps), 1), false}, axis_of_values(chart)};
    fputs("<figure>", page);
    put_caption(&p, chart);
    fputs("<div class=\"plot\">\n", page);
    draw_ticks(page, &p.x, "x", false);
    draw_ticks(page, &p.y, "y", chart->scale == WEFT_SCALE_PERCENT);
    fprintf(page,
            "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\" role=\"img\" "
            "aria-label=\"%s, by step\">\n",
            SIDE, SIDE, chart->title);
    draw_resumes(&p, history);
    if (chart->shows_extremes && has_points(chart->training) && chart->training->merges)
        draw_extremes(&p, chart->training);
    draw_curve(&p, chart->training, "training");
    draw_curve(&p, chart->validation, "validation");
    fputs("</svg></div>", page);
    put_footnote(page, chart);
    fputs("</figure>\n", page);
}
