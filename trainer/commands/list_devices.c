/* Asking the CPU's and the GPUs' back ends what they have. */
#include "trainer/commands/list_devices.h"

#include "devices/cpu/cores.h"
#include "devices/cpu/cpu.h"
#include "devices/gpu.h"
#include "trainer/report/json.h"

static weft_status list_gpus(weft_arena *arena, json_t *gpus) {
    int count;
    WEFT_TRY(weft_gpu_count(&count));
    for (int i = 0; i < count; i++) {
        weft_gpu gpu;
        WEFT_TRY(weft_gpu_describe(i, &gpu));
        json_array_append_new(gpus,
                              json_pack("{so sI ss}", "name", weft_json_text(arena, gpu.name),
                                        "memory", (json_int_t)gpu.memory, "capability",
                                        weft_arena_printf(arena, "%d.%d", gpu.major, gpu.minor)));
    }
    return NULL;
}

/* Consumes `problem`. NULL if there is none. */
static json_t *reason_of(weft_arena *arena, weft_status problem) {
    json_t *reason = problem ? weft_json_text(arena, weft_status_message(problem)) : NULL;
    weft_status_free(problem);
    return reason;
}

weft_status weft_command_list_devices(weft_arena *arena, char **json) {
    weft_cores cores;
    weft_device device;
    WEFT_TRY(weft_cores_find(&cores));
    WEFT_TRY(weft_cpu_device_open(arena, 1, false, &device));
    json_t *backends = json_array();
    for (int i = 0; i < device.backend_count; i++) {
        const weft_backend *backend = device.backends[i].backend;
        json_array_append_new(backends, json_pack("{ss ss}", "name", backend->name, "description",
                                                  backend->describe(arena)));
    }
    const char *libraries = weft_gpu_libraries(arena);
    if (libraries)
        json_array_append_new(backends,
                              json_pack("{ss ss}", "name", "cuda", "description", libraries));
    json_t *gpus = json_array();
    json_t *reason = reason_of(arena, list_gpus(arena, gpus));
    json_t *no_bf16 = reason_of(arena, weft_cpu_check_bf16(&device));
    return weft_json_dump(json_pack("{so s{so si sb so?} so so?}", "backends", backends, "cpu",
                                    "model", weft_json_text(arena, cores.model), "cores",
                                    weft_cores_share(&cores, 1, 0).bound, "bf16", !no_bf16,
                                    "bf16_problem", no_bf16, "gpus", gpus, "gpu_problem", reason),
                          json);
}
