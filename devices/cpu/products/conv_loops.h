/* The floating-point loops of conv.c. */

/* Copies one line of the image to a row of the columns or, `backward`, adds the row to the line.
 * `line` is NULL in the padding. */
SPECIALIZED void TYPED(move_line)(bool backward, real *restrict row, real *restrict line,
                                  const weft_sliding_axis *axis, int64_t start, weft_range inside,
                                  int64_t stride) {
    if (!backward && (!line || inside.end - inside.first < axis->output))
        memset(row, 0, (size_t)axis->output * sizeof *row);
    for (int64_t i = inside.first; line && i < inside.end; i++) {
        if (backward)
            line[start + i * stride] += row[i];
        else
            row[i] = line[start + i * stride];
    }
}

SPECIALIZED void TYPED(move_tap)(bool backward, const block *part, int64_t channel, int64_t tap) {
    const weft_sliding *sliding = &part->plan->sliding;
    const weft_sliding_axis *depth = &sliding->axes[0], *height = depth + 1, *width = depth + 2;
    int64_t tap_z = tap / width->taps / height->taps, tap_y = tap / width->taps % height->taps;
    int64_t start = weft_tap_position(width, 0, tap % width->taps);
    weft_range inside = weft_range_inside(start, width->stride, width->output, width->input);
    real *plane = (real *)part->image + channel * sliding->inputs;
    real *row = (real *)part->columns + (channel * sliding->taps + tap) * part->positions;
    int64_t at_z = part->first_line / height->output, at_y = part->first_line % height->output;
    for (int64_t done = 0; done < part->positions; done += width->output) {
        int64_t z = weft_tap_position(depth, at_z, tap_z),
                y = weft_tap_position(height, at_y, tap_y);
        bool padding = z < 0 || z >= depth->input || y < 0 || y >= height->input;
        real *line = padding ? NULL : plane + (z * height->input + y) * width->input;
        if (width->stride == 1)
            TYPED(move_line)(backward, row + done, line, width, start, inside, 1);
        else
            TYPED(move_line)(backward, row + done, line, width, start, inside, width->stride);
        if (++at_y == height->output) {
            at_y = 0;
            at_z++;
        }
    }
}

/* Items are a group's input channels. */
static void TYPED(unfold)(const void *job, int64_t first, int64_t end) {
    const block *part = job;
    for (int64_t channel = first; channel < end; channel++)
        for (int64_t tap = 0; tap < part->plan->sliding.taps; tap++)
            TYPED(move_tap)(false, part, channel, tap);
}

static void TYPED(fold)(const void *job, int64_t first, int64_t end) {
    const block *part = job;
    for (int64_t channel = first; channel < end; channel++)
        for (int64_t tap = 0; tap < part->plan->sliding.taps; tap++)
            TYPED(move_tap)(true, part, channel, tap);
}

/* Items are the planes of y. */
static void TYPED(add_bias)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const convolution *plan = executor->state;
    const real *bias = weft_in(executor, 2);
    real *y = weft_out(executor, 0);
    for (int64_t plane = first; plane < end; plane++) {
        real shift = bias[plane % (plan->groups * plan->filters)];
        for (int64_t i = 0; i < plan->sliding.outputs; i++)
            y[plane * plan->sliding.outputs + i] += shift;
    }
}

/* Items are output channels. */
static void TYPED(bias_gradient)(const void *job, int64_t first, int64_t end) {
    const weft_executor *executor = job;
    const convolution *plan = executor->state;
    const real *dy = weft_in(executor, 1);
    real *dbias = weft_out(executor, 1);
    int64_t positions = plan->sliding.outputs;
    for (int64_t channel = first; channel < end; channel++) {
        double total = 0;
        for (int64_t n = 0; n < plan->samples; n++) {
            const real *plane = dy + (n * plan->groups * plan->filters + channel) * positions;
#pragma omp simd reduction(+ : total)
            for (int64_t i = 0; i < positions; i++)
                total += plane[i];
        }
        dbias[channel] = (real)total;
    }
}
