/* A stand-in for NVML, which answers as its environment says. With -DSTUB it is the toolkit's stub. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, LIBRARY_NOT_FOUND = 12 };

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

/* A handle is the GPU's index plus one. */
static int gpu_setting(const char *name, intptr_t handle, int otherwise) {
    char key[64];
    snprintf(key, sizeof key, "%s_%d", name, (int)handle - 1);
    return setting(key, otherwise);
}

#ifdef STUB
const char warning[] = "libnvidia-ml.so in GDK package is a stub library";
int nvmlInitWithFlags(unsigned flags) { return DRIVER_NOT_LOADED; }
#else
int nvmlInitWithFlags(unsigned flags) { return setting("FAKE_INIT", SUCCESS); }
#endif

int nvmlShutdown(void) { return SUCCESS; }

const char *nvmlErrorString(int status) { return "some error"; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, "123.45");
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = setting("FAKE_CUDA", 13020);
    return *version ? SUCCESS : LIBRARY_NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("FAKE_COUNT", 1);
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *handle) {
    *handle = index + 1;
    return gpu_setting("FAKE_OPEN", *handle, SUCCESS);
}

int nvmlDeviceGetName(intptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "Model %d", (int)handle - 1);
    return SUCCESS;
}

int nvmlDeviceGetUUID(intptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "GPU-ab%d00000-0000-0000-0000-000000000000", (int)handle - 1);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(intptr_t handle, int *major, int *minor) {
    int capability = gpu_setting("FAKE_CAPABILITY", handle, 86);
    *major = capability / 10;
    *minor = capability % 10;
    return SUCCESS;
}

int nvmlDeviceGetMigMode(intptr_t handle, unsigned *current, unsigned *pending) {
    *current = *pending = gpu_setting("FAKE_MIG", handle, 0);
    return *current ? SUCCESS : NOT_SUPPORTED;
}
