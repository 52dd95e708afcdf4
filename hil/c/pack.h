/* Raw DEFLATE (RFC 1951) for boards that have no zlib. */
#ifndef HIL_PACK_H
#define HIL_PACK_H

#include "wire.h"

/* Appends one block in the fixed code. */
void pack(const uint8_t *data, size_t size, Queue *to);
/* `to` must be empty. Returns 0 for a damaged stream, or one that grows past MAX_MESSAGE. */
int unpack(const uint8_t *data, size_t size, Queue *to);

#endif
