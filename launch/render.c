/* The library's JSON descriptions as text for people. */
#include "launch/render.h"

#include <stdlib.h>
#include <string.h>

#include "launch/text.h"

/* A longer name pushes the rest of its own line to the right, not every line. */
#define WIDEST_COLUMN 48

typedef void row_printer(const json_t *row, int name_width);

/* "" for null. */
static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static long long number_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* "[batch, 784, ?]", which the caller frees; NULL if the rank is unknown. */
static char *describe_shape(const json_t *shape) {
    char *text = NULL;
    size_t length = 0;
    FILE *stream = json_is_array(shape) ? open_memstream(&text, &length) : NULL;
    if (!stream)
        return NULL;
    fputc('[', stream);
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *size = json_array_get(shape, axis);
        fputs(axis ? ", " : "", stream);
        if (json_is_integer(size))
            fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(size));
        else
            fputs(json_is_string(size) ? json_string_value(size) : "?", stream);
    }
    fputc(']', stream);
    fclose(stream);
    return text;
}

/* An input, an output or an initializer: only an initializer has a use, a source of that use, and
 * an original name. */
static void print_tensor(const json_t *row, int name_width) {
    const char *name = text_of(row, "name"), *original = text_of(row, "original_name");
    const char *use = text_of(row, "use"), *source = text_of(row, "source");
    int renamed = *original && strcmp(original, name) != 0;
    char *shape = describe_shape(json_object_get(row, "shape"));
    weft_print_line(stdout, "  %-*s  %-*s%s %s%s%s%s%s%s", name_width, name, *use ? 11 : 0, use,
                    text_of(row, "dtype"), shape ? shape : "of any shape", renamed ? "  from " : "",
                    renamed ? original : "", *source ? "  (by " : "", source, *source ? ")" : "");
    free(shape);
}

static void print_operator(const json_t *row, int name_width) {
    int supported = json_is_true(json_object_get(row, "supported"));
    weft_print_line(stdout, "  %-*s  %4lld%s%s", name_width, text_of(row, "type"),
                    number_of(row, "count"), supported ? "" : "  UNSUPPORTED, first at node ",
                    supported ? "" : text_of(row, "first_node"));
}

static void print_decision(const json_t *row, int name_width) {
    weft_print_line(stdout, "  %-*s  %s (from %s)", name_width, text_of(row, "subject"),
                    text_of(row, "answer"), text_of(row, "source"));
}

static void print_backend(const json_t *row, int name_width) {
    weft_print_line(stdout, "  %-*s  %s", name_width, text_of(row, "name"),
                    text_of(row, "description"));
}

static void print_table(const char *title, const json_t *rows, const char *name_key,
                        row_printer *print_row) {
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        size_t length = strlen(text_of(json_array_get(rows, i), name_key));
        if (length > width && length <= WIDEST_COLUMN)
            width = length;
    }
    printf("\n%s:%s\n", title, json_array_size(rows) ? "" : " none");
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_row(json_array_get(rows, i), (int)width);
}

static void print_verdict(const char *verb, const json_t *verdict, const char *problem) {
    if (json_is_true(verdict))
        printf("weft can %s this model\n", verb);
    else if (json_is_false(verdict))
        weft_print_line(stdout, "weft cannot %s this model: %s", verb, problem);
    else
        weft_print_line(stdout,
                        "whether weft can %s this model depends on the data (see --shape); on a "
                        "guess it could not: %s",
                        verb, problem);
}

void weft_render_model(const json_t *description) {
    const char *producer = text_of(description, "producer");
    weft_print_line(stdout, "%s: opset %lld%s%s", text_of(description, "model"),
                    number_of(description, "opset"), *producer ? ", from " : "", producer);
    print_table("inputs", json_object_get(description, "inputs"), "name", print_tensor);
    print_table("outputs", json_object_get(description, "outputs"), "name", print_tensor);
    print_table("initializers", json_object_get(description, "initializers"), "name", print_tensor);
    print_table("operators", json_object_get(description, "operators"), "type", print_operator);
    print_table("decisions", json_object_get(description, "decisions"), "subject", print_decision);
    const json_t *warnings = json_object_get(description, "warnings");
    fputs(json_array_size(warnings) ? "\nwarnings:\n" : "", stdout);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        weft_print_line(stdout, "  %s", json_string_value(json_array_get(warnings, i)));
    printf("\nparameters that train: %lld\n", number_of(description, "parameters"));
    print_verdict("run", json_object_get(description, "runs"), text_of(description, "problem"));
    print_verdict("train", json_object_get(description, "trains"),
                  text_of(description, "training_problem"));
}

static double mebibytes_of(const json_t *object, const char *key) {
    return (double)number_of(object, key) / (1 << 20);
}

static double milliseconds_of(const json_t *object, const char *key) {
    return 1000 * json_number_value(json_object_get(object, key));
}

static void print_strategy(const json_t *row, int name_width) {
    (void)name_width;
    printf("  %10.2f ms  %8.0f MiB  %s%s\n", milliseconds_of(row, "seconds"),
           mebibytes_of(row, "memory_bytes"), text_of(row, "flags"),
           json_is_true(json_object_get(row, "fits")) ? "" : "  (does not fit)");
}

static void print_stage(const json_t *row, int name_width) {
    (void)name_width;
    printf("  ranks %lld to %lld: %.0f MiB (variables %.1f, activations %.1f); computes %.2f ms; "
           "exchanges %.2f MiB in %.2f ms\n",
           number_of(row, "first_rank"), number_of(row, "last_rank"),
           mebibytes_of(row, "memory_bytes"), mebibytes_of(row, "variable_bytes"),
           mebibytes_of(row, "activation_bytes"), milliseconds_of(row, "compute_seconds"),
           mebibytes_of(row, "exchanged_bytes"), milliseconds_of(row, "exchange_seconds"));
}

static void print_replicated(const json_t *row, int name_width) {
    weft_print_line(stdout, "  %-*s  %s over the %s axis%s", name_width, text_of(row, "node"),
                    text_of(row, "shape"), text_of(row, "axis"),
                    json_is_true(json_object_get(row, "backward")) ? ", in the backward pass" : "");
}

void weft_render_plan(const json_t *description) {
    weft_print_line(stdout, "%s: ranks %lld, on a node %lld, batch %lld",
                    text_of(description, "model"), number_of(description, "ranks"),
                    number_of(description, "ranks_per_node"), number_of(description, "batch"));
    puts("\nchosen, with the predicted time of a step and memory of a rank:");
    print_strategy(json_object_get(description, "chosen"), 0);
    print_table("runners-up", json_object_get(description, "runners_up"), "flags", print_strategy);
    print_table("each rank, by stage", json_object_get(description, "stages"), "", print_stage);
    print_table("values that had to be replicated, by their reader",
                json_object_get(description, "replicated"), "node", print_replicated);
    printf("\nall %lld exchanges of the ranks match; the plan has %lld bytes\n",
           number_of(description, "verified_exchanges"), number_of(description, "plan_bytes"));
}

void weft_render_devices(const json_t *description) {
    const json_t *cpu = json_object_get(description, "cpu");
    const char *model = text_of(cpu, "model");
    weft_print_line(stdout, "cpu: %s", *model ? model : "unknown model");
    printf("cores: %lld\n", number_of(cpu, "cores"));
    if (json_is_true(json_object_get(cpu, "bf16")))
        printf("bf16 on the cpu: yes\n");
    else
        weft_print_line(stdout, "no bf16 on the cpu: %s", text_of(cpu, "bf16_problem"));
    const json_t *gpus = json_object_get(description, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        const json_t *gpu = json_array_get(gpus, i);
        weft_print_line(stdout, "gpu %zu: %s, %.1f GiB, compute capability %s", i,
                        text_of(gpu, "name"), (double)number_of(gpu, "memory") / (1 << 30),
                        text_of(gpu, "capability"));
    }
    if (json_is_string(json_object_get(description, "gpu_problem")))
        weft_print_line(stdout, "no gpu: %s", text_of(description, "gpu_problem"));
    print_table("back ends", json_object_get(description, "backends"), "name", print_backend);
}
