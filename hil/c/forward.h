/* Hands a call, or a whole program, to a running simulation. hil/sim/native/server.py is the other end. */
#ifndef HIL_FORWARD_H
#define HIL_FORWARD_H

#include <stddef.h>
#include <stdint.h>

#include "agent.h"

/* Calls the function pointer among `call`'s arguments at this position. */
typedef uint64_t (*HilCallBack)(const uint64_t *call, unsigned position, const uint64_t *a);

__attribute__((visibility("hidden"))) uint64_t hil_forward(const char *text, size_t size, const uint64_t *numbers,
                                                           size_t count, HilCallBack call_back);

#endif
