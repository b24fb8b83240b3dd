/* Reading a flag's text into its field, strictly. */
#include "launch/values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launch/hints.h"

_Static_assert(sizeof(weft_optimizer_kind) == sizeof(int), "a choice is stored as an int");

static void *field_of(weft_request *request, const weft_flag *flag) {
    return (char *)request + flag->offset;
}

static void expect(weft_request *request, const weft_flag *flag, const char *text,
                   const char *expected) {
    weft_request_refuse(request, "--%s: found \"%.200s\", expected %s", flag->name, text, expected);
}

/* Each scan_ function reads one item at the start of `text`. It returns the rest of the text, or
 * NULL if there is no such item. */

static const char *scan_prefix(const char *text, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

static const char *scan_whole(const char *text, int64_t least, int64_t most, int64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    bool fits = !errno && *number >= least && *number <= most;
    return isdigit((unsigned char)*text) && fits ? end : NULL;
}

static const char *scan_real(const char *text, double *number) {
    char *end = NULL;
    errno = 0;
    *number = strtod(text, &end);
    return end != text && !errno && isfinite(*number) ? end : NULL;
}

static bool ends(const char *rest) {
    return rest && !*rest;
}

static int64_t whole_between(weft_request *request, const weft_flag *flag, const char *text,
                             int64_t least, int64_t most) {
    int64_t number = 0;
    if (!ends(scan_whole(text, least, most, &number))) {
        char expected[80];
        snprintf(expected, sizeof expected, "a whole number from %" PRId64 " to %" PRId64, least,
                 most);
        expect(request, flag, text, expected);
    }
    return number;
}

void weft_read_true(weft_request *request, const weft_flag *flag, const char *text) {
    (void)text;
    *(bool *)field_of(request, flag) = true;
}

void weft_read_false(weft_request *request, const weft_flag *flag, const char *text) {
    (void)text;
    *(bool *)field_of(request, flag) = false;
}

void weft_read_text(weft_request *request, const weft_flag *flag, const char *text) {
    if (!*text)
        expect(request, flag, text, flag->value);
    *(const char **)field_of(request, flag) = text;
}

void weft_read_list(weft_request *request, const weft_flag *flag, const char *text) {
    if (!*text)
        expect(request, flag, text, flag->value);
    weft_request_append(request, field_of(request, flag), text);
}

void weft_read_real(weft_request *request, const weft_flag *flag, const char *text) {
    if (!ends(scan_real(text, field_of(request, flag))))
        expect(request, flag, text, "a finite number");
}

void weft_read_numbers(weft_request *request, const weft_flag *flag, const char *text) {
    double *items = malloc((strlen(text) / 2 + 1) * sizeof *items);
    if (!weft_request_own(request, items))
        return;
    int count = 0;
    const char *rest = scan_real(text, &items[count++]);
    while (rest && *rest == ',' && rest[1])
        rest = scan_real(rest + 1, &items[count++]);
    if (!ends(rest))
        expect(request, flag, text, "numbers between commas, such as 1,5,0.2");
    *(weft_numbers *)field_of(request, flag) = (weft_numbers){items, count};
}

void weft_read_positive(weft_request *request, const weft_flag *flag, const char *text) {
    double value = 0;
    if (ends(scan_real(text, &value)) && value > 0)
        *(double *)field_of(request, flag) = value;
    else
        expect(request, flag, text, "a number above 0");
}

/* "90", "45s" or "1h30m". */
static const char *scan_units(const char *text, double *seconds) {
    static const char letters[] = "smhd";
    static const double lengths[] = {1, 60, 3600, 86400};
    if (ends(scan_real(text, seconds)))
        return "";
    for (*seconds = 0; *text; text++) {
        double number = 0;
        text = scan_real(text, &number);
        if (!text || !*text || !strchr(letters, *text) || number < 0)
            return NULL;
        *seconds += number * lengths[strchr(letters, *text) - letters];
    }
    return text;
}

/* As Slurm prints a time: "MM:SS", "HH:MM:SS" or "D-HH:MM:SS". */
static const char *scan_clock(const char *text, double *seconds) {
    int64_t days = 0, number = 0, total = 0;
    int fields = 0;
    const char *rest = scan_whole(text, 0, INT_MAX, &days);
    bool has_days = rest && *rest == '-';
    for (text = has_days ? rest + 1 : text; (rest = scan_whole(text, 0, INT_MAX, &number));
         text = rest + 1) {
        total = total * 60 + number;
        if (++fields == 3 || *rest != ':')
            break;
    }
    *seconds = (double)(total + (has_days ? days * 86400 : 0));
    return has_days && fields < 3 ? NULL : rest;
}

void weft_read_duration(weft_request *request, const weft_flag *flag, const char *text) {
    double *seconds = field_of(request, flag);
    if (!ends((strchr(text, ':') ? scan_clock : scan_units)(text, seconds)) || *seconds <= 0)
        expect(request, flag, text, "a time above 0, such as 90s, 1h30m or 1:30:00");
}

void weft_read_whole(weft_request *request, const weft_flag *flag, const char *text) {
    *(int64_t *)field_of(request, flag) = whole_between(request, flag, text, 0, INT64_MAX);
}

void weft_read_count(weft_request *request, const weft_flag *flag, const char *text) {
    *(int64_t *)field_of(request, flag) = whole_between(request, flag, text, 1, INT64_MAX);
}

void weft_read_small_count(weft_request *request, const weft_flag *flag, const char *text) {
    *(int *)field_of(request, flag) = (int)whole_between(request, flag, text, 1, INT_MAX);
}

void weft_read_axis(weft_request *request, const weft_flag *flag, const char *text) {
    bool from_end = *text == '-';
    int axis = (int)whole_between(request, flag, text + from_end, 1, INT_MAX);
    *(int *)field_of(request, flag) = from_end ? -axis : axis;
}

void weft_read_choice(weft_request *request, const weft_flag *flag, const char *text) {
    const char *choice = flag->value;
    for (int index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(text) && strncmp(choice, text, length) == 0) {
            *(int *)field_of(request, flag) = index;
            return;
        }
        choice += length + (choice[length] == '|');
    }
    weft_request_refuse(request, "--%s: found \"%.200s\"%s, expected %s", flag->name, text,
                        weft_hint_for_choice(flag->value, text).text, flag->value);
}

void weft_read_document(weft_request *request, const weft_flag *flag, const char *text) {
    weft_read_choice(request, flag, text);
    request->document++; /* past WEFT_DOCUMENT_NONE */
}

void weft_read_loss(weft_request *request, const weft_flag *flag, const char *text) {
    request->loss_output = scan_prefix(text, "output:");
    if (request->loss_output && *request->loss_output)
        request->options.loss = WEFT_LOSS_OUTPUT;
    else
        weft_read_choice(request, flag, text);
}

void weft_read_betas(weft_request *request, const weft_flag *flag, const char *text) {
    const char *rest = scan_real(text, &request->options.beta1);
    if (!rest || *rest != ',' || !ends(scan_real(rest + 1, &request->options.beta2)))
        expect(request, flag, text, "two numbers, such as 0.9,0.999");
}

/* "AXIS=SIZE", of an axis that has no size yet. */
static const char *scan_mesh_axis(const char *text, weft_parallel *mesh) {
    const char *names[] = {"data=", "pipeline=", "tensor="};
    int *sizes[] = {&mesh->data, &mesh->pipeline, &mesh->tensor};
    for (size_t axis = 0; axis < sizeof names / sizeof *names; axis++) {
        const char *rest = scan_prefix(text, names[axis]);
        if (rest && !*sizes[axis]) {
            int64_t size = 0;
            rest = scan_whole(rest, 1, INT_MAX, &size);
            *sizes[axis] = (int)size;
            return rest;
        }
    }
    return NULL;
}

void weft_read_parallel(weft_request *request, const weft_flag *flag, const char *text) {
    weft_parallel *mesh = field_of(request, flag);
    *mesh = (weft_parallel){0};
    if (strcmp(text, "auto") == 0)
        return;
    const char *rest = scan_mesh_axis(text, mesh);
    while (rest && *rest == ',')
        rest = scan_mesh_axis(rest + 1, mesh);
    if (!ends(rest))
        expect(request, flag, text, "auto, or any of data=D,pipeline=P,tensor=T with sizes from 1");
}

/* As in Slurm, G and GB stand for GiB. */
void weft_read_size(weft_request *request, const weft_flag *flag, const char *text) {
    static const char units[] = "KMGT";
    char *rest;
    double bytes = strtod(text, &rest);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        rest += rest[1] == 'i' ? 2 : 1;
    }
    rest += toupper((unsigned char)*rest) == 'B';
    if (*rest || !(bytes >= 1 && bytes < 0x1p62))
        expect(request, flag, text, "a size such as 512M or 1.5G");
    else
        *(int64_t *)field_of(request, flag) = (int64_t)bytes;
}
