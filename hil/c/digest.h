/* XXH64 with seed 0. Not a CRC: all files that end in their own CRC share one. */
#ifndef HIL_DIGEST_H
#define HIL_DIGEST_H

#include <stddef.h>
#include <stdint.h>

#define digest_start hil_digest_start
#define digest_add hil_digest_add
#define digest_value hil_digest_value

typedef struct {
    uint64_t lane[4], total;
    uint8_t tail[32];
} Digest;

void digest_start(Digest *digest);
void digest_add(Digest *digest, const uint8_t *data, size_t size);
uint64_t digest_value(const Digest *digest);

#endif
