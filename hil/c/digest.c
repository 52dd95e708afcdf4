#include "digest.h"

#include <string.h>

#define P1 0x9E3779B185EBCA87ULL
#define P2 0xC2B2AE3D27D4EB4FULL
#define P3 0x165667B19E3779F9ULL
#define P4 0x85EBCA77C2B2AE63ULL
#define P5 0x27D4EB2F165667C5ULL
#define ROTATE(value, bits) ((value) << (bits) | (value) >> (64 - (bits)))
#define WORD(at) ((uint64_t)(at)[0] | (uint64_t)(at)[1] << 8 | (uint64_t)(at)[2] << 16 | (uint64_t)(at)[3] << 24)
#define DOUBLE_WORD(at) (WORD(at) | (uint64_t)(at)[4] << 32 | (uint64_t)(at)[5] << 40 | \
                         (uint64_t)(at)[6] << 48 | (uint64_t)(at)[7] << 56)

static uint64_t mix(uint64_t lane, uint64_t input)
{
    lane += input * P2;
    return ROTATE(lane, 31) * P1;
}

static void add_stripe(Digest *digest, const uint8_t *stripe)
{
    int i;

    for (i = 0; i < 4; i++, stripe += 8)
        digest->lane[i] = mix(digest->lane[i], DOUBLE_WORD(stripe));
}

void digest_start(Digest *digest)
{
    *digest = (Digest){{P1 + P2, P2, 0, 0 - P1}, 0, {0}};
}

void digest_add(Digest *digest, const uint8_t *data, size_t size)
{
    while (size) {
        size_t held = digest->total % 32, step = 32 - held < size ? 32 - held : size;

        if (step == 32) {
            add_stripe(digest, data);
        } else {
            memcpy(digest->tail + held, data, step);
            if (held + step == 32)
                add_stripe(digest, digest->tail);
        }
        digest->total += step;
        data += step;
        size -= step;
    }
}

uint64_t digest_value(const Digest *digest)
{
    const uint64_t *lane = digest->lane;
    const uint8_t *at = digest->tail, *end = at + digest->total % 32;
    uint64_t value = P5;
    int i;

    if (digest->total >= 32) {
        value = ROTATE(lane[0], 1) + ROTATE(lane[1], 7) + ROTATE(lane[2], 12) + ROTATE(lane[3], 18);
        for (i = 0; i < 4; i++)
            value = (value ^ mix(0, lane[i])) * P1 + P4;
    }
    value += digest->total;
    for (; end - at >= 8; at += 8) {
        value ^= mix(0, DOUBLE_WORD(at));
        value = ROTATE(value, 27) * P1 + P4;
    }
    if (end - at >= 4) {
        value ^= WORD(at) * P1;
        value = ROTATE(value, 23) * P2 + P3;
        at += 4;
    }
    for (; at < end; at++) {
        value ^= *at * P5;
        value = ROTATE(value, 11) * P1;
    }
    value = (value ^ value >> 33) * P2;
    value = (value ^ value >> 29) * P3;
    return value ^ value >> 32;
}
