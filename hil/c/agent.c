/* The agent calls functions and touches memory for the host, in a process linked to the product.
 * It knows no API and no test. Descriptor 3 is the host; stdout and stderr are the library's alone.
 * hil/agent/remote.py is the other end. */
#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "digest.h"
#include "wire.h"

#define HOST 3
#define FIRST_RESERVE (256 * 1024)
#define STACK_SIZE (8 * 1024 * 1024) /* what a main thread has; some C libraries give threads far less */
#define POINTER(number) ((uint8_t *)(uintptr_t)(number))

enum { REPLY, RESERVE, WRITE, FILL, LOAD, READ, SUM, CALL, CALL_ON_THREAD, RETURNED, CALLBACK, ANSWER, EXIT };

static Queue out;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, one_callback = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t answered = PTHREAD_COND_INITIALIZER;
static int has_answer;
static uint64_t answer;

static void tell(unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size)
{
    pthread_mutex_lock(&lock);
    put_message(&out, op, numbers, count, blob, size);
    pthread_mutex_unlock(&lock);
}

static void flush(void)
{
    pthread_mutex_lock(&lock);
    if (!flush_queue(&out, HOST))
        _exit(0);
    pthread_mutex_unlock(&lock);
}

double hil_to_double(uint64_t bits)
{
    double value;

    memcpy(&value, &bits, sizeof value);
    return value;
}

uint64_t hil_from_double(double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits;
}

uint64_t hil_call_back(const uint64_t *numbers, unsigned count)
{
    uint64_t result;

    pthread_mutex_lock(&one_callback);
    tell(CALLBACK, numbers, count, NULL, 0);
    flush();
    pthread_mutex_lock(&lock);
    while (!has_answer)
        pthread_cond_wait(&answered, &lock);
    has_answer = 0;
    result = answer;
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&one_callback);
    return result;
}

/* `numbers` holds a ticket, the function's index, then its arguments. */
static void call(const uint64_t *numbers)
{
    uint64_t begun = microseconds(), result = hil_stubs[numbers[1]].call(numbers + 2);

    tell(RETURNED, NUMBERS(numbers[0], result, microseconds() - begun), NULL, 0);
}

static void *call_and_report(void *numbers)
{
    call(numbers);
    flush();
    free(numbers);
    return NULL;
}

static int call_on_thread(const Message *request)
{
    void *numbers = malloc(sizeof request->number);
    pthread_attr_t attributes;
    pthread_t thread;
    int error;

    if (!numbers)
        return ENOMEM;
    memcpy(numbers, request->number, sizeof request->number);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    error = pthread_create(&thread, &attributes, call_and_report, numbers);
    pthread_attr_destroy(&attributes);
    return error;
}

/* Writes the XOR of several repeating patterns. Numbers: address, size, then each pattern's length. */
static void fill(const Message *request)
{
    uint8_t *to = POINTER(request->number[0]);
    const uint8_t *pattern = request->blob;
    size_t size = request->number[1], at, phase;
    unsigned i;

    memset(to, 0, size);
    for (i = 2; i < request->count; pattern += request->number[i++])
        for (at = phase = 0; at < size; at++) {
            to[at] ^= pattern[phase];
            phase = phase + 1 == request->number[i] ? 0 : phase + 1;
        }
}

/* Copies through a buffer, because read() refuses some mappings of device memory. */
static void load(const Message *request)
{
    uint8_t data[16384];
    char *path = blob_text(request);
    uint64_t size = request->number[1], copied = 0;
    int fd = open(path, O_RDONLY);
    long got = fd < 0 ? -1 : 1;

    while (got > 0 && copied < size) {
        got = pread(fd, data, size - copied < sizeof data ? size - copied : sizeof data, request->number[2] + copied);
        if (got > 0) {
            memcpy(POINTER(request->number[0] + copied), data, got);
            copied += got;
        }
    }
    tell(REPLY, NUMBERS(copied, got < 0 ? errno : 0), NULL, 0);
    close(fd);
    free(path);
}

static void serve(const Message *request)
{
    const uint64_t *number = request->number;
    Digest digest;
    int error;

    switch (request->op) {
    case RESERVE:
        tell(REPLY, NUMBERS((uintptr_t)calloc(1, number[0])), NULL, 0);
        break;
    case WRITE:
        memcpy(POINTER(number[0]), request->blob, request->size);
        break;
    case FILL:
        fill(request);
        break;
    case LOAD:
        load(request);
        break;
    case READ:
        tell(REPLY, NULL, 0, POINTER(number[0]), number[1]);
        break;
    case SUM:
        digest_start(&digest);
        digest_add(&digest, POINTER(number[0]), number[1]);
        tell(REPLY, NUMBERS(digest_value(&digest)), NULL, 0);
        break;
    case CALL:
        flush(); /* so that the host knows which call it was, if this one never returns */
        call(number);
        break;
    case CALL_ON_THREAD:
        if ((error = call_on_thread(request)))
            tell(RETURNED, NUMBERS(number[0]), strerror(error), strlen(strerror(error)));
        break;
    case ANSWER:
        pthread_mutex_lock(&lock);
        answer = number[0];
        has_answer = 1;
        pthread_cond_signal(&answered);
        pthread_mutex_unlock(&lock);
        break;
    case EXIT:
        exit(0);
    }
}

int main(void)
{
    Queue in = {0}, missing = {0};
    Message request;
    unsigned i;

    setvbuf(stdout, NULL, _IOLBF, 0); /* or a crash would take the library's last words with it */
    fcntl(HOST, F_SETFD, FD_CLOEXEC);
    for (i = 0; i < hil_stub_count; i++)
        if (!hil_stubs[i].target)
            queue_put(&missing, (uint8_t[]){i & 255, i >> 8}, 2);
    tell(REPLY, NUMBERS((uintptr_t)calloc(1, FIRST_RESERVE), FIRST_RESERVE, (uintptr_t)hil_stubs), missing.data,
         queue_size(&missing));
    for (flush(); await_message(&in, HOST, &request); flush())
        do
            serve(&request);
        while (queue_size(&in) && take_message(&in, &request) > 0);
    _exit(0);
}
