/* Preloaded into slurmd, so that it finds TESTBED_MEMORY_MIB of memory. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

long sysconf(int name) {
    long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
    const char *mib = getenv("TESTBED_MEMORY_MIB");
    if (name == _SC_PHYS_PAGES && mib)
        return atol(mib) * (1024 * 1024 / real(_SC_PAGESIZE));
    return real(name);
}
