/* Registering the user's operators with a job. */
#include <ctype.h>
#include <string.h>

#include "api/options.h"
#include "weft/operator.h"

weft_status weft_operator_error(const char *format, ...) {
    va_list list;
    va_start(list, format);
    weft_status status = weft_error_from_list(WEFT_REFUSED, format, list);
    va_end(list);
    return status;
}

static weft_status check_type(const char *type) {
    const char *dot = strrchr(type, '.');
    bool plain = true;
    for (const char *c = type; *c; c++)
        plain = plain && (isalnum((unsigned char)*c) || strchr("._-", *c));
    if (!plain || !dot || dot == type || !dot[1] ||
        (dot == type + strlen("ai.onnx") && !strncmp(type, "ai.onnx", strlen("ai.onnx"))))
        return weft_refuse("the type must be a domain of your own, a dot and a name, of letters, "
                           "digits, _ and -, such as com.example.Snake");
    return NULL;
}

static weft_status check_operator(const weft_operator *op) {
    if (!op->forward)
        return weft_refuse("it has no forward callback");
    if (op->destroy && !op->create)
        return weft_refuse("it has a destroy callback, but no create");
    if (op->min_inputs < 1 || op->min_inputs > op->max_inputs ||
        op->max_inputs > WEFT_OPERATOR_LIMIT || op->outputs < 1 ||
        op->outputs > WEFT_OPERATOR_LIMIT)
        return weft_refuse("it has %d to %d inputs and %d outputs, but must have 1 to %d of each",
                           op->min_inputs, op->max_inputs, op->outputs, WEFT_OPERATOR_LIMIT);
    uint64_t samples = op->sample_inputs;
    if (samples >> op->max_inputs || (samples && !(samples % (UINT64_C(1) << op->min_inputs))))
        return weft_refuse("sample_inputs is %#x, but must name inputs that it has, and one that "
                           "is not optional",
                           op->sample_inputs);
    if (op->attribute_count < 0 || op->attribute_count > WEFT_OPERATOR_LIMIT ||
        (op->attribute_count && !op->attributes))
        return weft_refuse("attribute_count is %d, but must be 0 to %d, and count `attributes`",
                           op->attribute_count, WEFT_OPERATOR_LIMIT);
    return NULL;
}

static weft_status copy_list(weft_arena *arena, const void *items, int count, size_t size,
                             const void **copy) {
    if (count < 0 || (count && !items))
        return weft_refuse("its count is %d, which is not that of its list", count);
    WEFT_TRY_POINTER(*copy = weft_arena_copy(arena, items, count, size));
    return NULL;
}

/* Takes only the field that the kind names. */
static weft_status copy_default(weft_arena *arena, const weft_attribute *given,
                                weft_attribute *copy) {
    const void *list = NULL;
    *copy = (weft_attribute){weft_arena_string(arena, given->name),
                             given->kind,
                             given->real,
                             given->integer,
                             .string = "",
                             .required = given->required};
    WEFT_TRY_POINTER(copy->name);
    switch (given->kind) {
    case WEFT_ATTRIBUTE_FLOAT:
    case WEFT_ATTRIBUTE_INT:
        return NULL;
    case WEFT_ATTRIBUTE_STRING:
        WEFT_TRY_POINTER(copy->string =
                             weft_arena_string(arena, given->string ? given->string : ""));
        return NULL;
    case WEFT_ATTRIBUTE_FLOATS:
        WEFT_TRY(copy_list(arena, given->reals, given->count, sizeof(float), &list));
        copy->reals = list;
        break;
    case WEFT_ATTRIBUTE_INTS:
        WEFT_TRY(copy_list(arena, given->integers, given->count, sizeof(int64_t), &list));
        copy->integers = list;
        break;
    default:
        return weft_refuse("its kind is %d, which is no weft_attribute_kind", (int)given->kind);
    }
    copy->count = given->count;
    return NULL;
}

static weft_status copy_attributes(weft_arena *arena, weft_operator *op) {
    weft_attribute *copies;
    WEFT_TRY_NEW(arena, copies, op->attribute_count);
    for (int i = 0; i < op->attribute_count; i++) {
        const char *name = op->attributes[i].name;
        bool distinct = name && *name;
        for (int k = 0; distinct && k < i; k++)
            distinct = strcmp(name, copies[k].name) != 0;
        if (!distinct)
            return weft_refuse("attribute %d needs a name of its own", i);
        WEFT_TRY(weft_within(copy_default(arena, &op->attributes[i], &copies[i]),
                             "attribute \"%s\"", name));
    }
    op->attributes = copies;
    return NULL;
}

static weft_status add_operator(weft_job *job, weft_operator op) {
    WEFT_TRY(check_type(op.type));
    WEFT_TRY(check_operator(&op));
    if (weft_table_find(&job->operators, op.type))
        return weft_refuse("it is registered already");
    WEFT_TRY(copy_attributes(&job->arena, &op));
    op.type = weft_arena_string(&job->arena, op.type);
    weft_operator *kept = weft_arena_copy(&job->arena, &op, 1, sizeof op);
    WEFT_TRY_POINTER(op.type && kept);
    return weft_table_name(&job->arena, &job->operators, op.type, kept);
}

weft_status weft_job_add_operator(weft_job *job, const weft_operator *op) {
    weft_operator given = WEFT_OPERATOR;
    if (!job || !op)
        return weft_refuse("the job or the operator is NULL");
    WEFT_TRY(weft_copy_options(&given, op));
    if (!given.type)
        return weft_refuse("the operator has no type");
    return weft_within(add_operator(job, given), "operator %s", given.type);
}
