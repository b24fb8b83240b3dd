/* The loops of map.c that serve either floating-point type. */

VECTORIZED static void TYPED(choose)(const weft_link *link, const weft_strip *run) {
    const real *a = run->operands[0], *b = run->operands[1], *c = run->operands[2];
    real *y = run->y, number = (real)link->alpha;
    int64_t length = run->length;
    if (link->kind == WEFT_LINK_CONSTANT) {
        for (int64_t i = 0; i < length; i++)
            y[i] = number;
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < length; i++) {
        real chosen = b[i], other = c[i];
        y[i] = a[i] != 0 ? chosen : other;
    }
}

/* Not inlined, or the compiler would copy the loop for each function. */
__attribute__((noinline)) static real TYPED(link_value)(const weft_link *link, real a, real b) {
    weft_unary_function unary = (weft_unary_function)link->function;
    real alpha = (real)link->alpha, beta = (real)link->beta;
    if (link->kind == WEFT_LINK_BINARY)
        return TYPED(weft_binary_value)((weft_binary_function)link->function, a, b);
    if (link->kind == WEFT_LINK_UNARY)
        return TYPED(weft_unary_value)(unary, alpha, beta, a);
    return TYPED(weft_gate)(TYPED(weft_unary_slope)(unary, alpha, beta, b), a);
}

static void TYPED(one_by_one)(const weft_link *link, const weft_strip *run) {
    const real *a = run->operands[0], *b = run->operands[link->kind != WEFT_LINK_UNARY];
    real *y = run->y;
    for (int64_t i = 0; i < run->length; i++)
        y[i] = TYPED(link_value)(link, a[run->repeated[0] ? 0 : i], b[run->repeated[1] ? 0 : i]);
}
