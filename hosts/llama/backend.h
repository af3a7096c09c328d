/* Takes the attention out of the graphs that the host's CPU back end computes. */
#pragma once

#include "host.h"

/* Reads the settings and examines the ggml that the code at `address` uses. Returns false if the
 * host must run without us, having said why the first time. */
bool start_serving(const void *address);

/* From now until the host frees this CPU back end, its attention is ours. Returns the back end,
 * which may be NULL or already ours. */
ggml_table take_over(ggml_table backend);
