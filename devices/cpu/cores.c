/* Finding a rank's cores with hwloc, and dividing a host's cores and memory among its ranks. */
#include "devices/cpu/cores.h"

#include <errno.h>
#include <hwloc.h>
#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_bound(const weft_cores *cores, int core) {
    return cores->bound[core / 64] >> (core % 64) & 1;
}

/* Loads cores and packages only, without visiting each processor. Cores that a cgroup forbids are
 * kept, so that ranks in different cgroups give a core the same number. */
static bool load_topology(hwloc_topology_t topology) {
    return !hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE) &&
           !hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL) &&
           !hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE,
                                           HWLOC_TYPE_FILTER_KEEP_ALL) &&
           !hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                                   HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) &&
           !hwloc_topology_load(topology);
}

/* Under OMP_PROC_BIND or OMP_PLACES, OpenMP may already have pinned this thread to one place, so
 * the process's binding is the union of OpenMP's places. Without those variables OpenMP is not
 * asked, because any call would start its runtime. */
static bool find_binding(hwloc_topology_t topology, hwloc_bitmap_t binding) {
    int places = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") ? omp_get_num_places() : 0;
    int processors[WEFT_MAX_CORES];
    if (hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_THREAD))
        return false;
    for (int place = 0; place < places; place++) {
        int count = omp_get_place_num_procs(place);
        if (count > WEFT_COUNT_OF(processors))
            continue;
        omp_get_place_proc_ids(place, processors);
        for (int i = 0; i < count; i++)
            if (hwloc_bitmap_set(binding, (unsigned)processors[i]))
                return false;
    }
    return true;
}

static void describe(hwloc_topology_t topology, hwloc_const_bitmap_t binding, weft_cores *cores) {
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    for (unsigned i = 0; i < hwloc_get_nbobjs_by_depth(topology, depth) && i < WEFT_MAX_CORES;
         i++) {
        hwloc_const_cpuset_t threads = hwloc_get_obj_by_depth(topology, depth, i)->cpuset;
        if (!hwloc_bitmap_intersects(threads, hwloc_topology_get_allowed_cpuset(topology)))
            continue;
        cores->on_host++;
        if (hwloc_bitmap_intersects(threads, binding))
            cores->bound[i / 64] |= UINT64_C(1) << (i % 64);
    }
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    (void)snprintf(cores->model, sizeof cores->model, "%s", model ? model : "");
}

static weft_status cannot_find(void) {
    return weft_fail("cannot find this host's cores: %s", strerror(errno));
}

weft_status weft_cores_find(weft_cores *cores) {
    memset(cores, 0, sizeof *cores); /* padding too, since the bytes are sent */
    cores->memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    for (weft_resource resource = 0; resource < WEFT_RESOURCE_COUNT; resource++)
        weft_cgroup_find_limits("/proc/self", resource, cores->limits[resource]);
    hwloc_topology_t topology;
    if (gethostname(cores->host, sizeof cores->host - 1) || hwloc_topology_init(&topology))
        return cannot_find();
    hwloc_bitmap_t binding = hwloc_bitmap_alloc();
    weft_status status = NULL;
    if (binding && load_topology(topology) && find_binding(topology, binding))
        describe(topology, binding, cores);
    else
        status = cannot_find();
    hwloc_bitmap_free(binding);
    hwloc_topology_destroy(topology);
    return status;
}

/* Counts the ranks on the host of all[rank] that `limit` applies to, or all of them if it is NULL.
 */
static int count_sharers(const weft_cores *all, int count, int rank, weft_resource resource,
                         const weft_limit *limit) {
    int sharers = 0;
    for (const weft_cores *other = all; other < all + count; other++) {
        bool covered = !limit;
        for (int i = 0; i < WEFT_MAX_LIMITS && !covered; i++)
            covered = other->limits[resource][i].group == limit->group;
        sharers += covered && strcmp(other->host, all[rank].host) == 0;
    }
    return sharers;
}

double weft_cores_allowance(const weft_cores *all, int count, int rank, weft_resource resource) {
    const weft_limit *limits = all[rank].limits[resource];
    double least = resource == WEFT_MEMORY_BYTES
                       ? all[rank].memory / count_sharers(all, count, rank, resource, NULL)
                       : INFINITY;
    for (int i = 0; i < WEFT_MAX_LIMITS && limits[i].amount > 0; i++)
        least =
            fmin(least, limits[i].amount / count_sharers(all, count, rank, resource, &limits[i]));
    return least;
}

weft_core_share weft_cores_share(const weft_cores *all, int count, int rank) {
    weft_core_share share = {0};
    int sharers[WEFT_MAX_CORES] = {0};
    for (int other = 0; other < count; other++) {
        if (strcmp(all[other].host, all[rank].host) != 0)
            continue;
        share.ranks_on_host++;
        for (int core = 0; core < WEFT_MAX_CORES; core++)
            sharers[core] += is_bound(&all[other], core);
    }
    double portion = 1e-9; /* so that three thirds are not rounded down to nothing */
    for (int core = 0; core < WEFT_MAX_CORES; core++) {
        share.used_on_host += sharers[core] > 0;
        if (is_bound(&all[rank], core)) {
            share.bound++;
            portion += 1.0 / sharers[core];
        }
    }
    portion = fmin(portion, weft_cores_allowance(all, count, rank, WEFT_CPU_QUOTA));
    share.threads = portion < 1 ? 1 : (int)portion;
    return share;
}
