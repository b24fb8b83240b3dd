/* The transport of one rank. */
#ifndef WEFT_COMM_SINGLE_H
#define WEFT_COMM_SINGLE_H

#include "comm/types.h"

/* Sets the transport, the rank and the size. */
void weft_single_open(weft_comm *comm);

#endif
