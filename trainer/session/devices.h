/* Giving each rank its cores, its device and its worker. */
#ifndef WEFT_TRAINER_SESSION_DEVICES_H
#define WEFT_TRAINER_SESSION_DEVICES_H

#include "trainer/session/session.h"

/* Collective, and agreed on. The ranks settle on one kind of device, and on how tensors go from one
 * device to another. */
WEFT_CHECKED weft_status weft_open_devices(weft_session *session);

#endif
