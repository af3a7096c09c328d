#include <stdarg.h>
#include <stdio.h>

#include "design.h"

static _Thread_local char message[256];

void sim_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

const char *dynattn_sim_last_error(void) {
    return message;
}
