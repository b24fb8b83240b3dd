/* The library's JSON descriptions as text for people, on stdout. */
#ifndef WEFT_LAUNCH_RENDER_H
#define WEFT_LAUNCH_RENDER_H

#include <jansson.h>

typedef void weft_renderer(const json_t *description);

weft_renderer weft_render_model;   /* of weft_inspect */
weft_renderer weft_render_plan;    /* of weft_explain */
weft_renderer weft_render_devices; /* of weft_list_devices */

#endif
