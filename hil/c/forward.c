/* No behaviour of any API is here: the simulation asks for memory and files, and this does as it is told. */
#include "forward.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "wire.h"

#define POINTER(number) ((void *)(uintptr_t)(number))

enum { HELLO, CALL, ANSWER, RETURN, READ, WRITE, ALLOCATE, RELEASE, READ_FILE, WRITE_FILE, PRINT, CALLBACK, RAISE };

/* On a line of its own, for grep: by this a run knows that it is simulated. */
__attribute__((used)) static const char mark[] = "\n# hil-simulator library\n";

static void give_up(const char *why)
{
    fprintf(stderr, "hil's simulator: %s; start this program with `hil sim exec -- PROGRAM`\n", why);
    _exit(125);
}

static int dial(void)
{
    const char *path = getenv("HIL_SIM_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    strncpy(address.sun_path, path ? path : "", sizeof address.sun_path - 1);
    if (!path || connect(fd, (struct sockaddr *)&address, sizeof address))
        give_up("no simulation is running");
    return fd;
}

/* This connection is never closed, so its end tells the simulation that the process has gone. */
static void introduce(void)
{
    const char *board = getenv("HIL_SIM_BOARD");
    Queue queue = {0};
    Message answer;
    int fd = dial();

    put_message(&queue, HELLO, NULL, 0, board, board ? strlen(board) : 0);
    if (!flush_queue(&queue, fd) || !await_message(&queue, fd, &answer))
        give_up("the simulation has no such board");
    free(queue.data);
}

static void read_file(const Message *request, Queue *out)
{
    char *path = blob_text(request), data[32768];
    int fd = open(path, O_RDONLY);
    long got = pread(fd, data, sizeof data, request->number[0]);

    put_message(out, ANSWER, NUMBERS(got >= 0), data, got > 0 ? got : 0);
    close(fd);
    free(path);
}

/* The blob is the path, a NUL, then the content. */
static void write_file(const Message *request, Queue *out)
{
    char *path = blob_text(request), *slash = path;
    size_t start = strlen(path) + 1;
    int fd;

    while ((slash = strchr(slash + 1, '/'))) {
        *slash = 0;
        mkdir(path, 0755);
        *slash = '/';
    }
    fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    put_message(out, ANSWER, NUMBERS(write(fd, request->blob + start, request->size - start) >= 0), NULL, 0);
    close(fd);
    free(path);
}

uint64_t hil_forward(const char *text, size_t size, const uint64_t *numbers, size_t count, HilCallBack call_back)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Queue in = {0}, out = {0};
    Message request;
    const uint64_t *number = request.number;
    uint64_t result;
    void *block;
    int fd;

    pthread_once(&once, introduce);
    fd = dial(); /* one for each call, so that calls on several threads need no lock */
    put_message(&out, CALL, numbers, count, text, size);
    do {
        if (!flush_queue(&out, fd) || !await_message(&in, fd, &request))
            give_up("the simulation has ended");
        switch (request.op) {
        case READ:
            put_message(&out, ANSWER, NULL, 0, POINTER(number[0]), number[1]);
            break;
        case WRITE:
            memcpy(POINTER(number[0]), request.blob, request.size);
            break;
        case ALLOCATE:
            if (posix_memalign(&block, 4096, number[0]))
                abort();
            put_message(&out, ANSWER, NUMBERS((uintptr_t)memset(block, 0, number[0])), NULL, 0);
            break;
        case RELEASE:
            free(POINTER(number[0]));
            break;
        case READ_FILE:
            read_file(&request, &out);
            break;
        case WRITE_FILE:
            write_file(&request, &out);
            break;
        case PRINT:
            fwrite(request.blob, 1, request.size, number[0] == 2 ? stderr : stdout);
            break;
        case CALLBACK:
            result = call_back(numbers, (unsigned)number[0], number + 1);
            put_message(&out, ANSWER, &result, 1, NULL, 0);
            break;
        case RAISE:
            raise((int)number[0]);
        }
    } while (request.op != RETURN);
    close(fd);
    free(in.data);
    free(out.data);
    return number[0];
}

#ifdef HIL_PROGRAM
/* Runs the simulated program that argv[1] names. The text: no function's name, the folder, arguments, environment. */
int main(int argc, char **argv, char **environment)
{
    Queue text = {0};
    char folder[4096] = "";
    int i;

    queue_put(&text, "", 1);
    queue_put(&text, folder, strlen(getcwd(folder, sizeof folder) ? folder : "") + 1);
    for (i = 1; i < argc; i++)
        queue_put(&text, argv[i], strlen(argv[i]) + 1);
    for (; *environment; environment++)
        queue_put(&text, *environment, strlen(*environment) + 1);
    return (int)hil_forward((const char *)text.data, text.end, NUMBERS(argc - 1), NULL);
}
#endif
