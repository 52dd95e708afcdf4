/* The work on memory that a single request and a loop have in common. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "agent_parts.h"
#include "digest.h"

#define SMALLEST_PAGE 4096

/* Writes the XOR of several repeating patterns. */
void hil_fill(const Message *request)
{
    uint8_t *to = POINTER(request->number[0]);
    const uint8_t *pattern = request->blob;
    size_t size = request->number[1], period, start, at;
    unsigned i;

    if (request->size == 1) {
        memset(to, pattern[0], size);
        return;
    }
    memset(to, 0, size);
    for (i = 2; i < request->count; pattern += period) {
        period = request->number[i++];
        for (start = 0; start < size; start += period)
            for (at = 0; at < period && start + at < size; at++)
                to[start + at] ^= pattern[at];
    }
}

/* Copies through a buffer, because read() refuses some mappings of device memory. */
uint64_t hil_load(const Message *request, int *error)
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
    *error = got < 0 ? errno : 0;
    close(fd);
    free(path);
    return copied;
}

uint64_t hil_sum(const Message *request)
{
    Digest digest;

    digest_start(&digest);
    digest_add(&digest, POINTER(request->number[0]), request->number[1]);
    return digest_value(&digest);
}

static int is_readable(const void *address)
{
    int ends[2], is_so;

    if (pipe(ends))
        return 1;
    is_so = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return is_so;
}

/* A char * need not end with a zero, so the text also ends where its memory does. */
size_t hil_text_length(const Message *request)
{
    const char *text = (const char *)POINTER(request->number[0]);
    size_t length = 0, most = request->number[1], piece, found;

    do {
        if ((length || request->number[2]) && !is_readable(text + length))
            break;
        piece = SMALLEST_PAGE - (uintptr_t)(text + length) % SMALLEST_PAGE;
        piece = piece < most - length ? piece : most - length;
        length += found = strnlen(text + length, piece);
    } while (found == piece && length < most);
    return length;
}
