/* The list of weft's own GPU kernels, each with the type of its arguments, and their launcher. */
#ifndef WEFT_DEVICES_CUDA_KERNELS_LIST_H
#define WEFT_DEVICES_CUDA_KERNELS_LIST_H

#include <cuda_runtime_api.h>

#include "devices/cuda/kernels/families.h"

// clang-format off
#define WEFT_UNTYPED_KERNELS(X)                                                                    \
    X(unary_integers, weft_map) X(binary_integers, weft_map) X(choose, weft_map)                   \
    X(change_type, weft_map) X(draw, weft_drawing) X(sum_integers, weft_terms)                     \
    X(turn_vectors, weft_turning)                                                                  \
    X(round_bias, weft_bias_rounding) X(draw_keep_mask, weft_keep_drawing)                         \
    X(find_irregular_rows, weft_repair) X(repair_queries, weft_repair) X(repair_keys, weft_repair) \
    X(softmax_of_rows, weft_softmax_lines) X(softmax_grad_of_rows, weft_softmax_lines)             \
    X(fused_entropy, weft_entropy_rows)                                                            \
    X(combine_rows, weft_small_matrices) X(dot_rows, weft_small_matrices)                          \
    X(move_units, weft_move) X(look_up, weft_lookup)                                               \
    X(turn_tiles, weft_turn) X(sum_vectors, weft_terms) X(sum_columns, weft_column_sums)           \
    X(norm_of_1, weft_residual_norm) X(norm_grad_of_1, weft_residual_norm_grad)                    \
    X(norm_of_2, weft_residual_norm) X(norm_grad_of_2, weft_residual_norm_grad)                    \
    X(norm_of_4, weft_residual_norm) X(norm_grad_of_4, weft_residual_norm_grad)                    \
    X(join_floats, weft_fold) X(fold_integers, weft_fold) X(join_integers, weft_fold)              \
    X(merge_runs, weft_merge) X(tag_keys, weft_lines) X(tag_ids, weft_lines)                       \
    X(read_tags, weft_lines) X(find_extreme, weft_lines) X(sum_prefixes, weft_lines)               \
    X(check_bags, weft_id_lists) X(tag_lookups, weft_tagging) X(tag_bags, weft_tagging)            \
    X(tag_rows, weft_row_terms)                                                                    \
    X(count_segments, weft_segments) X(number_segments, weft_segments)                             \
    X(total_channels, weft_channel_totals) X(compute_channels, weft_channel_arithmetic)            \
    X(space_to_depth, weft_boxing) X(depth_to_space, weft_boxing)                                  \
    X(flag_fault, weft_fault_flag) X(sum_partials, weft_partial_sums)

/* Each of these is two kernels, for float32 and for float64. */
#define WEFT_TYPED_KERNELS(X)                                                                      \
    X(unary_floats, weft_map) X(unary_gradient, weft_map) X(binary_floats, weft_map)               \
    X(choose_floats, weft_map)                                                                     \
    X(sum_floats, weft_terms) X(convert_floats, weft_move) X(fold_floats, weft_fold)               \
    X(turn_pairs, weft_turning)                                                                    \
    X(apply_updates, weft_lines) X(look_up_rows, weft_lookups) X(sum_blocks, weft_segment_sums)    \
    X(sum_segments, weft_segment_sums) X(add_rows, weft_row_move) X(take_rows, weft_row_move)      \
    X(sum_squares, weft_squares)                                                                   \
    X(plan_step, weft_updates) X(update_tensors, weft_updates) X(update_rows, weft_updates)        \
    X(move_averages, weft_averages)                                                                \
    X(normalize_rows, weft_row_norm) X(normalize_rows_grad, weft_row_norm)                         \
    X(softmax_forward, weft_softmax_lines) X(softmax_backward, weft_softmax_lines)                 \
    X(entropy_forward, weft_softmax_lines) X(entropy_backward, weft_softmax_lines)                 \
    X(weigh_keys, weft_scores)                                                                     \
    X(sum_moments, weft_channel_norm) X(normalize_channels, weft_channel_norm)                     \
    X(sum_norm_gradients, weft_channel_norm) X(normalize_channels_back, weft_channel_norm)         \
    X(take_maxima, weft_pooling) X(take_averages, weft_pooling)                                    \
    X(return_maxima, weft_pooling) X(return_averages, weft_pooling)                                \
    X(convolve, weft_convolution) X(convolve_back, weft_convolution)                               \
    X(correlate, weft_convolution) X(multiply, weft_matrices)

/* Applies the macro WEFT_KERNEL(name, arguments) to them all, in the order of their numbers. */
#define WEFT_BOTH_TYPES(name, type) WEFT_KERNEL(name##_f32, type) WEFT_KERNEL(name##_f64, type)
#define WEFT_ALL_KERNELS WEFT_UNTYPED_KERNELS(WEFT_KERNEL) WEFT_TYPED_KERNELS(WEFT_BOTH_TYPES)
// clang-format on

#define WEFT_KERNEL(name, type) weft_number_of_##name,
typedef enum weft_kernel_number {
    WEFT_ALL_KERNELS
} weft_kernel_number;
#undef WEFT_KERNEL

#ifdef __cplusplus
extern "C" {
#endif

/* Appends `items` runs of the body to the stream, each by a team of `lanes`. The arguments, of
 * `size` bytes, are copied. There is at least one item. */
cudaError_t weft_cuda_enqueue(weft_kernel_number kernel, const void *arguments, size_t size,
                              int64_t items, int lanes, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
