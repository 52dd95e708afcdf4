/* The processes that a hub runs. Each has a process group of its own. */
#ifndef HIL_JOBS_H
#define HIL_JOBS_H

#include <poll.h>
#include <sys/types.h>

#include "wire.h"

enum { START, INPUT, SIGNAL, PING, QUIT, HELLO, STARTED, OUTPUT, EXITED, PONG, IDLE, PACKED, KERNEL };
enum { COMMAND, LASTING_COMMAND, BACKGROUND, WITH_CHANNEL, HELPER };

#define MAX_JOBS 128
#define JOB_STREAMS 3 /* stdout, stderr, and the channel, which the job has as descriptor 3 */

void start_job(uint64_t id, unsigned kind, const char *command, const char *tag, Queue *out);
void feed_job(uint64_t id, const uint8_t *data, size_t size);
void signal_job(uint64_t id, uint64_t which);
/* Fills `watched` for poll(), and returns how many entries that took. */
int watch_jobs(struct pollfd *watched, int may_read);
/* Moves at most `chunk` bytes of each ready stream to `out`. */
void serve_jobs(const struct pollfd *watched, int count, size_t chunk, Queue *out);
void reap_jobs(Queue *out);
void end_jobs(void);

#endif
