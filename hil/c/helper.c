/* hil/board/hub_files.py is the other end. Every reply starts with 0 or an errno, whose text is its blob. */
#include "helper.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "digest.h"
#include "wire.h"

enum { REPLY, STAT, SUM, CREATE, DATA, COMMIT, FETCH, PAUSE };

static Queue out;
static int channel;
static char partial[4200];
static struct {
    int fd, error;
    char *path;
    uint64_t free_bytes;
    Digest digest;
} upload;

static void reply(int error, uint64_t first, uint64_t second)
{
    const char *text = error ? strerror(error) : "";

    put_message(&out, REPLY, NUMBERS(error, first, second), text, strlen(text));
}

static void leave(int signal_number)
{
    (void)signal_number;
    if (*partial)
        unlink(partial);
    _exit(0);
}

static int stat_file(const char *path, struct stat *file)
{
    memset(file, 0, sizeof *file);
    return stat(path, file) ? errno : S_ISDIR(file->st_mode) ? EISDIR : S_ISREG(file->st_mode) ? 0 : EINVAL;
}

/* Replies with the file's digest, after sending its content if `chunk` is not 0. */
static void scan(const char *path, size_t chunk)
{
    static uint8_t data[65536];
    struct stat file;
    Digest digest;
    long got = 0;
    int error = stat_file(path, &file), fd = error ? -1 : open(path, O_RDONLY);

    digest_start(&digest);
    while (fd >= 0 && (got = read(fd, data, chunk && chunk < sizeof data ? chunk : sizeof data)) > 0) {
        digest_add(&digest, data, got);
        if (chunk)
            put_message(&out, DATA, NULL, 0, data, got);
        if (!flush_queue(&out, channel))
            leave(0);
    }
    reply(error ? error : fd < 0 || got < 0 ? errno : 0, digest_value(&digest), file.st_mode & 0777);
    close(fd);
}

static void create(char *path, uint64_t size)
{
    struct statvfs disk;
    struct stat old;
    char *slash;
    int folder = 0, kind = stat_file(path, &old);

    free(upload.path);
    upload.path = path;
    upload.error = kind == EISDIR || kind == EINVAL ? kind : 0; /* never replace a folder or a device */
    upload.free_bytes = 0;
    digest_start(&upload.digest);
    for (slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (slash != path && mkdir(path, 0755) && errno != EEXIST && access(path, F_OK) && !upload.error)
            upload.error = errno;
        *slash = '/';
        folder = (int)(slash - path) + 1;
    }
    snprintf(partial, sizeof partial, "%.*s.hil-part-%ld-%lx", folder, path, (long)getpid(),
             (unsigned long)microseconds());
    upload.fd = upload.error ? -1 : open(partial, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (upload.fd < 0 && !upload.error)
        upload.error = errno;
    if (upload.fd >= 0 && !fstatvfs(upload.fd, &disk) && disk.f_blocks) {
        upload.free_bytes = (uint64_t)disk.f_bfree * disk.f_frsize;
        if (upload.free_bytes < size)
            upload.error = ENOSPC;
    }
}

static void append(const uint8_t *data, size_t size)
{
    digest_add(&upload.digest, data, size);
    while (size && !upload.error) {
        long written = write(upload.fd, data, size);
        if (written < 0) {
            upload.error = errno;
        } else {
            data += written;
            size -= written;
        }
    }
}

static void commit(uint64_t expected, mode_t mode)
{
    if (upload.fd >= 0 && close(upload.fd) && !upload.error)
        upload.error = errno;
    if (!upload.error && digest_value(&upload.digest) != expected)
        upload.error = EILSEQ;
    chmod(partial, mode); /* FAT has no modes, and takes files all the same */
    if (!upload.error && rename(partial, upload.path))
        upload.error = errno;
    unlink(partial);
    *partial = 0;
}

/* Stops a process group for a time measured here, where no link delays it. */
static void pause_group(pid_t group, uint64_t wanted)
{
    struct timespec left = {wanted / 1000000, wanted % 1000000 * 1000};
    uint64_t begun = microseconds();
    int error = group <= 1 ? ESRCH : kill(-group, SIGSTOP) ? errno : 0;

    if (!error) {
        while (nanosleep(&left, &left) && errno == EINTR)
            continue;
        kill(-group, SIGCONT);
    }
    reply(error, microseconds() - begun, 0);
}

static void serve(const Message *request)
{
    const uint64_t *number = request->number;
    char *path = request->op == DATA ? NULL : blob_text(request);
    struct stat file;
    int error;

    switch (request->op) {
    case STAT:
        error = stat_file(path, &file);
        reply(error, file.st_size, file.st_mode & 0777);
        break;
    case SUM: /* only worth the time if the size is the expected one */
        if (!stat_file(path, &file) && (uint64_t)file.st_size == number[0])
            scan(path, 0);
        else
            reply(ENOENT, 0, 0);
        break;
    case FETCH:
        scan(path, number[0]);
        break;
    case CREATE:
        create(path, number[0]);
        return;
    case DATA:
        append(request->blob, request->size);
        reply(upload.error, upload.free_bytes, 0);
        break;
    case COMMIT:
        commit(number[0], (mode_t)number[1]);
        reply(upload.error, upload.free_bytes, 0);
        break;
    case PAUSE:
        pause_group((pid_t)number[0], number[1]);
        break;
    }
    free(path);
}

void run_helper(int fd)
{
    Queue in = {0};
    Message request;

    channel = fd;
    signal(SIGTERM, leave);
    signal(SIGPIPE, leave);
    signal(SIGXFSZ, SIG_IGN);
    while (await_message(&in, fd, &request)) {
        serve(&request);
        if (!flush_queue(&out, fd))
            break;
    }
    leave(0);
}
