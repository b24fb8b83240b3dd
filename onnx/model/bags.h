/* PyTorch's EmbeddingBag, which its exporters spell out as loops over the bags. */
#ifndef WEFT_ONNX_MODEL_BAGS_H
#define WEFT_ONNX_MODEL_BAGS_H

#include "onnx/model/flatten.h"
#include "onnx/model/model.h"

#define WEFT_ONNX_BAG_TYPE "EmbeddingBag"

/* A recognised node's inputs. The weights may be left out. */
enum {
    WEFT_BAG_TABLE,
    WEFT_BAG_IDS,
    WEFT_BAG_OFFSETS,
    WEFT_BAG_WEIGHTS,
    WEFT_BAG_INPUT_COUNT
};

typedef struct weft_onnx_bag {
    enum {
        WEFT_BAG_SUM,
        WEFT_BAG_MEAN,
        WEFT_BAG_MAX
    } mode;
    bool last_offset;   /* there is one offset more than there are bags */
    bool ends_with_ids; /* the last bag reaches to the end of the ids, whatever that offset says */
    bool as_float;      /* the result is float32, whatever the table is */
    bool padded;        /* ids that equal `padding` are left out */
    int64_t padding;
    const char *inputs[WEFT_BAG_INPUT_COUNT];
} weft_onnx_bag;

/* Turns the last node of each spelled-out bag into one of WEFT_ONNX_BAG_TYPE, in its place, marks
 * the nodes that are then `unused`, and sets the inputs' `ragged`. The model's maker calls this
 * once, after weft_onnx_flatten. */
WEFT_CHECKED weft_status weft_onnx_recognise_bags(weft_arena *arena, weft_onnx_model *model);

#endif
