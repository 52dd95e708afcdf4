/* An ordered byte stream over a console that loses and damages bytes.
 * hil/transport/link.py is the other end, and describes the format. */
#ifndef HIL_LINK_H
#define HIL_LINK_H

#include "wire.h"

#define LINK_PAYLOAD 256
#define LINK_WINDOW 16

typedef struct {
    uint8_t data[LINK_PAYLOAD];
    size_t size; /* 0 for an empty slot */
    uint64_t order;
    int lost;
} Slot;

typedef struct {
    uint32_t key;
    uint64_t byte_time, order, retry_at, acknowledge_at;
    unsigned retries, keys_pressed;
    int wanted_back; /* someone at the console is pressing Enter or Ctrl-C */
    uint8_t oldest, next, expected;
    Slot sent[LINK_WINDOW], received[LINK_WINDOW];
    uint8_t frame[LINK_PAYLOAD + 8];
    size_t frame_size;
    int escaped;
} Link;

void link_start(Link *link, uint32_t key, unsigned long baud);
/* Appends what these bytes complete to `stream`. Returns whether they held an intact frame. */
int link_receive(Link *link, const uint8_t *data, size_t size, uint64_t now, Queue *stream);
/* Takes from `stream` what the window allows, and appends the frames that are due to `line`. */
void link_send(Link *link, Queue *stream, uint64_t now, Queue *line);
/* Whether link_send() has a timer running. */
int link_busy(const Link *link);

#endif
