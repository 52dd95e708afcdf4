/* Repeats a list of steps with no word from the host. hil/agent/loop.py writes them. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent_parts.h"

#define PROGRESS_EVERY 250000000u /* nanoseconds */
#define FINE 128u /* buckets for each doubling of time, so that each is under 1% wide */
#define BUCKETS (FINE * 58)

enum { SAME, SAME_NULLNESS, SAME_SIGN };

typedef struct {
    Message *steps;
    uint64_t value; /* what the last step gave */
    uint64_t now, told_at, in_calls;
    int error, is_clock_stale;
} Loop;

static uint64_t nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + now.tv_nsec;
}

static unsigned bucket_of(uint64_t time)
{
    unsigned doublings = 0;

    for (; time >= 2 * FINE; time >>= 1)
        doublings++;
    return doublings * FINE + (unsigned)time;
}

static uint64_t time_of(unsigned bucket)
{
    return bucket < 2 * FINE ? bucket : (uint64_t)(FINE + bucket % FINE) << (bucket / FINE - 1);
}

/* Where the low `size` bytes of a number are. */
static uint8_t *low_bytes(uint64_t *number, size_t size)
{
    static const int one = 1;

    return (uint8_t *)number + (*(const char *)&one ? 0 : sizeof *number - size);
}

static int is_as_expected(uint64_t value, uint64_t how, uint64_t first)
{
    return how == SAME ? value == first : how == SAME_NULLNESS ? !value == !first : value >> 63 == first >> 63;
}

/* In the order of OPERATORS in hil/agent/protocol.py. */
static uint64_t compute(uint64_t how, uint64_t a, uint64_t b)
{
    int64_t left = (int64_t)a, right = (int64_t)b;

    switch (how) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * b;
    case 3: return right > 0 ? (uint64_t)(left / right - (left % right < 0)) : 0; /* rounds down, as Python does */
    case 4: return right > 0 ? (uint64_t)(left % right + (left % right < 0 ? right : 0)) : 0;
    case 5: return a & b;
    case 6: return a | b;
    case 7: return a ^ b;
    case 8: return a << (b & 63);
    case 9: return (uint64_t)(left >> (b & 63));
    case 10: return a == b;
    case 11: return a != b;
    case 12: return left < right;
    case 13: return left <= right;
    case 14: return left > right;
    default: return left >= right;
    }
}

static void make_call(Loop *loop, const Message *step)
{
    /* The clock is a system call on some boards, so the end of one call serves as the start of the next. */
    uint64_t begun = loop->is_clock_stale ? nanoseconds() : loop->now;

    loop->value = hil_invoke(step->number, &loop->error);
    loop->now = nanoseconds();
    loop->in_calls += loop->now - begun;
    if ((loop->is_clock_stale = loop->now - loop->told_at > PROGRESS_EVERY)) {
        loop->told_at = loop->now;
        hil_tell(PROGRESS, NUMBERS(step->number[CALL_TICKET]), NULL, 0);
        hil_flush();
    }
}

/* Returns whether the loop goes on. */
static int take_step(Loop *loop, Message *step)
{
    uint64_t *number = step->number;
    int error;

    switch (step->op) {
    case CALL:
        make_call(loop, step);
        return 1;
    case EXPECT:
        return is_as_expected(loop->value, number[0], number[1]);
    case PASS:
        loop->steps[number[0]].number[number[1]] = loop->value + number[2];
        return 1;
    case COMPUTE:
        loop->value = compute(number[0], number[1], number[2]);
        return 1;
    case PEEK:
        loop->value = 0;
        memcpy(low_bytes(&loop->value, number[1]), POINTER(number[0]), number[1]);
        if (number[2] && number[1] < 8 && loop->value >> (8 * number[1] - 1))
            loop->value |= ~(uint64_t)0 << 8 * number[1];
        return 1;
    case POKE:
        memcpy(POINTER(number[0]), low_bytes(&number[2], number[1]), number[1]);
        return 1;
    case ERRNO:
        loop->value = (unsigned)loop->error;
        if (step->count)
            loop->error = (int)number[0];
        return 1;
    case WRITE:
        memcpy(POINTER(number[0]), step->blob, step->size);
        break;
    case FILL:
        hil_fill(step);
        break;
    case LOAD:
        loop->value = hil_load(step, &error);
        break;
    case SUM:
        loop->value = hil_sum(step);
    }
    loop->is_clock_stale = 1;
    return 1;
}

/* `step` is where it stopped: behind the last one, if all was as expected. */
static void report(const uint64_t *number, const Lane *lane, size_t step, const Loop *loop, const uint64_t *histogram)
{
    Queue outcome = {0};
    unsigned bucket;

    put_message(&outcome, REPLY, NUMBERS(lane->round, step), NULL, 0);
    for (bucket = 0; bucket < BUCKETS; bucket++)
        if (histogram[bucket])
            put_message(&outcome, REPLY, NUMBERS(time_of(bucket), histogram[bucket]), NULL, 0);
    hil_tell(RETURNED, NUMBERS(number[CALL_TICKET], loop->value, 0, (unsigned)loop->error), outcome.data, outcome.end);
    hil_flush();
    free(outcome.data);
}

void hil_repeat(Lane *lane, const Message *request)
{
    const uint64_t *number = request->number, *given = number + CALL_ARGUMENTS;
    Queue program = {POINTER(given[0]), 0, given[1], given[1]};
    size_t count = given[2], step;
    uint64_t *histogram = calloc(BUCKETS, sizeof *histogram), rounds = given[3], most_time = given[4];
    uint64_t begun = nanoseconds();
    Loop loop = {calloc(count, sizeof(Message)), 0, 0, begun, 0, (int)number[CALL_ERRNO], 1};

    if (!histogram || !loop.steps)
        abort();
    for (step = 0; step < count; step++) {
        take_message(&program, &loop.steps[step]);
        if (loop.steps[step].op == CALL)
            loop.steps[step].number[CALL_TICKET] = number[CALL_TICKET];
    }
    for (lane->round = 2; lane->round <= rounds; lane->round++) { /* the host has done the first */
        for (loop.in_calls = step = 0; step < count; step++) {
            lane->step = step;
            if (!take_step(&loop, &loop.steps[step]))
                break;
        }
        if (step < count)
            break;
        histogram[bucket_of(loop.in_calls)]++;
        if (most_time && loop.now - begun > most_time)
            break;
    }
    lane->ticket = 0;
    report(number, lane, step, &loop, histogram);
    lane->round = 0;
    free(histogram);
    free(loop.steps);
}
