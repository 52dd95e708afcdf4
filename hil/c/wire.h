/* Messages between the host and the programs on a board. hil/transport/wire.py is the other end.
 *
 * A message is: its length, an operation byte, a count byte, that many numbers, then a blob.
 * The length and the numbers are LEB128. */
#ifndef HIL_WIRE_H
#define HIL_WIRE_H

#include <stddef.h>
#include <stdint.h>

/* The agent is linked with the user's libraries, which may have functions of the same names. */
#define queue_room hil_queue_room
#define queue_put hil_queue_put
#define queue_read hil_queue_read
#define queue_write hil_queue_write
#define put_message hil_put_message
#define take_message hil_take_message
#define blob_text hil_blob_text
#define await_message hil_await_message
#define flush_queue hil_flush_queue
#define microseconds hil_microseconds

#define MAX_NUMBERS 40
#define MAX_MESSAGE (1u << 20)

typedef struct {
    uint8_t *data;
    size_t start, end, capacity;
} Queue;

typedef struct {
    unsigned op, count;
    uint64_t number[MAX_NUMBERS];
    const uint8_t *blob; /* valid until its queue next grows */
    size_t size;
} Message;

#define queue_size(queue) ((queue)->end - (queue)->start)
#define queue_head(queue) ((queue)->data + (queue)->start)
/* Expands to the `numbers, count` arguments of put_message. */
#define NUMBERS(...) (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)

/* Returns room for `size` more bytes; the caller adds what it used to queue->end. */
uint8_t *queue_room(Queue *queue, size_t size);
void queue_put(Queue *queue, const void *data, size_t size);
/* One read() into the queue, or one write() from it. Both return what that call did. */
long queue_read(Queue *queue, int fd, size_t most);
long queue_write(Queue *queue, int fd);

void put_message(Queue *queue, unsigned op, const uint64_t *numbers, size_t count, const void *blob, size_t size);
/* Returns 1 for a message, 0 if more bytes are needed, and -1 for nonsense. */
int take_message(Queue *queue, Message *message);
/* The blob as a string, which the caller frees. */
char *blob_text(const Message *message);

/* For programs with one peer on a blocking descriptor. Both return 0 once the peer is gone. */
int await_message(Queue *queue, int fd, Message *message);
int flush_queue(Queue *queue, int fd);

uint64_t microseconds(void);

#endif
