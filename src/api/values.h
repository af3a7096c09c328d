/* The values that dynattn_select() weighs keys by when its caller gives none. */
#pragma once

#include "head/head.h"

/* Gives the job values that are unrelated to each other and of one length. `memory` is for
 * dyn_free(). */
dynattn_status dyn_assume_values(dyn_job *job, void **memory);
