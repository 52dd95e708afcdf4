/* What the agent and the stubs generated for an API know of each other.
 * The stubs are compiled with the user's flags alone, so this includes nothing and is valid C89. */
#ifndef HIL_AGENT_H
#define HIL_AGENT_H

__extension__ typedef unsigned long long HilNumber;
__extension__ typedef long long HilSigned;
typedef void (*HilFunction)(void);

typedef struct {
    HilNumber (*hil_call)(HilFunction, const HilNumber *);
    HilFunction hil_target; /* of a library's function, a weak reference: null if no loaded library has it */
    const char *hil_refusal; /* of a library's function: why it could not be built, or nothing */
} HilStub;

/* The agent has one table built in, and can load more. */
typedef struct {
    const HilStub *hil_stubs;
    unsigned hil_count;
    /* Asks the host what a callback returns. */
    HilNumber (*hil_call_back)(HilFunction, const HilNumber *, unsigned);
} HilTable;

extern HilTable hil_table __attribute__((visibility("default")));

typedef union {
    double hil_real;
    HilNumber hil_bits;
} HilReal;

static __inline__ double hil_to_double(HilNumber hil_bits)
{
    HilReal hil_both;

    hil_both.hil_bits = hil_bits;
    return hil_both.hil_real;
}

static __inline__ HilNumber hil_from_double(double hil_real)
{
    HilReal hil_both;

    hil_both.hil_real = hil_real;
    return hil_both.hil_bits;
}

#endif
