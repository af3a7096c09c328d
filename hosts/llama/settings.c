#include "settings.h"

#include "system.h"

#include <dynattn/dynattn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void say(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): wrong when it reads several files */
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "dynattn: %s\n", line);
}

/* Leaves `value` alone if the variable is unset or empty. */
static bool read_number(const char *name, bool whole, double most, double *value) {
    const char *text = read_variable(name);
    if (!text || !*text)
        return true;
    char *end;
    *value = strtod(text, &end);
    if (!*end && *value >= 0 && *value <= most && (!whole || *value == floor(*value)))
        return true;
    say("not loaded: %s is \"%.40s\", but must be a %snumber from 0 to %.0f", name, text,
        whole ? "whole " : "", most);
    return false;
}

bool read_settings(settings *out) {
    double tolerance = NAN;
    double min_keys = -1;
    double logs = 0;
    if (!read_number("DYNATTN_TOLERANCE", false, 1, &tolerance) ||
        !read_number("DYNATTN_MIN_KEYS", true, DYNATTN_MAX_LENGTH, &min_keys) ||
        !read_number("DYNATTN_LOG", true, 1, &logs))
        return false;
    *out = (settings){tolerance, (int64_t)min_keys, logs != 0};
    return true;
}
