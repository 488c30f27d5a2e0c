/* What the backend and the load generator share: time, randomness, arguments and an event loop.
 * Times are seconds on the monotonic clock. Anything that fails here ends the program. */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <netinet/in.h>
#include <stdint.h>

_Noreturn void die(const char *what);
_Noreturn void refuse(const char *text, const char *wanted);
void *zeroed(size_t count, size_t size);

double now(void);

/* Draw number `index` of one of a seed's independent streams. Since a draw depends on nothing
 * else, a request is the same whichever product carries it and whenever it arrives. */
typedef enum { STREAM_GAP, STREAM_DEAR, STREAM_SERVICE, STREAM_STALL } stream_t;
double uniform(uint64_t seed, stream_t stream, uint64_t index);
double exponential(uint64_t seed, stream_t stream, uint64_t index);

double number(const char *text, double least, double most);

/* Refuses an address outside 127.0.0.0/8. */
struct sockaddr_in loopback(const char *address, const char *port);

void loop_open(void);
void loop_watch(int fd, uint32_t events);

/* Sleeps until something is ready, at most until `deadline`, and calls `ready` for each. */
void loop_turn(double deadline, void (*ready)(int fd));

#endif
