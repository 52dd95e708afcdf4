/* Drives the board's side of the protocol from stdin, for a build with sanitizers. See tests/test_link.py. */
#include <stdlib.h>

#include "digest.h"
#include "link.h"
#include "pack.h"

enum { RESTART, ECHO, PACK, UNPACK, DIGEST, PARSE };

int main(void)
{
    static Link link;
    Queue in = {0}, out = {0}, stream = {0};
    Message request, parsed;

    while (await_message(&in, 0, &request)) {
        Queue result = {0};
        uint64_t number = request.number[0], answer = 0;
        Digest digest;
        size_t at;

        if (request.op == RESTART) {
            link_start(&link, (uint32_t)number, 115200);
            stream.start = stream.end;
        } else if (request.op == ECHO) {
            link_receive(&link, request.blob, request.size, number, &stream);
            link_send(&link, &stream, number, &result);
        } else if (request.op == PACK) {
            pack(request.blob, number, request.size, &result);
        } else if (request.op == UNPACK) {
            answer = unpack(request.blob, request.size, &result);
            result.end *= answer;
        } else if (request.op == DIGEST) {
            digest_start(&digest);
            for (at = 0; at < request.size; at += number)
                digest_add(&digest, request.blob + at, request.size - at < number ? request.size - at : number);
            answer = digest_value(&digest);
        } else {
            queue_put(&result, request.blob, request.size);
            while (take_message(&result, &parsed) > 0)
                answer++;
        }
        put_message(&out, 0, NUMBERS(answer), result.data, result.end);
        free(result.data);
        flush_queue(&out, 1);
    }
    return 0;
}
