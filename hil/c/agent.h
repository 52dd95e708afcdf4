/* What the agent and the stubs generated for an API know of each other. */
#ifndef HIL_AGENT_H
#define HIL_AGENT_H

#include <stdint.h>

/* As an argument for a function pointer: pass the generated callback. */
#define HIL_CALLBACK 1

typedef struct {
    uint64_t (*call)(const uint64_t *arguments);
    void (*target)(void); /* a weak reference: null if no loaded library has the function */
} HilStub;

extern const HilStub hil_stubs[];
extern const unsigned hil_stub_count;

/* Asks the host what a callback returns. The first number says which callback it is. */
uint64_t hil_call_back(const uint64_t *numbers, unsigned count);
double hil_to_double(uint64_t bits);
uint64_t hil_from_double(double value);

#endif
