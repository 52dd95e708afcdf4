/* The agent calls functions and touches memory for the host, in a process linked to the product.
 * It knows no API and no test. Descriptor 3 is the host; stdout and stderr are the library's alone.
 *
 * One thread reads the requests. They take effect in the order of their arrival, but a call only begins in that
 * order: it runs on its lane. hil/agent/remote.py is the other end. */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent_parts.h"

#define HOST 3
#define FIRST_RESERVE (256 * 1024)

static Queue out, backlog;
static pthread_mutex_t telling = PTHREAD_MUTEX_INITIALIZER, serving = PTHREAD_MUTEX_INITIALIZER;
static int is_held; /* by a call that the later requests must wait for */

void hil_tell(unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size)
{
    pthread_mutex_lock(&telling);
    put_message(&out, op, numbers, count, blob, size);
    pthread_mutex_unlock(&telling);
}

void hil_flush(void)
{
    pthread_mutex_lock(&telling);
    if (!flush_queue(&out, HOST))
        _exit(0);
    pthread_mutex_unlock(&telling);
}

void hil_seize_channel(void)
{
    int waited; /* not for ever, as this very thread may hold it */

    for (waited = 0; waited < 500 && pthread_mutex_trylock(&telling); waited++)
        poll(NULL, 0, 1);
}

void hil_tell_at_once(unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size)
{
    static uint8_t room[2048];
    Queue queue = {room, 0, 0, sizeof room};

    put_message(&queue, op, numbers, count, blob, size < 1024 ? size : 1024);
    flush_queue(&queue, HOST);
}

static void open_table(const Message *request)
{
    char *path = blob_text(request);
    void *library = dlopen(path, RTLD_NOW);
    const char *problem = library ? "" : dlerror();

    if (library && !hil_add_table(dlsym(library, "hil_table")))
        problem = "there is no memory for it";
    hil_tell(REPLY, NULL, 0, problem, strlen(problem));
    free(path);
}

static void serve(const Message *request)
{
    const uint64_t *number = request->number;
    uint64_t copied;
    int error;

    switch (request->op) {
    case RESERVE:
        hil_tell(REPLY, NUMBERS((uintptr_t)calloc(1, number[0])), NULL, 0);
        break;
    case WRITE:
        memcpy(POINTER(number[0]), request->blob, request->size);
        break;
    case FILL:
        hil_fill(request);
        break;
    case LOAD:
        copied = hil_load(request, &error);
        hil_tell(REPLY, NUMBERS(copied, error), NULL, 0);
        break;
    case READ:
        hil_tell(REPLY, NULL, 0, POINTER(number[0]), number[1]);
        break;
    case TEXT:
        hil_tell(REPLY, NULL, 0, POINTER(number[0]), hil_text_length(request));
        break;
    case SUM:
        hil_tell(REPLY, NUMBERS(hil_sum(request)), NULL, 0);
        break;
    case TARGET:
        hil_tell(REPLY, NUMBERS((uintptr_t)hil_stub(number[0])->hil_target), NULL, 0);
        break;
    case OPEN:
        open_table(request);
        break;
    case CALL:
    case REPEAT:
    case ANSWER:
        is_held = request->op == CALL && number[CALL_HOLDS];
        hil_post(request);
        break;
    case EXIT:
        exit(0);
    }
}

static void serve_backlog(void)
{
    Message request;

    while (!is_held && take_message(&backlog, &request) > 0)
        serve(&request);
}

void hil_release_hold(void)
{
    pthread_mutex_lock(&serving);
    is_held = 0;
    serve_backlog();
    pthread_mutex_unlock(&serving);
}

static void *read_requests(void *unused)
{
    Queue in = {0};
    Message request;

    while (await_message(&in, HOST, &request)) {
        do {
            if (request.op == STACKS) /* it must not wait behind a call that hangs */
                hil_report_all_threads();
            pthread_mutex_lock(&serving);
            if (is_held)
                put_message(&backlog, request.op, request.number, request.count, request.blob, request.size);
            else
                serve(&request);
            pthread_mutex_unlock(&serving);
        } while (take_message(&in, &request) > 0);
        hil_flush();
    }
    _exit(0);
    return unused;
}

/* The library's signals, such as its alarms, must reach the threads that call it. */
static int start_reading(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t blocked, usual;
    pthread_t reader;
    unsigned i;
    int error;

    sigfillset(&blocked);
    for (i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &usual);
    error = pthread_create(&reader, NULL, read_requests, NULL);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return error;
}

int main(void)
{
    Queue missing = {0};
    unsigned i;
    int error;

    setvbuf(stdout, NULL, _IOLBF, 0); /* or a crash would take the library's last words with it */
    fcntl(HOST, F_SETFD, FD_CLOEXEC);
    hil_add_table(&hil_table);
    hil_open_main_lane();
    hil_watch_for_crashes();
    for (i = 0; i < hil_table.hil_count; i++) {
        const HilStub *stub = hil_stub(i);
        if (stub->hil_refusal && (!stub->hil_call || !stub->hil_target))
            put_message(&missing, REPLY, NUMBERS(i), stub->hil_refusal, strlen(stub->hil_refusal));
    }
    error = start_reading();
    hil_tell(REPLY, NUMBERS((uintptr_t)calloc(1, FIRST_RESERVE), FIRST_RESERVE, error), missing.data, missing.end);
    hil_flush();
    hil_serve_main_lane();
    return 0;
}
