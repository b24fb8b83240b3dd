/* The ranks of a job, arranged on three axes. */
#ifndef WEFT_GRAPH_MESH_H
#define WEFT_GRAPH_MESH_H

typedef enum weft_mesh_axis {
    WEFT_DATA_AXIS,
    WEFT_TENSOR_AXIS,
    WEFT_PIPELINE_AXIS,
    WEFT_MESH_AXES
} weft_mesh_axis;

/* A value has a placement on the data axis and on the tensor axis. On the pipeline axis, each node
 * has a stage instead. */
#define WEFT_PLACED_AXES WEFT_PIPELINE_AXIS

typedef struct weft_mesh {
    int sizes[WEFT_MESH_AXES];
} weft_mesh;

/* A rank's coordinates. Micro-batches count as further ranks on the data axis: in micro-batch m,
 * rank d of D has the coordinate m D + d. A split into only D parts is the same in every
 * micro-batch. */
typedef struct weft_position {
    int on[WEFT_MESH_AXES];
} weft_position;

static inline int weft_mesh_ranks(const weft_mesh *mesh) {
    return mesh->sizes[0] * mesh->sizes[1] * mesh->sizes[2];
}

/* How far apart neighbours' ranks are. Launchers fill a node with consecutive ranks, so the axis
 * that exchanges most often has the least stride, and the one that exchanges least the greatest. */
static inline int weft_mesh_stride(const weft_mesh *mesh, weft_mesh_axis axis) {
    if (axis == WEFT_TENSOR_AXIS)
        return 1;
    return mesh->sizes[WEFT_TENSOR_AXIS] *
           (axis == WEFT_DATA_AXIS ? 1 : mesh->sizes[WEFT_DATA_AXIS]);
}

static inline weft_position weft_mesh_position(const weft_mesh *mesh, int rank) {
    weft_position position;
    for (int axis = 0; axis < WEFT_MESH_AXES; axis++)
        position.on[axis] = rank / weft_mesh_stride(mesh, (weft_mesh_axis)axis) % mesh->sizes[axis];
    return position;
}

#endif
