/* Reading a flag's text into its field. Ranges are the library's to check. Only a count of zero
 * and NaN are refused here, because the library would take them for "not given". */
#ifndef WEFT_LAUNCH_VALUES_H
#define WEFT_LAUNCH_VALUES_H

#include "launch/request.h"

typedef struct weft_flag weft_flag;

/* Sets the flag's field, or records a problem. `text` lives as long as the request. */
typedef void weft_reader(weft_request *request, const weft_flag *flag, const char *text);

struct weft_flag {
    const char *name;
    const char *value; /* as the help shows it; NULL if the flag takes none */
    unsigned commands; /* of weft_command */
    weft_reader *read;
    size_t offset; /* of its field in weft_request */
    const char *help;
};

weft_reader weft_read_true;        /* bool */
weft_reader weft_read_false;       /* bool */
weft_reader weft_read_text;        /* const char * */
weft_reader weft_read_list;        /* weft_strings, one item longer each time */
weft_reader weft_read_real;        /* double, finite */
weft_reader weft_read_numbers;     /* weft_numbers, finite, from "1,5,0.2" */
weft_reader weft_read_positive;    /* double, finite and above 0 */
weft_reader weft_read_duration;    /* double, seconds above 0 */
weft_reader weft_read_whole;       /* int64_t or uint64_t, from 0 */
weft_reader weft_read_count;       /* int64_t, from 1 */
weft_reader weft_read_small_count; /* int, from 1 */
weft_reader weft_read_axis;        /* int: an axis but the first, or one counted from the end */
weft_reader weft_read_choice;      /* an enum, whose order is that of the flag's "a|b|c" */
weft_reader weft_read_size;        /* int64_t bytes, from such as 512M or 1.5GiB */
weft_reader weft_read_document;
weft_reader weft_read_loss;
weft_reader weft_read_betas;
weft_reader weft_read_parallel;

#endif
