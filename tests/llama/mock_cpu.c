/* A CPU back end that is a library of its own, as in llama.cpp's official builds. Its back end is
 * the number VARIANT. With REGISTERED, it also plays the registry that has chosen it. */
#include <stdint.h>

void *ggml_backend_cpu_init(void);
void *open_device(void);

void *ggml_backend_cpu_init(void) {
    static int32_t backend = VARIANT;
    return &backend;
}

/* Once optimised, this jumps, so the callee cannot tell which library called it. */
void *open_device(void) {
    return ggml_backend_cpu_init();
}

#ifdef REGISTERED
void *ggml_backend_dev_by_name(const char *name);

void *ggml_backend_dev_by_name(const char *name) {
    static void *(*device[])(void) = {open_device};
    (void)name;
    return device;
}
#endif
