#define _POSIX_C_SOURCE 200809L
#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_to_read(const char *path) {
    /* Without O_NONBLOCK, a named pipe among the images would hang the loader. It does nothing to a regular file. */
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static void close_keeping_errno(int file) {
    int error = errno;
    close(file);
    errno = error;
}

static ssize_t read_at(int file, int64_t offset, uint8_t *data, size_t wanted) {
    size_t size = 0;
    while (size < wanted) {
        ssize_t count = pread(file, data + size, wanted - size, (off_t)((uint64_t)offset + size));
        if (count == 0) break;
        if (count > 0) size += (size_t)count;
        else if (errno != EINTR) return -1;
    }
    return (ssize_t)size;
}

static span read_all(int file) {
    struct stat status;
    if (fstat(file, &status)) return (span){NULL, 0};
    if (status.st_size > MAX_FILE_BYTES) {
        errno = EFBIG;
        return (span){NULL, 0};
    }
    uint8_t *data = malloc((size_t)status.st_size + 1);
    ssize_t size = data ? read_at(file, 0, data, (size_t)status.st_size) : -1;
    if (size >= 0) return (span){data, (size_t)size};
    free(data);
    return (span){NULL, 0};
}

span read_file(const char *path) {
    int file = open_to_read(path);
    if (file < 0) return (span){NULL, 0};
    span content = read_all(file);
    close_keeping_errno(file);
    return content;
}

ssize_t read_range(const char *path, int64_t offset, uint8_t *data, size_t size) {
    int file = open_to_read(path);
    if (file < 0) return -1;
    ssize_t count = read_at(file, offset, data, size);
    close_keeping_errno(file);
    return count;
}
