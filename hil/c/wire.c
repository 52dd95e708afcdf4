#include "wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

uint8_t *queue_room(Queue *queue, size_t size)
{
    size_t used = queue_size(queue);

    if (queue->start && (!used || queue->end + size > queue->capacity)) {
        memmove(queue->data, queue_head(queue), used);
        queue->start = 0;
        queue->end = used;
    }
    if (!queue->data || queue->end + size > queue->capacity) {
        queue->capacity = (used + size) * 3 / 2 + 64;
        queue->data = realloc(queue->data, queue->capacity);
        if (!queue->data)
            abort();
    }
    return queue->data + queue->end;
}

void queue_put(Queue *queue, const void *data, size_t size)
{
    if (size) {
        memcpy(queue_room(queue, size), data, size);
        queue->end += size;
    }
}

long queue_read(Queue *queue, int fd, size_t most)
{
    long got = read(fd, queue_room(queue, most), most);

    if (got > 0)
        queue->end += got;
    return got;
}

long queue_write(Queue *queue, int fd)
{
    long sent = write(fd, queue_head(queue), queue_size(queue));

    if (sent > 0)
        queue->start += sent;
    return sent;
}

static size_t put_number(uint8_t *to, uint64_t number)
{
    size_t used = 0;

    for (; number > 127; number >>= 7)
        to[used++] = (uint8_t)(number | 128);
    to[used++] = (uint8_t)number;
    return used;
}

static int take_number(const uint8_t **from, const uint8_t *end, uint64_t *number)
{
    unsigned shift;

    *number = 0;
    for (shift = 0; *from < end && shift < 64; shift += 7) {
        uint8_t byte = *(*from)++;
        *number |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return 1;
    }
    return 0;
}

void put_message(Queue *queue, unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size)
{
    uint8_t head[2 + MAX_NUMBERS * 10], length[10];
    size_t used = 2, i;

    head[0] = (uint8_t)op;
    head[1] = (uint8_t)count;
    for (i = 0; i < count; i++)
        used += put_number(head + used, numbers[i]);
    queue_put(queue, length, put_number(length, used + size));
    queue_put(queue, head, used);
    queue_put(queue, blob, size);
}

int take_message(Queue *queue, Message *message)
{
    const uint8_t *at, *end;
    uint64_t length;
    unsigned i;

    if (!queue_size(queue))
        return 0;
    at = queue_head(queue);
    end = at + queue_size(queue);
    if (!take_number(&at, end, &length))
        return queue_size(queue) < 10 ? 0 : -1;
    if (length < 2 || length > MAX_MESSAGE)
        return -1;
    if (length > (size_t)(end - at))
        return 0;
    end = at + length;
    memset(message, 0, sizeof *message);
    message->op = *at++;
    message->count = *at++;
    for (i = 0; i < message->count; i++)
        if (i == MAX_NUMBERS || !take_number(&at, end, &message->number[i]))
            return -1;
    message->blob = at;
    message->size = end - at;
    queue->start = end - queue->data;
    return 1;
}

char *blob_text(const Message *message)
{
    char *text = calloc(1, message->size + 1);

    if (!text)
        abort();
    return memcpy(text, message->blob, message->size);
}

int await_message(Queue *queue, int fd, Message *message)
{
    int taken;

    while (!(taken = take_message(queue, message))) {
        long got = queue_read(queue, fd, 65536);
        if (got == 0 || (got < 0 && errno != EINTR))
            return 0;
    }
    return taken > 0;
}

int flush_queue(Queue *queue, int fd)
{
    while (queue_size(queue))
        if (queue_write(queue, fd) < 0 && errno != EINTR)
            return 0;
    return 1;
}

uint64_t microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
