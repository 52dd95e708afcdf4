#include "link.h"

#include <string.h>

#define FLAG 0x1E
#define ESCAPE 0x1F
#define HEAD 4
#define ACKNOWLEDGE_DELAY 10000
#define ROUND_TRIP 50000

static uint32_t crc32(uint32_t crc, const uint8_t *data, size_t size)
{
    int bit;

    for (crc = ~crc; size--;)
        for (crc ^= *data++, bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    return ~crc;
}

void link_start(Link *link, uint32_t key, unsigned long baud)
{
    memset(link, 0, sizeof *link);
    link->key = key;
    link->byte_time = 10000000 / (baud ? baud : 1);
}

int link_busy(const Link *link)
{
    return link->oldest != link->next || link->acknowledge_at;
}

static void restart_timer(Link *link, uint64_t now)
{
    uint64_t wait = ROUND_TRIP + 2 * link->sent[link->oldest % LINK_WINDOW].size * link->byte_time;

    link->retry_at = now + (wait << (link->retries < 3 ? link->retries : 3));
}

static void note_arrivals(Link *link, uint8_t expected, unsigned later, uint64_t now)
{
    uint8_t in_flight = link->next - link->oldest, whole = expected - link->oldest, i;
    uint64_t latest = 0;

    if (whole > in_flight)
        return;
    for (i = 0; i < in_flight; i++) {
        Slot *slot = &link->sent[(uint8_t)(link->oldest + i) % LINK_WINDOW];
        if (slot->size && (i < whole || later >> (i - whole) & 1)) {
            latest = slot->order > latest ? slot->order : latest;
            slot->size = 0;
        }
    }
    link->oldest = expected;
    for (i = 0; i < LINK_WINDOW; i++)
        link->sent[i].lost |= link->sent[i].order < latest;
    if (latest) {
        link->retries = 0;
        restart_timer(link, now);
    }
}

static int accept_frame(Link *link, uint64_t now, Queue *stream)
{
    const uint8_t *frame = link->frame, *crc;
    size_t size;
    Slot *slot;

    if (link->frame_size < HEAD + 4 || link->frame_size > sizeof link->frame)
        return 0;
    size = link->frame_size - HEAD - 4;
    crc = frame + HEAD + size;
    if (crc32(link->key, frame, HEAD + size) != (crc[0] | crc[1] << 8 | crc[2] << 16 | (uint32_t)crc[3] << 24))
        return 0;
    note_arrivals(link, frame[1], frame[2] | frame[3] << 8, now);
    if (size && !link->acknowledge_at)
        link->acknowledge_at = now + ACKNOWLEDGE_DELAY;
    if (size && (uint8_t)(frame[0] - link->expected) < LINK_WINDOW) {
        slot = &link->received[frame[0] % LINK_WINDOW];
        memcpy(slot->data, frame + HEAD, slot->size = size);
    }
    for (; (slot = &link->received[link->expected % LINK_WINDOW])->size; link->expected++) {
        queue_put(stream, slot->data, slot->size);
        slot->size = 0;
    }
    return 1;
}

int link_receive(Link *link, const uint8_t *data, size_t size, uint64_t now, Queue *stream)
{
    int heard = 0;

    for (; size--; data++) {
        link->keys_pressed = *data == '\r' || *data == '\n' || *data == 3 ? link->keys_pressed + 1 : 0;
        link->wanted_back |= link->keys_pressed >= 3;
        if (*data == FLAG) {
            heard |= accept_frame(link, now, stream);
            link->frame_size = 0;
        } else if (*data != ESCAPE && link->frame_size++ < sizeof link->frame) {
            link->frame[link->frame_size - 1] = *data ^ (link->escaped ? 0xC0 : 0x80);
        }
        link->escaped = *data == ESCAPE;
    }
    return heard;
}

static void send_frame(Link *link, uint8_t number, const uint8_t *payload, size_t size, Queue *line)
{
    static const uint8_t reserved[] = {FLAG, ESCAPE, '\r', '\n', 0x03, 0x11, 0x13};
    uint8_t frame[sizeof link->frame], *start = queue_room(line, 2 * sizeof frame + 2), *at = start;
    unsigned later = 0, i;
    uint32_t crc;

    for (i = 0; i < LINK_WINDOW; i++)
        later |= (unsigned)(link->received[(link->expected + i) % LINK_WINDOW].size != 0) << i;
    frame[0] = number;
    frame[1] = link->expected;
    frame[2] = (uint8_t)later;
    frame[3] = (uint8_t)(later >> 8);
    memcpy(frame + HEAD, payload, size);
    crc = crc32(~link->key, frame, HEAD + size);
    for (i = 0; i < 4; i++)
        frame[HEAD + size + i] = (uint8_t)(crc >> 8 * i);
    *at++ = FLAG;
    for (i = 0; i < HEAD + size + 4; i++) {
        uint8_t byte = frame[i] ^ 0x80;
        if (memchr(reserved, byte, sizeof reserved)) {
            *at++ = ESCAPE;
            byte ^= 0x40;
        }
        *at++ = byte;
    }
    *at++ = FLAG;
    line->end += at - start;
    link->acknowledge_at = 0;
}

void link_send(Link *link, Queue *stream, uint64_t now, Queue *line)
{
    int overdue = link->oldest != link->next && now >= link->retry_at;
    uint8_t number;

    for (number = link->oldest; number != link->next; number++) {
        Slot *slot = &link->sent[number % LINK_WINDOW];
        if (slot->size && (slot->lost || (overdue && number == link->oldest)))
            send_frame(link, number, slot->data, slot->size, line);
        if (slot->lost)
            slot->order = ++link->order;
        slot->lost = 0;
    }
    if (overdue) {
        link->retries++;
        restart_timer(link, now);
    }
    while (queue_size(stream) && (uint8_t)(link->next - link->oldest) < LINK_WINDOW) {
        Slot *slot = &link->sent[link->next % LINK_WINDOW];
        slot->size = queue_size(stream) < LINK_PAYLOAD ? queue_size(stream) : LINK_PAYLOAD;
        slot->order = ++link->order;
        slot->lost = 0;
        memcpy(slot->data, queue_head(stream), slot->size);
        stream->start += slot->size;
        if (link->next == link->oldest)
            restart_timer(link, now);
        send_frame(link, link->next++, slot->data, slot->size, line);
    }
    if (link->acknowledge_at && now >= link->acknowledge_at)
        send_frame(link, 0, link->frame, 0, line);
}
