/* Mutations of bytes, and of protobuf messages whose schema is not known. */
#include "tests/fuzz/mutate.h"

#include <math.h>
#include <stdio.h>

#include "core/random.h"
#include "proto/wire.h"
#include "tests/support/wire.h"

enum {
    MOST_PLACES = 8192,
    MOST_DEPTH = 24
};

/* The next number below `count` from the stream. */
static size_t draw(uint64_t *key, size_t count) {
    *key = weft_random_bits(*key, 0);
    return count ? *key % count : 0;
}

/* Mostly small, as sizes and axes are; else at the edge of some type or limit. */
static int64_t draw_integer(uint64_t *key) {
    static const int powers[] = {6, 8, 12, 16, 20, 24, 30, 31, 32, 40, 47, 48, 62, 63};
    if (draw(key, 3))
        return (int64_t)draw(key, draw(key, 2) ? 7 : 30) - 2;
    uint64_t edge = (UINT64_C(1) << powers[draw(key, WEFT_COUNT_OF(powers))]) + draw(key, 3) - 1;
    return (int64_t)(draw(key, 4) ? edge : -edge);
}

/* The bytes of an int64, int32, float64 or float32, or of an integer as text. */
static weft_bytes draw_number(weft_arena *a, uint64_t *key) {
    static const double reals[] = {0,     -1,   0.5, 3,        1e-30,    1e9,
                                   -1e19, 3e38, NAN, INFINITY, -INFINITY};
    int64_t integer = draw_integer(key);
    double real = reals[draw(key, WEFT_COUNT_OF(reals))];
    char text[24];
    weft_bytes forms[] = {BYTES(&integer, 8), BYTES(&integer, 4), BYTES(&real, 8),
                          BYTES(&(float){(float)real}, 4),
                          BYTES(text, (size_t)sprintf(text, "%lld", (long long)integer))};
    return JOIN(forms[draw(key, WEFT_COUNT_OF(forms))]);
}

static weft_bytes draw_stretch(weft_bytes bytes, uint64_t *key) {
    size_t at = draw(key, bytes.size), left = bytes.size - at;
    return BYTES(bytes.data + at, draw(key, (left < 16 ? left : 16) + 1));
}

/* `part` lies within `whole`. */
static weft_bytes replace(weft_arena *a, weft_bytes whole, weft_bytes part, weft_bytes with) {
    size_t before = (size_t)(part.data - whole.data);
    return JOIN(BYTES(whole.data, before), with,
                BYTES(part.data + part.size, whole.size - before - part.size));
}

static weft_bytes overwrite(weft_arena *a, weft_bytes whole, size_t at, weft_bytes with) {
    with.size = with.size < whole.size - at ? with.size : whole.size - at;
    return replace(a, whole, BYTES(whole.data + at, with.size), with);
}

weft_bytes mutate_bytes(weft_arena *a, weft_bytes input, weft_bytes donor, uint64_t key) {
    size_t at = draw(&key, input.size);
    weft_bytes number = draw_number(a, &key), stretch = draw_stretch(input, &key);
    switch (input.size ? draw(&key, 10) : 0) {
    case 0:
        return replace(a, input, stretch, draw_stretch(donor, &key));
    case 1:
        return replace(a, input, stretch, JOIN(stretch, stretch));
    case 2:
        return BYTES(input.data, at);
    case 3:
        return replace(a, input, BYTES(input.data + at, 1), number);
    case 4:
        return overwrite(a, input, at, number);
    case 5:
    case 6:
    case 7:
        return overwrite(a, input, at - at % number.size, number);
    default: {
        uint8_t flipped = (uint8_t)(input.data[at] ^ 1 << draw(&key, 8));
        return overwrite(a, input, at, BYTES(&flipped, 1));
    }
    }
}

/* A field, somewhere in a message. */
typedef struct place {
    weft_wire_field field;
    weft_bytes bytes; /* with its tag */
    uint64_t route;   /* a hash of its number and those round it */
    const struct place *parent;
} place;

typedef struct survey {
    place *places;
    size_t count, room;
} survey;

/* Text that happens to parse as a message is taken for one, which does no harm. */
static void find_places(survey *s, weft_bytes rest, const place *parent, int depth) {
    size_t first = s->count;
    while (rest.size && s->count < s->room) {
        place *found = &s->places[s->count++];
        *found = (place){.bytes = rest, .parent = parent};
        if (!weft_wire_read_field(&rest, &found->field) || !found->field.number) {
            s->count = first;
            return;
        }
        found->bytes.size -= rest.size;
        found->route = weft_random_key(parent ? parent->route : 0, found->field.number);
        if (found->field.length_bytes && depth < MOST_DEPTH)
            find_places(s, found->field.contents, found, depth + 1);
    }
}

static survey survey_of(weft_arena *a, weft_bytes message) {
    survey s = {.room = message.size / 2 < MOST_PLACES ? message.size / 2 + 1 : MOST_PLACES};
    if (!(s.places = weft_arena_alloc(a, (int64_t)s.room, sizeof(place))))
        give_up("out of memory");
    find_places(&s, message, NULL, 0);
    return s;
}

static weft_bytes draw_alike(const survey *s, const place *like, uint64_t *key) {
    weft_bytes chosen = like->bytes;
    for (size_t i = 0, seen = 0; i < s->count; i++)
        if (s->places[i].route == like->route && !draw(key, ++seen))
            chosen = s->places[i].bytes;
    return chosen;
}

static weft_bytes change_value(weft_arena *a, const place *p, weft_bytes donor, uint64_t *key) {
    uint64_t number = p->field.number;
    weft_bytes contents = p->field.contents;
    bool is_varint = (*p->bytes.data & 7) == 0;
    if (is_varint)
        return INT(number, draw_integer(key));
    if (!p->field.length_bytes)
        return overwrite(a, p->bytes, p->bytes.size - contents.size, draw_number(a, key));
    if (draw(key, 3) || !contents.size)
        return field(a, number, mutate_bytes(a, contents, donor, *key));
    weft_bytes packed = BYTES(contents.data + draw(key, contents.size), 1);
    return field(a, number, replace(a, contents, packed, varint(a, (uint64_t)draw_integer(key))));
}

static weft_bytes change(weft_arena *a, const survey *own, const place *p, weft_bytes donor,
                         uint64_t *key) {
    size_t choice = draw(key, 10);
    if (choice == 0)
        return BYTES("", 0);
    if (choice > 4)
        return change_value(a, p, donor, key);
    survey from = choice > 2 ? survey_of(a, donor) : *own;
    weft_bytes other = draw_alike(&from, p, key);
    return choice % 2 ? other : JOIN(p->bytes, other);
}

weft_bytes mutate_field(weft_arena *a, weft_bytes input, weft_bytes donor, uint64_t key) {
    survey s = survey_of(a, input);
    if (!s.count)
        return mutate_bytes(a, input, donor, key);
    const place *p = &s.places[draw(&key, s.count)];
    /* Numbers lead furthest: most changes to a name only leave it undefined. */
    if (p->field.length_bytes)
        p = &s.places[draw(&key, s.count)];
    weft_bytes changed = change(a, &s, p, donor, &key);
    for (; p->parent; p = p->parent)
        changed = field(a, p->parent->field.number,
                        replace(a, p->parent->field.contents, p->bytes, changed));
    return replace(a, input, p->bytes, changed);
}
