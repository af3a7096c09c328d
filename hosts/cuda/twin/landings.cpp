// Lets a test of the library see how many groups of copies its kernels keep in flight.
#include "async.h"

#include <dynattn/dynattn.h>

// twin::landings() of the calling thread, which the test may clear.
extern "C" DYNATTN_API int64_t *twin_landings() {
    return dynattn::twin::landings().data();
}
