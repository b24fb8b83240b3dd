/* From a command line to a request. */
#ifndef WEFT_LAUNCH_PARSE_H
#define WEFT_LAUNCH_PARSE_H

#include "launch/request.h"

/* Prints nothing, since only one rank is to report request->problem and the job has not started.
 * Release the request whether or not it has a problem. */
void weft_request_parse(int count, char **arguments, weft_request *request);

#endif
