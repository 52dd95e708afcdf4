#include "pack.h"

#include <string.h>

#define END_OF_BLOCK 256
#define LONGEST_MATCH 257 /* 258 has a symbol of its own, which packing does without */

/* Lengths (from 3, in groups of 4 symbols) and distances (from 1, in groups of 2) follow one pattern. */
static unsigned extra_bits(unsigned symbol, unsigned group)
{
    return symbol < group ? 0 : symbol / group - 1;
}

static unsigned base_of(unsigned symbol, unsigned group)
{
    return symbol < group ? symbol : (group + symbol % group) << extra_bits(symbol, group);
}

static unsigned fixed_length(unsigned symbol)
{
    return symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : 8;
}

typedef struct {
    Queue *to;
    unsigned used; /* bits of the last byte */
} Writer;

static void put_bit(Writer *writer, unsigned bit)
{
    if (writer->used % 8 == 0)
        queue_put(writer->to, "", 1);
    writer->to->data[writer->to->end - 1] |= (bit & 1) << writer->used++ % 8;
}

static void put_code(Writer *writer, unsigned code, unsigned length)
{
    while (length--)
        put_bit(writer, code >> length);
}

static void put_symbol(Writer *writer, unsigned symbol)
{
    unsigned code = symbol < 144 ? symbol + 48 : symbol < 256 ? symbol + 256 : symbol < 280 ? symbol - 256 : symbol - 88;

    put_code(writer, code, fixed_length(symbol));
}

static void put_span(Writer *writer, unsigned value, unsigned group)
{
    unsigned symbol = 0, bit;

    while (base_of(symbol + 1, group) <= value)
        symbol++;
    if (group == 4)
        put_symbol(writer, 257 + symbol);
    else
        put_code(writer, symbol, 5);
    for (bit = 0; bit < extra_bits(symbol, group); bit++)
        put_bit(writer, (value - base_of(symbol, group)) >> bit);
}

void pack(const uint8_t *data, size_t known, size_t size, Queue *to)
{
    uint32_t seen[4096] = {0};
    Writer writer = {to, 0};
    size_t at, matched_until = known;

    put_code(&writer, 6, 3); /* the last block, in the fixed code */
    for (at = 0; at < size; at++) {
        size_t length = 0, earlier = at;
        if (at + 2 < size) {
            uint32_t *slot = &seen[(uint32_t)(data[at] | data[at + 1] << 8 | data[at + 2] << 16) * 2654435761u >> 20];
            earlier = *slot;
            *slot = (uint32_t)at;
        }
        if (at < matched_until)
            continue;
        if (earlier < at && at - earlier <= 32768)
            while (length < LONGEST_MATCH && at + length < size && data[earlier + length] == data[at + length])
                length++;
        if (length < 3) {
            put_symbol(&writer, data[at]);
        } else {
            put_span(&writer, (unsigned)length - 3, 4);
            put_span(&writer, (unsigned)(at - earlier) - 1, 2);
            matched_until = at + length;
        }
    }
    put_symbol(&writer, END_OF_BLOCK);
}

typedef struct {
    const uint8_t *data;
    size_t bit, bits;
    int damaged;
} Reader;

typedef struct {
    uint16_t count[16], symbol[288]; /* symbols by code length, then by value */
} Code;

static unsigned take_bits(Reader *reader, unsigned count)
{
    unsigned value = 0, i;

    reader->damaged |= reader->bit + count > reader->bits;
    for (i = 0; i < count && !reader->damaged; i++, reader->bit++)
        value |= (reader->data[reader->bit / 8] >> reader->bit % 8 & 1u) << i;
    return value;
}

static void build_code(Code *code, const uint8_t *lengths, unsigned symbols)
{
    unsigned length, symbol, used = 0;

    for (length = 1; length < 16; length++)
        for (code->count[length] = 0, symbol = 0; symbol < symbols; symbol++)
            if (lengths[symbol] == length) {
                code->symbol[used++] = (uint16_t)symbol;
                code->count[length]++;
            }
}

static unsigned take_symbol(Reader *reader, const Code *code)
{
    unsigned length, rank = 0, shorter = 0;

    for (length = 1; length < 16; length++) {
        rank = rank * 2 + take_bits(reader, 1);
        if (rank < code->count[length])
            return code->symbol[shorter + rank];
        rank -= code->count[length];
        shorter += code->count[length];
    }
    reader->damaged = 1;
    return 0;
}

/* Reads the code lengths of a dynamic block: `total` of them, for literals and then distances. */
static void take_lengths(Reader *reader, uint8_t *lengths, unsigned total)
{
    static const uint8_t order[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t own[19] = {0};
    unsigned given = 4 + take_bits(reader, 4), i;
    Code code;

    for (i = 0; i < given; i++)
        own[order[i]] = (uint8_t)take_bits(reader, 3);
    build_code(&code, own, 19);
    for (i = 0; i < total && !reader->damaged;) {
        unsigned symbol = take_symbol(reader, &code);
        unsigned repeat = symbol < 16 ? 1 : symbol == 18 ? 11 + take_bits(reader, 7) : 3 + take_bits(reader, symbol - 14);
        uint8_t length = symbol < 16 ? symbol : symbol == 16 && i ? lengths[i - 1] : 0;
        for (reader->damaged |= i + repeat > total; repeat && !reader->damaged; repeat--)
            lengths[i++] = length;
    }
}

static unsigned take_span(Reader *reader, unsigned symbol, unsigned group)
{
    return base_of(symbol, group) + take_bits(reader, extra_bits(symbol, group));
}

static void unpack_coded(Reader *reader, int dynamic, Queue *to)
{
    uint8_t lengths[320];
    unsigned literal_count = dynamic ? 257 + take_bits(reader, 5) : 288;
    unsigned distance_count = dynamic ? 1 + take_bits(reader, 5) : 30, symbol;
    Code literals, distances;

    for (symbol = 0; symbol < sizeof lengths; symbol++)
        lengths[symbol] = symbol < 288 ? fixed_length(symbol) : 5;
    if (dynamic)
        take_lengths(reader, lengths, literal_count + distance_count);
    build_code(&literals, lengths, literal_count);
    build_code(&distances, lengths + literal_count, distance_count);
    while (!reader->damaged && (symbol = take_symbol(reader, &literals)) != END_OF_BLOCK) {
        size_t length = symbol < 256 ? 1 : symbol == 285 ? 258 : 3 + take_span(reader, symbol - 257, 4);
        size_t distance = symbol < 256 ? 0 : 1 + take_span(reader, take_symbol(reader, &distances), 2);
        uint8_t *at = queue_room(to, length);

        reader->damaged |= distance > queue_size(to) || queue_size(to) > MAX_MESSAGE + 32768;
        for (; length && !reader->damaged; length--, at++, to->end++)
            *at = distance ? *(at - distance) : (uint8_t)symbol;
    }
}

static void unpack_stored(Reader *reader, Queue *to)
{
    unsigned size;

    take_bits(reader, (8 - reader->bit % 8) % 8);
    size = take_bits(reader, 16);
    take_bits(reader, 16);
    reader->damaged |= reader->bit + 8 * size > reader->bits;
    if (!reader->damaged) {
        queue_put(to, reader->data + reader->bit / 8, size);
        reader->bit += 8 * size;
    }
}

int unpack(const uint8_t *data, size_t size, Queue *to)
{
    Reader reader = {data, 0, 8 * size, 0};
    unsigned last = 0;

    while (!last && !reader.damaged) {
        unsigned kind;
        last = take_bits(&reader, 1);
        kind = take_bits(&reader, 2);
        reader.damaged |= kind == 3;
        if (kind == 0)
            unpack_stored(&reader, to);
        else
            unpack_coded(&reader, kind == 2, to);
    }
    return !reader.damaged;
}
