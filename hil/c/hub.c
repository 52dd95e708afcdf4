/* The hub runs and watches processes for the host, over its own stdin and stdout.
 * It links to no library of the product, never blocks, and takes its processes with it when the host goes.
 * hil/board/hub.py is the other end.
 *
 * Usage: hub TAG [KEY BAUD]     with KEY, stdin and stdout are a serial console */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "jobs.h"
#include "link.h"
#include "pack.h"

#define TICK_MS 50
#define WARNING_LEVEL 4
#define VERSION 2    /* of what the hub and the agent say to the host */
#define HISTORY 8192 /* as in hil/transport/packing.py */
/* Counted in ticks, which stand still while the board does. */
#define IDLE_TICKS (1000 / TICK_MS)
#define ABANDONED_TICKS (5000 / TICK_MS)

static Queue in, out;         /* messages */
static Queue packed, line;    /* on a console: `out` after compression, then in frames */
static Queue heard, said;     /* the latest bytes that were compressed, which the next ones may refer to */
static Link console;
static int on_console, wake_up[2];
static volatile sig_atomic_t done;
static const char *tag;
static uint64_t longest_stall;
static int kernel_log;

static void on_signal(int number)
{
    int saved = errno;

    done |= number != SIGCHLD;
    if (write(wake_up[1], "", 1) < 0)
        errno = saved;
}

static void open_kernel_log(void)
{
    kernel_log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    lseek(kernel_log, 0, SEEK_END);
}

/* Each read gives one record. A KERNEL message with none says that the kernel has dropped some. */
static void forward_kernel_log(int most)
{
    static char record[8193];
    long size;

    while (kernel_log >= 0 && most-- > 0) {
        if ((size = read(kernel_log, record, sizeof record - 1)) > 0) {
            record[size] = 0;
            if (!on_console || strtoul(record, NULL, 10) % 8 <= WARNING_LEVEL) /* a console has shown the rest */
                put_message(&out, KERNEL, NULL, 0, record, size);
        } else if (size < 0 && errno == EPIPE) {
            put_message(&out, KERNEL, NULL, 0, NULL, 0);
        } else {
            break;
        }
    }
}

static void forget_old(Queue *history)
{
    if (queue_size(history) > HISTORY)
        history->start = history->end - HISTORY;
}

static void obey_all(Queue *messages);

static void obey_packed(const Message *message)
{
    size_t known = queue_size(&heard);
    Queue unpacked = {0};

    done |= !unpack(message->blob, message->size, &heard);
    if (!done)
        queue_put(&unpacked, queue_head(&heard) + known, queue_size(&heard) - known);
    forget_old(&heard);
    obey_all(&unpacked);
    free(unpacked.data);
}

static void obey(const Message *message)
{
    const uint64_t *number = message->number;
    static char *usual;
    char *text;

    switch (message->op) {
    case START:
        text = blob_text(message);
        if (number[1] == WITH_CHANNEL && !*text && usual) { /* as last time: it is long, for a console */
            start_job(number[0], WITH_CHANNEL, usual, tag, &out);
        } else {
            start_job(number[0], (unsigned)number[1], text, tag, &out);
            if (number[1] == WITH_CHANNEL) {
                free(usual);
                usual = strdup(text);
            }
        }
        free(text);
        break;
    case INPUT:
        feed_job(number[0], message->blob, message->size);
        break;
    case SIGNAL:
        signal_job(number[0], number[1]);
        break;
    case PING: /* the answer follows all that has happened so far */
        reap_jobs(&out);
        forward_kernel_log(10000);
        put_message(&out, PONG, NUMBERS(number[0], longest_stall / 1000, microseconds() / 1000), NULL, 0);
        longest_stall = 0;
        break;
    case PACKED:
        obey_packed(message);
        break;
    case QUIT:
        done = 1;
    }
}

static void obey_all(Queue *messages)
{
    Message message;
    int taken;

    while ((taken = take_message(messages, &message)) > 0)
        obey(&message);
    done |= taken < 0;
}

/* Returns whether the host was heard. */
static int listen_to_host(void)
{
    static Queue raw;
    long got = queue_read(on_console ? &raw : &in, 0, 65536);
    int heard = got > 0;

    done |= got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (on_console && heard) {
        heard = link_receive(&console, queue_head(&raw), got, microseconds(), &in);
        raw.start = raw.end;
        done |= console.wanted_back;
    }
    obey_all(&in);
    return heard;
}

static void frame_output(void)
{
    Queue smaller = {0};
    size_t size = queue_size(&out), known = queue_size(&said);

    if (size && queue_size(&packed) < LINK_PAYLOAD) {
        queue_put(&said, queue_head(&out), size);
        if (size > 12 && size < MAX_MESSAGE)
            pack(queue_head(&said), known, known + size, &smaller);
        /* What is short is worth remembering, even if it has gained nothing this time. */
        if (smaller.data && (size < 128 || queue_size(&smaller) + 5 < size)) {
            put_message(&packed, PACKED, NULL, 0, queue_head(&smaller), queue_size(&smaller));
        } else {
            queue_put(&packed, queue_head(&out), size);
            said.end -= size;
        }
        forget_old(&said);
        out.start = out.end;
        free(smaller.data);
    }
    link_send(&console, &packed, microseconds(), &line);
}

static Queue *talk_to_host(void)
{
    Queue *bytes = on_console ? &line : &out;

    if (on_console)
        frame_output();
    if (queue_size(bytes) && queue_write(bytes, 1) < 0 && errno != EAGAIN && errno != EINTR)
        done = 1;
    return bytes;
}

static void serve(void)
{
    struct pollfd watched[3 + MAX_JOBS * JOB_STREAMS];
    /* On a slow line, a process with much to say must not keep the others waiting for long. */
    size_t chunk = on_console ? 8192 : 65536, backlog = on_console ? 1 : 4 * chunk;
    uint64_t last = microseconds(), last_tick = last, now;
    unsigned quiet_ticks = 0;
    char wake_ups[64];

    while (!done) {
        size_t unsent = queue_size(talk_to_host());
        int count = watch_jobs(watched + 3, queue_size(&out) < backlog);

        watched[0] = (struct pollfd){0, POLLIN, 0};
        watched[1] = (struct pollfd){unsent ? 1 : -1, POLLOUT, 0};
        watched[2] = (struct pollfd){wake_up[0], POLLIN, 0};
        if (poll(watched, 3 + count, on_console && link_busy(&console) ? 5 : TICK_MS) < 0)
            continue;
        now = microseconds();
        if (now - last > longest_stall)
            longest_stall = now - last;
        last = now;
        serve_jobs(watched + 3, count, chunk, &out);
        if (watched[0].revents && listen_to_host())
            quiet_ticks = 0;
        if (now - last_tick >= TICK_MS * 1000) {
            last_tick = now;
            reap_jobs(&out);
            if (queue_size(&out) < backlog)
                forward_kernel_log(200);
            if (on_console && ++quiet_ticks == IDLE_TICKS)
                put_message(&out, IDLE, NULL, 0, NULL, 0);
            done |= quiet_ticks >= ABANDONED_TICKS;
        } else if (watched[2].revents && read(wake_up[0], wake_ups, sizeof wake_ups) > 0) {
            reap_jobs(&out);
        }
    }
}

static void greet(void)
{
    char boot_id[36];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY);
    long size = read(fd, boot_id, sizeof boot_id);

    close(fd);
    if (!on_console) /* all that came before this is the login's chatter */
        queue_put(&out, tag, strlen(tag));
    put_message(&out, HELLO, NUMBERS(kernel_log >= 0, VERSION), boot_id, size > 0 ? size : 0);
}

int main(int argc, char **argv)
{
    static const int handled[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM};
    struct sigaction action;
    struct termios cooked, raw;
    int flags[2] = {fcntl(0, F_GETFL), fcntl(1, F_GETFL)}, i;

    on_console = argc == 4;
    if ((argc != 2 && !on_console) || pipe(wake_up) || (on_console && tcgetattr(0, &cooked))) {
        fputs("hub: only hil starts this program\n", stderr);
        return 2;
    }
    tag = argv[1];
    if (on_console) {
        link_start(&console, strtoul(argv[2], NULL, 10), strtoul(argv[3], NULL, 10));
        raw = cooked;
        cfmakeraw(&raw);
        tcsetattr(0, TCSANOW, &raw);
    }
    for (i = 0; i < 2; i++) {
        fcntl(i, F_SETFL, flags[i] | O_NONBLOCK);
        fcntl(wake_up[i], F_SETFL, O_NONBLOCK);
        fcntl(wake_up[i], F_SETFD, FD_CLOEXEC);
    }
    memset(&action, 0, sizeof action);
    action.sa_handler = on_signal;
    for (i = 0; i < 4; i++)
        sigaction(handled[i], &action, NULL);
    signal(SIGPIPE, SIG_IGN);

    open_kernel_log();
    greet();
    serve();
    end_jobs();
    put_message(&out, QUIT, NULL, 0, NULL, 0);
    talk_to_host();

    if (on_console) {
        tcflush(0, TCIFLUSH);
        tcsetattr(0, TCSANOW, &cooked);
    }
    for (i = 0; i < 2; i++)
        fcntl(i, F_SETFL, flags[i]);
    return 0;
}
