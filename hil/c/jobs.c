#include "jobs.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "helper.h"

#define CHANNEL 2
#define PIPE_CAPACITY (1u << 20) /* the most that Linux lets a pipe hold by default */

typedef struct {
    uint64_t id;
    pid_t pid; /* 0 for a free slot */
    unsigned kind;
    int exited, fd[JOB_STREAMS];
    Queue input;
} Job;

static Job jobs[MAX_JOBS];
static Job *end = jobs; /* past the last slot ever used */
static struct {
    Job *job;
    int stream;
} watchers[MAX_JOBS * JOB_STREAMS];

#define EACH_JOB(job) for (job = jobs; job < end; job++) if (job->pid)

static Job *find(uint64_t id)
{
    Job *job;

    EACH_JOB(job) if (job->id == id) return job;
    return NULL;
}

static void close_streams(const int *fd)
{
    int stream;

    for (stream = 0; stream < JOB_STREAMS; stream++)
        if (fd[stream] >= 0)
            close(fd[stream]);
}

static void become(const Job *self, const int *fd, const char *command, const char *tag)
{
    static const int reset[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGPIPE, SIGCHLD};
    char mark[128];
    unsigned i;
    Job *job;

    for (i = 0; i < sizeof reset / sizeof *reset; i++)
        signal(reset[i], SIG_DFL);
    setsid();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
    dup2(fd[0], 1);
    dup2(fd[1] >= 0 ? fd[1] : fd[0], 2);
    if (self->kind == HELPER) {
        EACH_JOB(job) close_streams(job->fd);
        close_streams(self->fd);
        run_helper(fd[CHANNEL]);
    }
    if (fd[CHANNEL] >= 0)
        dup2(fd[CHANNEL], 3);
    /* A later run finds leftovers by this mark: see hil/transport/marks.py. */
    snprintf(mark, sizeof mark, "%s.%ld.%ld", tag, (long)getpid(), (long)getpid());
    if (self->kind == LASTING_COMMAND) {
        unsetenv("HIL_JOB");
        /* Those of boards.yaml may hold a password, and anyone on the board can read a command line. */
        setenv("HIL_COMMAND", command, 1);
        command = "eval \"unset HIL_COMMAND;$HIL_COMMAND\"";
    } else {
        setenv("HIL_JOB", mark, 1);
    }
    execl("/bin/sh", "sh", "-c", command, (char *)NULL);
    perror("cannot start /bin/sh");
    _exit(126);
}

static int open_streams(Job *job, int *theirs)
{
    int wanted[JOB_STREAMS] = {1, job->kind <= LASTING_COMMAND, job->kind >= WITH_CHANNEL}, pair[2], stream;

    for (stream = 0; stream < JOB_STREAMS; stream++)
        job->fd[stream] = theirs[stream] = -1;
    for (stream = 0; stream < JOB_STREAMS; stream++) {
        if (!wanted[stream])
            continue;
        if (stream == CHANNEL ? socketpair(AF_UNIX, SOCK_STREAM, 0, pair) : pipe(pair))
            return 0;
        job->fd[stream] = pair[0];
        theirs[stream] = pair[1];
        fcntl(pair[0], F_SETFL, O_NONBLOCK);
        fcntl(pair[0], F_SETFD, FD_CLOEXEC);
        fcntl(pair[1], F_SETFD, FD_CLOEXEC);
    }
    return 1;
}

void start_job(uint64_t id, unsigned kind, const char *command, const char *tag, Queue *out)
{
    int theirs[JOB_STREAMS];
    const char *problem = "too many processes at once";
    Job *job = jobs;
    pid_t pid = -1;

    while (job < end && job->pid)
        job++;
    if (job < jobs + MAX_JOBS) {
        *job = (Job){.id = id, .kind = kind};
        if (open_streams(job, theirs) && (pid = fork()) == 0)
            become(job, theirs, command, tag);
        problem = strerror(errno);
        close_streams(theirs);
        if (pid < 0)
            close_streams(job->fd);
    }
    if (pid < 0) {
        put_message(out, STARTED, NUMBERS(id, 0), problem, strlen(problem));
        return;
    }
    job->pid = pid;
    end += job == end;
    if (kind == BACKGROUND || kind == WITH_CHANNEL)
        put_message(out, STARTED, NUMBERS(id, pid), NULL, 0);
}

static void write_input(Job *job)
{
    if (queue_write(&job->input, job->fd[CHANNEL]) < 0 && errno != EAGAIN && errno != EINTR)
        job->input.start = job->input.end;
}

void feed_job(uint64_t id, const uint8_t *data, size_t size)
{
    Job *job = find(id);

    if (job && job->fd[CHANNEL] >= 0 && size) {
        queue_put(&job->input, data, size);
        write_input(job);
    }
}

static void deliver(const Job *job, int number)
{
    /* A child that has not yet made its group is still reached by its id. */
    if (kill(-job->pid, number) && !job->exited)
        kill(job->pid, number);
}

void signal_job(uint64_t id, uint64_t which)
{
    /* By position, because the numbers differ between architectures. */
    static const int numbers[] = {SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGSTOP, SIGCONT, SIGUSR1, SIGUSR2};
    Job *job = find(id);

    if (job && which < sizeof numbers / sizeof *numbers)
        deliver(job, numbers[which]);
}

int watch_jobs(struct pollfd *watched, int may_read)
{
    int count = 0, stream;
    Job *job;

    EACH_JOB(job) for (stream = 0; stream < JOB_STREAMS; stream++) {
        short events = (may_read ? POLLIN : 0) | (stream == CHANNEL && queue_size(&job->input) ? POLLOUT : 0);
        if (job->fd[stream] >= 0 && events) {
            watchers[count].job = job;
            watchers[count].stream = stream;
            watched[count++] = (struct pollfd){job->fd[stream], events, 0};
        }
    }
    return count;
}

static size_t forward(Job *job, int stream, size_t chunk, Queue *out)
{
    static uint8_t data[65536];
    long got = job->fd[stream] < 0 ? -1 : read(job->fd[stream], data, chunk < sizeof data ? chunk : sizeof data);

    if (got > 0 && !job->exited)
        put_message(out, OUTPUT, NUMBERS(job->id, stream), data, got);
    if (job->fd[stream] >= 0 && (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))) {
        close(job->fd[stream]);
        job->fd[stream] = -1;
    }
    return got > 0 ? got : 0;
}

void serve_jobs(const struct pollfd *watched, int count, size_t chunk, Queue *out)
{
    int i;

    for (i = 0; i < count; i++) {
        if (watched[i].revents & POLLOUT)
            write_input(watchers[i].job);
        if (watched[i].revents & ~POLLOUT)
            forward(watchers[i].job, watchers[i].stream, chunk, out);
    }
}

static void report_exit(Job *job, int status, Queue *out)
{
    int stream, signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    /* All that it wrote is in the pipes. The bound keeps a child that is still writing from holding us. */
    for (stream = 0; stream < JOB_STREAMS; stream++) {
        size_t total = 0, got;
        while (total < PIPE_CAPACITY && (got = forward(job, stream, 32768, out)))
            total += got;
    }
    job->exited = 1;
    put_message(out, EXITED, NUMBERS(job->id, signal_number ? 128 + signal_number : WEXITSTATUS(status)), NULL, 0);
}

void reap_jobs(Queue *out)
{
    int status;
    Job *job;

    EACH_JOB(job) {
        if (!job->exited && waitpid(job->pid, &status, WNOHANG) == job->pid)
            report_exit(job, status, out);
        /* The slot stays while the group has members, so that end_jobs() finds them. */
        if (job->exited && kill(-job->pid, 0)) {
            close_streams(job->fd);
            free(job->input.data);
            job->pid = 0;
        }
    }
}

void end_jobs(void)
{
    Queue unheard = {0};
    uint64_t deadline = microseconds() + 1000000;
    int left = 1;
    Job *job;

    EACH_JOB(job) if (job->kind != LASTING_COMMAND || !job->exited)
        deliver(job, job->kind == HELPER ? SIGTERM : SIGKILL);
    while (left && microseconds() < deadline) {
        reap_jobs(&unheard);
        left = 0;
        EACH_JOB(job) left += job->kind != LASTING_COMMAND || !job->exited;
        if (left)
            poll(NULL, 0, 1);
    }
    free(unheard.data);
}
