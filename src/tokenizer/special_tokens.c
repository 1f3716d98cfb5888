/* The post-processor: which special tokens go around one text or a pair. */
#include "tokenizer/steps.h"

static ptq_status refuse_second(const ptq_tokenizer *tokenizer, ptq_error *err)
{
    return tokenizer->templates[0].count
               ? ptq_fail(err, PTQ_ERR_MODEL, "a second one that adds tokens is not supported")
               : PTQ_OK;
}

/* In `layout`, A and B are the texts, C and S are `cls` and `sep`, and 1 raises the type. */
static ptq_status lay_out(const char *layout, uint32_t cls, uint32_t sep, ptq_arena *arena,
                          ptq_template *parts, ptq_error *err)
{
    for (uint32_t type = 0; *layout; layout++) {
        const uint32_t id = *layout == 'C' ? cls : *layout == 'S' ? sep : *layout == 'B';

        if (*layout == '1')
            type = 1;
        else
            PTQ_PUSH(*parts, arena, err, (ptq_template_part){{id, type, 0}, *layout <= 'B'});
    }
    return PTQ_OK;
}

static ptq_status read_bert(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    const char *pair = ptq_json_says(part, "type", "BertProcessing") ? "CAS1BS" : "CASSBS";
    uint32_t cls, sep;

    PTQ_TRY(refuse_second(tokenizer, err));
    PTQ_TRY(ptq_read_id(json_array_get(json_object_get(part, "cls"), 1), "cls", &cls, err));
    PTQ_TRY(ptq_read_id(json_array_get(json_object_get(part, "sep"), 1), "sep", &sep, err));
    PTQ_TRY(lay_out("CAS", cls, sep, &tokenizer->arena, &tokenizer->templates[0], err));
    return lay_out(pair, cls, sep, &tokenizer->arena, &tokenizer->templates[1], err);
}

static ptq_status read_item(const json_t *item, const json_t *specials, ptq_arena *arena,
                            ptq_template *parts, ptq_error *err)
{
    const json_t *text = json_object_get(item, "Sequence");
    const json_t *given = text ? text : json_object_get(item, "SpecialToken");
    const char *name = ptq_json_get_text(given, "id", "");
    const json_t *ids = json_object_get(json_object_get(specials, name), "ids");
    ptq_token token = {.id = strcmp(name, "B") == 0};

    PTQ_TRY(ptq_read_id(json_object_get(given, "type_id"), "type_id", &token.type, err));
    if (text)
        PTQ_PUSH(*parts, arena, err, (ptq_template_part){token, true});
    else if (!json_is_array(ids))
        return ptq_fail(err, PTQ_ERR_MODEL, "special_tokens lacks '%.40s'; download it again",
                        name);
    for (size_t i = 0; !text && i < json_array_size(ids); i++) {
        PTQ_TRY(ptq_read_id(json_array_get(ids, i), "a special token", &token.id, err));
        PTQ_PUSH(*parts, arena, err, (ptq_template_part){token, false});
    }
    if (parts->count > PTQ_MOST_TEMPLATE_TOKENS)
        return ptq_fail(err, PTQ_ERR_MODEL, "it adds more than %d tokens",
                        PTQ_MOST_TEMPLATE_TOKENS);
    return PTQ_OK;
}

/* Whether it has each of so many texts once, and no other. */
static bool takes_texts(const ptq_template *parts, size_t count)
{
    size_t uses[2] = {0};

    for (size_t i = 0; i < parts->count; i++)
        if (parts->items[i].is_text)
            uses[parts->items[i].token.id]++;
    return uses[0] == 1 && uses[1] == count - 1;
}

static ptq_status read_templates(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    PTQ_TRY(refuse_second(tokenizer, err));
    for (size_t pair = 0; pair < 2; pair++) {
        const json_t *items = json_object_get(part, pair ? "pair" : "single");

        for (size_t i = 0; i < json_array_size(items); i++)
            PTQ_TRY(read_item(json_array_get(items, i), json_object_get(part, "special_tokens"),
                              &tokenizer->arena, &tokenizer->templates[pair], err));
    }
    if (!takes_texts(&tokenizer->templates[0], 1))
        return ptq_fail(err, PTQ_ERR_MODEL, "a template without the text once is not supported");
    return PTQ_OK;
}

/* It changes only where tokens are said to start and end. */
static ptq_status read_byte_level(ptq_tokenizer *tokenizer, const json_t *part, ptq_error *err)
{
    (void)tokenizer, (void)part, (void)err;
    return PTQ_OK;
}

const ptq_part_type ptq_post_processors[] = {
    {"BertProcessing", read_bert},
    {"ByteLevel", read_byte_level},
    {"RobertaProcessing", read_bert},
    {"TemplateProcessing", read_templates},
    {0},
};

ptq_status ptq_finish_templates(ptq_tokenizer *tokenizer, ptq_error *err)
{
    ptq_template *single = &tokenizer->templates[0];
    ptq_tokens *side = &tokenizer->facts.opening;

    if (!single->count) {
        PTQ_TRY(lay_out("A", 0, 0, &tokenizer->arena, single, err));
        PTQ_TRY(lay_out("A1B", 0, 0, &tokenizer->arena, &tokenizer->templates[1], err));
    }
    for (size_t i = 0; i < single->count; i++)
        if (single->items[i].is_text)
            side = &tokenizer->facts.closing;
        else
            PTQ_PUSH(*side, &tokenizer->arena, err, single->items[i].token);
    return PTQ_OK;
}

/* The shorter text stays whole if it takes no more than half of the room. */
static void share_room(size_t lengths[2], size_t room)
{
    const size_t shorter = lengths[0] > lengths[1];

    if (lengths[0] + lengths[1] <= room)
        return;
    lengths[shorter] = PTQ_MIN(lengths[shorter], room / 2);
    lengths[!shorter] = room - lengths[shorter];
}

ptq_status ptq_add_special_tokens(const ptq_tokenizer *tokenizer, const ptq_tokens *texts,
                                  size_t count, size_t most, ptq_arena *arena, ptq_tokens *tokens,
                                  ptq_error *err)
{
    const ptq_template *parts = &tokenizer->templates[count - 1];
    size_t lengths[2] = {texts[0].count, count > 1 ? texts[1].count : 0};

    if (!takes_texts(parts, count))
        return ptq_fail(err, PTQ_ERR_MODEL, "the tokenizer has no template for a pair of texts");
    if (most < parts->count)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "a length of %zu leaves no room beside the %zu special tokens; raise it",
                        most, parts->count - count);
    share_room(lengths, most - (parts->count - count));
    *tokens = (ptq_tokens){0};
    for (const ptq_template_part *part = parts->items; part < parts->items + parts->count; part++) {
        if (!part->is_text)
            PTQ_PUSH(*tokens, arena, err, part->token);
        for (size_t i = 0; part->is_text && i < lengths[part->token.id]; i++) {
            ptq_token token = texts[part->token.id].items[i];

            token.type = part->token.type;
            PTQ_PUSH(*tokens, arena, err, token);
        }
    }
    return PTQ_OK;
}
