/* A chat template is a Jinja program, which is not run. The usual formats are known by a marker
 * that the template spells out, and hold if the tokenizer has their ends of turns as tokens. */
#include "generate/markers.h"

#include "base/files/mapping.h"
#include "formats/gguf/vocabulary.h"
#include "formats/safetensors/chat_template.h"
#include "formats/safetensors/config.h"
#include "generate/general_text.h"

#include <string.h>

typedef struct chat_format {
    const char *sign;
    const char *ends[PTQ_SPEAKERS];
    const char *joint; /* between turns */
    const char *starts[PTQ_SPEAKERS];
} chat_format;

static const chat_format formats[] = {
    {"<|im_sep|>", /* Phi-4 */
     {"<|im_end|>", "<|im_end|>"},
     "",
     {"<|im_start|>user<|im_sep|>", "<|im_start|>assistant<|im_sep|>"}},
    {"<|im_start|>", /* ChatML */
     {"<|im_end|>", "<|im_end|>"},
     "\n",
     {"<|im_start|>user\n", "<|im_start|>assistant\n"}},
    {"<|start_header_id|>", /* Llama 3 */
     {"<|eot_id|>", "<|eot_id|>"},
     "",
     {"<|start_header_id|>user<|end_header_id|>\n\n",
      "<|start_header_id|>assistant<|end_header_id|>\n\n"}},
    {"<|start_of_role|>", /* Granite */
     {"<|end_of_text|>", "<|end_of_text|>"},
     "\n",
     {"<|start_of_role|>user<|end_of_role|>", "<|start_of_role|>assistant<|end_of_role|>"}},
    {"<start_of_turn>", /* Gemma */
     {"<end_of_turn>", "<end_of_turn>"},
     "\n",
     {"<start_of_turn>user\n", "<start_of_turn>model\n"}},
    {"<|turn>", {"<turn|>", "<turn|>"}, "\n", {"<|turn>user\n", "<|turn>model\n"}}, /* Gemma 4 */
    {"<|channel|>",                                                                 /* gpt-oss */
     {"<|end|>", "<|return|>"},
     "",
     {"<|start|>user<|message|>", "<|start|>assistant<|channel|>final<|message|>"}},
    {"<|end|>", {"<|end|>", "<|end|>"}, "\n", {"<|user|>\n", "<|assistant|>\n"}}, /* Phi-3 */
    {"[INST]", {"[/INST]", "</s>"}, "", {"[INST]", ""}},                          /* Mistral */
    {"<|user|>", {"</s>", "</s>"}, "\n", {"<|user|>\n", "<|assistant|>\n"}},      /* Zephyr */
};

typedef struct reader {
    const char *path;
    size_t vocabulary;
    ptq_arena *arena;
    ptq_markers *markers;
    ptq_tokenizer *tokenizer;
    json_t *config, *settings;
} reader;

static ptq_status append(const reader *r, const ptq_tokens *tokens, ptq_tokens *list,
                         ptq_error *err)
{
    for (size_t i = 0; i < tokens->count; i++) {
        if (tokens->items[i].id >= r->vocabulary)
            return ptq_fail(err, PTQ_ERR_MODEL, "the tokenizer has more tokens than the model");
        PTQ_PUSH(*list, r->arena, err, tokens->items[i]);
    }
    return PTQ_OK;
}

static ptq_status encode(const reader *r, const char *text, ptq_tokens *list, ptq_error *err)
{
    ptq_tokens tokens = {0};

    PTQ_TRY_MEMORY(text, err);
    PTQ_TRY(ptq_tokenize(r->tokenizer, (ptq_bytes){(const uint8_t *)text, strlen(text)}, NULL,
                         r->arena, &tokens, err));
    return append(r, &tokens, list, err);
}

static ptq_status take_format(const reader *r, const chat_format *format, ptq_error *err)
{
    ptq_markers *m = r->markers;

    for (int speaker = 0; speaker < PTQ_SPEAKERS; speaker++) {
        ptq_tokens end = {0};

        PTQ_TRY(encode(r, format->ends[speaker], &end, err));
        if (end.count != 1)
            return ptq_fail(err, PTQ_ERR_MODEL, "the tokenizer has no token %s",
                            format->ends[speaker]);
        PTQ_TRY(append(r, &end, &m->stops, err));
        PTQ_TRY(encode(r,
                       ptq_arena_printf(r->arena, "%s%s%s", format->ends[speaker], format->joint,
                                        format->starts[!speaker]),
                       &m->after[speaker], err));
    }
    PTQ_TRY(encode(r, format->starts[PTQ_USER], &m->first_turn, err));
    m->has_chat = true;
    return PTQ_OK;
}

/* config.json gives one id, or a list. */
static ptq_status read_stops(reader *r, ptq_error *err)
{
    PTQ_TRY(ptq_json_load(r->path, "config.json", false, &r->config, err));

    const json_t *given = ptq_config_token(r->config, "eos_token_id");
    for (size_t i = 0; i < PTQ_MAX(json_array_size(given), 1); i++) {
        const size_t id = ptq_json_count(json_is_array(given) ? json_array_get(given, i) : given);

        if (id < r->vocabulary)
            PTQ_PUSH(r->markers->stops, r->arena, err, (ptq_token){.id = (uint32_t)id});
    }
    return PTQ_OK;
}

static ptq_status read_folder(reader *r, ptq_bytes *template, ptq_error *err)
{
    ptq_bytes file;

    PTQ_TRY(read_stops(r, err));
    PTQ_TRY(ptq_folder_map(r->path, "tokenizer.json", false, &file, err));
    if (!file.data)
        return PTQ_OK;
    ptq_file_unmap(&file);
    PTQ_TRY(ptq_tokenizer_read(r->path, &r->tokenizer, err));
    PTQ_TRY(ptq_json_load(r->path, "tokenizer_config.json", false, &r->settings, err));
    return ptq_chat_template_read(r->path, r->settings, r->arena, template, err);
}

static ptq_status read_gguf(reader *r, ptq_bytes *template, ptq_error *err)
{
    ptq_gguf_vocabulary found = {0};
    const ptq_status status = ptq_gguf_vocabulary_read(r->path, r->arena, &found, err);

    r->tokenizer = found.tokenizer;
    *template = found.chat_template;
    PTQ_TRY(append(r, &found.stops, &r->markers->stops, err));
    return status;
}

static ptq_status read_markers(reader *r, ptq_error *err)
{
    ptq_bytes template = {0};

    PTQ_TRY((ptq_is_gguf_file(r->path) ? read_gguf : read_folder)(r, &template, err));
    if (r->tokenizer)
        PTQ_TRY(
            append(r, &ptq_tokenizer_facts_of(r->tokenizer)->opening, &r->markers->opening, err));
    if (r->tokenizer)
        PTQ_TRY(encode(r, ptq_general_text, &r->markers->general, err));
    if (!template.size)
        return PTQ_OK;
    for (const chat_format *format = formats; format < formats + PTQ_COUNT(formats); format++)
        if (memmem(template.data, template.size, format->sign, strlen(format->sign)))
            return take_format(r, format, err);
    return ptq_fail(err, PTQ_ERR_MODEL, "its chat template is of no known kind");
}

ptq_status ptq_markers_read(const char *path, size_t vocabulary, ptq_arena *arena,
                            ptq_markers *markers, ptq_error *err)
{
    reader r = {path, vocabulary, arena, .markers = markers};

    *markers = (ptq_markers){0};

    const ptq_status status = read_markers(&r, err);
    ptq_tokenizer_free(r.tokenizer);
    json_decref(r.config);
    json_decref(r.settings);
    if (status == PTQ_OK || status == PTQ_ERR_MEMORY || status == PTQ_ERR_IO)
        return status;
    /* The model can write plain text without any of them. */
    PTQ_TRY_MEMORY(markers->note = ptq_arena_printf(arena, "%s", err->message), err);
    return PTQ_OK;
}
