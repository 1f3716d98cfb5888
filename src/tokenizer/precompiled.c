/* SentencePiece's table of replacements. It holds the size of a double-array trie in the layout of
 * Darts-clone, that trie, and the terminated texts that its values point into. */
#include "tokenizer/steps.h"

#include "base/base64.h"

typedef struct charsmap {
    ptq_bytes units, texts;
} charsmap;

static uint32_t little_endian(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Past the end, one that matches no byte and points at no text. */
static uint32_t unit_at(const charsmap *map, size_t index)
{
    return index < map->units.size / 4 ? little_endian(map->units.data + 4 * index) : UINT32_MAX;
}

static size_t children_of(size_t index, uint32_t unit)
{
    return index ^ (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the shortest start of `key` that has one, or NULL. */
static const char *look_up(const charsmap *map, ptq_bytes key)
{
    size_t children = children_of(0, unit_at(map, 0));

    for (size_t i = 0; i < key.size && key.data[i]; i++) {
        const size_t index = children ^ key.data[i];
        const uint32_t unit = unit_at(map, index);

        if ((unit & 0x800000ffU) != key.data[i])
            break;
        children = children_of(index, unit);
        if (unit & 0x100) {
            const size_t text = unit_at(map, children) & INT32_MAX;

            return text < map->texts.size && !ptq_utf8_continues(map->texts.data[text])
                       ? (const char *)map->texts.data + text
                       : NULL;
        }
    }
    return NULL;
}

static bool write_replacement(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    const char *text =
        encoder->room ? look_up(step->table, ptq_bytes_at(piece, 0, piece.size)) : NULL;

    if (text)
        ptq_write_text(step, encoder, ptq_bytes_of_text(text), ptq_origin(piece, 0));
    return text;
}

/* As `tokenizers` does, and unlike SentencePiece: a short one as a whole, or else its characters.
 */
static void write_grapheme(const ptq_step *step, ptq_encoder *encoder, ptq_piece grapheme)
{
    if (grapheme.size < 6 && write_replacement(step, encoder, grapheme))
        return;
    for (size_t at = 0, end; at < grapheme.size; at = end) {
        end = at + ptq_utf8_size(grapheme.data[at]);
        if (!write_replacement(step, encoder, ptq_slice(grapheme, at, end)))
            ptq_write_piece(step, encoder, ptq_slice(grapheme, at, end));
    }
}

static ptq_status replace_graphemes(const ptq_step *step, ptq_encoder *encoder, ptq_piece piece)
{
    int32_t state = 0, previous = ptq_utf8_code(piece.data);
    size_t first = 0;

    for (size_t at = ptq_utf8_size(piece.data[0]); at < piece.size;
         at += ptq_utf8_size(piece.data[at])) {
        const int32_t code = ptq_utf8_code(piece.data + at);

        if (utf8proc_grapheme_break_stateful(previous, code, &state)) {
            write_grapheme(step, encoder, ptq_slice(piece, first, at));
            first = at;
            state = 0;
        }
        previous = code;
    }
    write_grapheme(step, encoder, ptq_slice(piece, first, piece.size));
    return ptq_pass_written(step, encoder);
}

ptq_status ptq_read_precompiled(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const char *encoded = ptq_json_get_text(part, "precompiled_charsmap", "");
    charsmap *map;
    uint8_t *bytes;

    PTQ_NEW(map, &tokenizer->arena, 1, err);
    PTQ_NEW(bytes, &tokenizer->arena, strlen(encoded) + 1, err); /* a zero ends the last text */

    const size_t size = ptq_base64_decode(encoded, bytes);
    if (size >= 4 && little_endian(bytes) <= size - 4) {
        map->units = (ptq_bytes){bytes + 4, little_endian(bytes)};
        map->texts = (ptq_bytes){bytes + 4 + map->units.size, size - 4 - map->units.size};
    }
    if (!map->units.size || ptq_utf8_valid_size(map->texts) < map->texts.size)
        return ptq_fail(err, PTQ_ERR_MODEL, "precompiled_charsmap is damaged; download it again");
    return ptq_add_step(tokenizer, (ptq_step){replace_graphemes, .table = map}, err);
}
