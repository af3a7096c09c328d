/* Queries of several batch items, packed end to end. */
#pragma once

#include <dynattn/dynattn.h>

/* Gives q, and k and v if they are packed too, a batch of packed_items that all view the same
 * memory. The extents then find each item's rows, as they do in a padded batch. Does nothing to a
 * problem that is not packed. */
dynattn_status dyn_unpack_queries(dynattn_problem *problem);
