#define _POSIX_C_SOURCE 200809L
#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static span read_all(int file) {
    struct stat status;
    if (fstat(file, &status)) return (span){NULL, 0};
    size_t size = 0, stated = (size_t)status.st_size;
    uint8_t *data = malloc(stated + 1);
    while (data && size < stated) {
        ssize_t count = read(file, data + size, stated - size);
        if (count == 0) break;
        if (count > 0) size += (size_t)count;
        else if (errno != EINTR) {
            free(data);
            data = NULL;
        }
    }
    return (span){data, size};
}

span read_file(const char *path) {
    /* Without O_NONBLOCK, a named pipe among the images would hang the loader. It does nothing to a regular file. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return (span){NULL, 0};
    span content = read_all(file);
    int error = errno;
    close(file);
    errno = error;
    return content;
}
