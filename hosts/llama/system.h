/* What differs between operating systems. Above all, it finds a host's functions at run time, so
 * that one binary links to no particular ggml. */
#pragma once

typedef void (*function)(void);

/* The function of this name in the library that holds `address`, or in a library that it depends
 * on. Never one of this library's own. NULL if there is none. */
function find_function(const void *address, const char *name);

/* The same in any library that is loaded, even privately. Only Linux has it. */
function find_anywhere(const char *name);

/* For a library that is known by one of its functions. */
const void *address_of(function known);

/* Keeps this library in memory even if the host unloads it: the host's tables now point into it. */
void stay_loaded(void);

/* On a monotonic clock. */
double seconds_now(void);

/* An environment variable, or NULL. The text lasts until the next call. */
const char *read_variable(const char *name);
