/* Raw DEFLATE (RFC 1951) for boards that have no zlib. */
#ifndef HIL_PACK_H
#define HIL_PACK_H

#include "wire.h"

/* Appends one block in the fixed code. The first `known` of the bytes are only referred to: the reader has them. */
void pack(const uint8_t *data, size_t known, size_t size, Queue *to);
/* Appends to `to`, and may refer to what that holds. Returns 0 for a damaged stream, or one that outgrows a message. */
int unpack(const uint8_t *data, size_t size, Queue *to);

#endif
