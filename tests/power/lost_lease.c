/* What NFS does once a lease has ended: the locked file keeps its links and takes writes, and only the
 * fsync of such a write fails. A test ends the lease by giving the file a name that ends in ".expired". */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
    static off_t stored;
    char link[64], path[4096] = "";
    struct stat file;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "reconciler.lock") && !fstat(descriptor, &file)) {
        if (strstr(path, ".expired") && file.st_size != stored) {
            errno = EIO;
            return -1;
        }
        stored = file.st_size;
    }
    return syscall(SYS_fsync, descriptor);
}
