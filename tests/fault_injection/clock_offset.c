/* A preloaded library that adds an offset to the wall clock of the processes that load it.
 *
 * The offset is an int64 of seconds in the file named by CLOCK_OFFSET_FILE. The file is mapped, so
 * every process sees a change at the same instant. libfaketime 0.9.10 cannot be used: it makes
 * Python's time.sleep fail with EINVAL, and recurses in Redis's allocator.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int (*libc_clock_gettime)(clockid_t, struct timespec *);
static volatile int64_t *offset_seconds;

__attribute__((constructor)) static void map_offset(void) {
    int descriptor = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
    offset_seconds = mmap(NULL, sizeof *offset_seconds, PROT_READ, MAP_SHARED, descriptor, 0);
    if (offset_seconds == MAP_FAILED) abort();
    close(descriptor);
    libc_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock_id, struct timespec *result) {
    /* An allocator may read the clock before the constructor has run. */
    if (!libc_clock_gettime) return syscall(SYS_clock_gettime, clock_id, result);
    int status = libc_clock_gettime(clock_id, result);
    if (!status && (clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE))
        result->tv_sec += *offset_seconds;
    return status;
}

int gettimeofday(struct timeval *result, void *time_zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(result, &now);
    return 0;
}

time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}
