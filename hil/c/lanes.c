/* The threads that make calls, and the stubs that they call through. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent_parts.h"

#define STACK_SIZE (8 * 1024 * 1024) /* what a main thread has; some C libraries give threads far less */

typedef struct Loaded {
    const HilTable *table;
    struct Loaded *volatile next;
} Loaded;

static Loaded *volatile tables; /* only ever added to, so that a call needs no lock to find its stub */
static Lane *lanes, main_lane; /* the newest first */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sigset_t usual_signals;
static uint64_t callbacks;

const HilStub *hil_stub(uint64_t index)
{
    const Loaded *loaded = tables;

    for (; index >= loaded->table->hil_count; loaded = loaded->next)
        index -= loaded->table->hil_count;
    return &loaded->table->hil_stubs[index];
}

uint64_t hil_invoke(const uint64_t *numbers, int *error)
{
    const HilStub *stub = hil_stub(numbers[CALL_STUB]);
    HilFunction target = numbers[CALL_TARGET] ? (HilFunction)(uintptr_t)numbers[CALL_TARGET] : stub->hil_target;
    uint64_t result;

    errno = *error;
    result = stub->hil_call(target, (const HilNumber *)numbers + CALL_ARGUMENTS);
    *error = errno;
    return result;
}

static void call(Lane *lane, const uint64_t *number)
{
    int error = (int)number[CALL_ERRNO];
    uint64_t begun = microseconds(), result = hil_invoke(number, &error), spent = microseconds() - begun;

    lane->ticket = 0;
    hil_tell(RETURNED, NUMBERS(number[CALL_TICKET], result, spent, (unsigned)error), POINTER(number[CALL_OUTPUT]),
             number[CALL_OUTPUT_SIZE]);
    hil_flush(); /* so that the host knows which call it was, if the next one never returns */
    if (number[CALL_HOLDS]) {
        hil_release_hold();
        hil_flush();
    }
}

/* With the lock held. */
static void add_lane(Lane *lane, uint64_t id)
{
    *lane = (Lane){.next = lanes, .id = id};
    pthread_cond_init(&lane->has_mail, NULL);
    lanes = lane;
}

static void remove_lane(Lane *lane)
{
    Lane **link = &lanes;

    while (*link != lane)
        link = &(*link)->next;
    *link = lane->next;
    pthread_cond_destroy(&lane->has_mail);
    free(lane->inbox.data);
}

/* Until the host ends the lane, with what a callback is to return and its errno. */
static uint64_t serve_lane(Lane *lane)
{
    Message request;

    for (;;) {
        pthread_mutex_lock(&lock);
        while (take_message(&lane->inbox, &request) <= 0)
            pthread_cond_wait(&lane->has_mail, &lock);
        if (request.op == ANSWER)
            remove_lane(lane);
        pthread_mutex_unlock(&lock);
        if (request.op == ANSWER) {
            errno = (int)request.number[2];
            return request.number[0];
        }
        lane->ticket = request.number[CALL_TICKET];
        if (request.op == CALL)
            call(lane, request.number);
        else
            hil_repeat(lane, &request);
    }
}

static void *hil_serve_new_lane(void *lane)
{
    void *stack = hil_add_signal_stack();

    ((Lane *)lane)->thread = this_thread();
    pthread_sigmask(SIG_SETMASK, &usual_signals, NULL);
    serve_lane(lane);
    hil_remove_signal_stack(stack);
    free(lane);
    return NULL;
}

/* With the lock held. Returns an error number. */
static int start_lane(uint64_t id)
{
    Lane *lane = malloc(sizeof *lane);
    pthread_attr_t attributes;
    pthread_t thread;
    int error;

    if (!lane)
        return ENOMEM;
    add_lane(lane, id);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if ((error = pthread_create(&thread, &attributes, hil_serve_new_lane, lane))) {
        remove_lane(lane);
        free(lane);
    }
    pthread_attr_destroy(&attributes);
    return error;
}

void hil_post(const Message *request)
{
    uint64_t id = request->number[CALL_LANE];
    Lane *lane;
    int error = 0;

    pthread_mutex_lock(&lock);
    for (lane = lanes; lane && lane->id != id; lane = lane->next)
        continue;
    if (!lane && request->op != ANSWER && !(error = start_lane(id)))
        lane = lanes;
    if (lane) {
        put_message(&lane->inbox, request->op, request->number, request->count, NULL, 0);
        pthread_cond_signal(&lane->has_mail);
    }
    pthread_mutex_unlock(&lock);
    if (error)
        hil_tell(NO_THREAD, NUMBERS(request->number[CALL_TICKET], error), NULL, 0);
}

/* The innermost one with a call in progress, if there is such. It takes no lock, for the sake of signal handlers. */
const Lane *hil_lane_of(pid_t thread)
{
    const Lane *lane, *idle = NULL;

    for (lane = lanes; lane; lane = lane->next) {
        if (lane->thread == thread && lane->ticket)
            return lane;
        if (lane->thread == thread)
            idle = lane;
    }
    return idle;
}

/* The thread becomes a lane of its own, so that what the host's function calls is nested in the library's call. */
static HilNumber hil_call_back(HilFunction callback, const HilNumber *arguments, unsigned count)
{
    uint64_t numbers[MAX_NUMBERS];
    const Lane *outer;
    Lane lane;

    numbers[3] = (unsigned)errno;
    pthread_mutex_lock(&lock);
    outer = hil_lane_of(this_thread());
    numbers[1] = outer ? outer->ticket : 0;
    add_lane(&lane, numbers[0] = 2 * callbacks++ + 1); /* the host's own are even */
    lane.thread = this_thread();
    pthread_mutex_unlock(&lock);
    numbers[2] = (uintptr_t)callback;
    memcpy(numbers + 4, arguments, count * sizeof *arguments);
    hil_tell(CALLBACK, numbers, 4 + count, NULL, 0);
    hil_flush();
    return serve_lane(&lane);
}

int hil_add_table(HilTable *table)
{
    Loaded *added = calloc(1, sizeof *added), *volatile *link = &tables;

    if (!added)
        return 0;
    table->hil_call_back = hil_call_back;
    added->table = table;
    while (*link)
        link = &(*link)->next;
    *link = added;
    return 1;
}

void hil_open_main_lane(void)
{
    pthread_sigmask(SIG_BLOCK, NULL, &usual_signals);
    add_lane(&main_lane, 0);
    main_lane.thread = this_thread();
}

void hil_serve_main_lane(void)
{
    serve_lane(&main_lane);
}
