/* What the agent's own files know of each other. Every name starts with hil_, so that no library's can clash. */
#ifndef HIL_AGENT_PARTS_H
#define HIL_AGENT_PARTS_H

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "agent.h"
#include "wire.h"

#define POINTER(number) ((uint8_t *)(uintptr_t)(number))
#define this_thread() ((pid_t)syscall(SYS_gettid))

/* hil/agent/protocol.py says what each one holds. */
enum {
    RESERVE, WRITE, FILL, LOAD, READ, SUM, TEXT, TARGET, OPEN, CALL, REPEAT, ANSWER, EXIT, STACKS,
    REPLY, RETURNED, NO_THREAD, CALLBACK, PROGRESS, THREAD, FRAME, STACKS_END,
    PEEK, POKE, ERRNO, EXPECT, PASS, COMPUTE
};
enum { CALL_TICKET, CALL_LANE, CALL_HOLDS, CALL_ERRNO, CALL_OUTPUT, CALL_OUTPUT_SIZE, CALL_STUB, CALL_TARGET, CALL_ARGUMENTS };

/* A thread that makes the host's calls in order: the main one, one made for the host, or one inside a callback. */
typedef struct Lane {
    struct Lane *next;
    uint64_t id;
    pid_t thread;
    Queue inbox;
    pthread_cond_t has_mail;
    volatile uint64_t ticket, round, step; /* of the call in progress; no ticket is 0 */
} Lane;

/* agent.c */
void hil_tell(unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size);
void hil_flush(void);
void hil_release_hold(void);
/* For a process that is about to end: from now on only hil_tell_at_once, which a signal handler may use, is heard. */
void hil_seize_channel(void);
void hil_tell_at_once(unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size);

/* access.c */
void hil_fill(const Message *request);
uint64_t hil_load(const Message *request, int *error);
uint64_t hil_sum(const Message *request);
size_t hil_text_length(const Message *request);

/* lanes.c */
const HilStub *hil_stub(uint64_t index);
int hil_add_table(HilTable *table);
void hil_open_main_lane(void);
void hil_serve_main_lane(void);
void hil_post(const Message *request);
const Lane *hil_lane_of(pid_t thread);
uint64_t hil_invoke(const uint64_t *numbers, int *error);

/* loop.c */
void hil_repeat(Lane *lane, const Message *request);

/* stacks.c */
void hil_watch_for_crashes(void);
/* Gives this thread room to report that its own stack has overflowed. The other function takes the result. */
void *hil_add_signal_stack(void);
void hil_remove_signal_stack(void *stack);
void hil_report_all_threads(void);

#endif
