#include "tools/tools.h"

#include "base/files/output.h"
#include "config/values.h"
#include "data/images/input.h"
#include "data/npy.h"
#include "data/text/inputs.h"
#include "formats/safetensors/checkpoint.h"
#include "report/inventory.h"
#include "report/text.h"
#include "tools/input_roles.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* A made-up length divides by 32, as the strides of most networks need. */
enum { EXAMPLE_SAMPLES = 16, EXAMPLE_LENGTH = 64 };

/* In double quotes, which YAML and Python read alike. */
static void quote(const char *text, ptq_buffer *out)
{
    ptq_buffer marked = {0};

    ptq_buffer_append(&marked, "\"", 1);
    for (; *text; text++) {
        ptq_buffer_append(&marked, "\\", *text == '"' || *text == '\\');
        ptq_buffer_append(&marked, text, 1);
    }
    ptq_buffer_append(&marked, "\"", 1);
    out->failed |= marked.failed;
    if (!marked.failed)
        ptq_text_escape(out, marked.data);
    ptq_buffer_free(&marked);
}

/* Whether a row of each array can stand for an input's whole first axis. */
static bool takes_single_rows(const ptq_values *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const ptq_shape *shape = &inputs->items[i]->shape;

        if (!inputs->items[i]->has_shape || shape->rank < 2 || shape->dims[0] > 1)
            return false;
    }
    return true;
}

static void print_array(const ptq_value *input, int first_axis, ptq_buffer *out)
{
    const ptq_dtype_traits *type = &ptq_dtypes[input->type];
    const char *numpy_type = ptq_dtypes[input->type ? ptq_numpy_type(input->type) : PTQ_F32].name;

    ptq_buffer_printf(out, "#         ");
    quote(input->name, out);
    /* Wider integers are mostly indices or masks, for which 0 and 1 are safe. */
    if (type->is_float || input->type == PTQ_NO_TYPE)
        ptq_buffer_printf(out, ": rng.random([n");
    else
        ptq_buffer_printf(out, ": rng.integers(0, %d, [n",
                          input->type == PTQ_U8 || input->type == PTQ_I8 ? (int)type->max + 1 : 2);
    for (int axis = first_axis; input->has_shape && axis < input->shape.rank; axis++) {
        const int64_t length = input->shape.dims[axis];

        ptq_buffer_printf(out, ", %" PRId64, length >= 0 ? length : axis ? EXAMPLE_LENGTH : 1);
    }
    ptq_buffer_printf(out, "]).astype(\"%s\"),  # ", numpy_type);
    ptq_value_describe(input, out);
    ptq_buffer_printf(out, "\n");
}

static void print_recipe(const ptq_values *inputs, const char *data, ptq_buffer *out)
{
    const int first_axis = takes_single_rows(inputs);

    ptq_buffer_printf(out,
                      "# This Python makes a data file of the right form. Put a few hundred real, "
                      "preprocessed inputs\n"
                      "# in place of the random numbers: the result is only as good as they are.\n"
                      "#\n"
                      "#     import numpy as np\n"
                      "#     rng, n = np.random.default_rng(0), %d\n"
                      "#     np.savez(\"%s\", **{\n",
                      EXAMPLE_SAMPLES, data);
    for (size_t i = 0; i < inputs->count; i++)
        print_array(inputs->items[i], first_axis, out);
    ptq_buffer_printf(out, "#     })\n");
}

/* Exports keep it beside the model, or above the model's folder. NULL where it is in neither. */
static const char *find_tokenizer(ptq_model *model)
{
    const int folder = (int)(ptq_path_name(model->path) - model->path);

    for (int above = 0; above < 2; above++) {
        const char *path = ptq_arena_printf(&model->arena, "%.*s%stokenizer.json", folder,
                                            model->path, above ? "../" : "");

        if (path && access(path, R_OK) == 0)
            return path;
    }
    return NULL;
}

/* Prints the sections that `key` is in and `previous` is not, and gives its indentation. */
static int open_sections(const char *key, const char *previous, ptq_buffer *out)
{
    const char *part = key;
    int indent = 0;

    for (const char *dot = strchr(key, '.'); dot; dot = strchr(part, '.')) {
        if (strncmp(key, previous, (size_t)(dot - key) + 1) != 0)
            ptq_buffer_printf(out, "%s%*s%.*s:\n", indent ? "" : "\n", indent, "",
                              (int)(dot - part), part);
        part = dot + 1;
        indent += 2;
    }
    if (!indent)
        ptq_buffer_printf(out, "\n");
    return indent;
}

/* A key without a value is commented out, with an example. */
static void print_key(const ptq_key *key, int indent, const char *value, ptq_buffer *out)
{
    const char *dot = strrchr(key->name, '.');

    ptq_buffer_printf(out, "%*s## %s\n%*s%s%s: ", indent, "", key->help, indent, "",
                      value ? "" : "# ", dot ? dot + 1 : key->name);
    if (value && (key->kind == PTQ_KEY_PATH || key->kind == PTQ_KEY_TEXT)) {
        quote(value, out);
    } else if (value) {
        ptq_buffer_printf(out, "%s", value);
    } else if (key->choices) {
        ptq_buffer_printf(out, "%s  # ", key->zero_word ? key->zero_word : key->choices[0]);
        ptq_key_describe(key, out);
    } else {
        ptq_buffer_printf(out, "%s", key->example);
    }
    ptq_buffer_printf(out, "\n");
}

/* The model gives the size and the channels. How it was trained is for the user to fill in. */
static void print_image_key(ptq_key key, int indent, const ptq_image_form *form, ptq_buffer *out)
{
    const bool is_sized = form->size.height && form->size.width;
    const char *value = NULL;
    char size[64];

    snprintf(size, sizeof size, "[%zu, %zu]", form->size.height, form->size.width);
    if (key.kind == PTQ_KEY_SIDES && is_sized)
        key.example = size;
    if (key.kind == PTQ_KEY_CHANNELS && form->channels == 1)
        key.example = "0.5";
    if (strcmp(key.name, "images.resize") == 0 && is_sized)
        value = size;
    if (strcmp(key.name, "images.channels") == 0)
        value = form->channels == 1 ? "grey" : "rgb  # or bgr";
    print_key(&key, indent, value, out);
}

static void print_state_example(const ptq_input_roles *roles, ptq_buffer *out)
{
    for (size_t i = 0; i < roles->states.count; i++) {
        ptq_buffer_printf(out, i ? ", " : "{");
        quote(roles->states.items[i].name, out);
        ptq_buffer_printf(out, ": ");
        quote(roles->states.items[i].value, out);
    }
    ptq_buffer_printf(out, "}");
}

/* A state is only suggested, since the data may hold it. A model that asks for a rate takes sound.
 */
static void print_key_for_roles(ptq_key key, int indent, const char *value,
                                const ptq_input_roles *roles, ptq_buffer *out)
{
    ptq_buffer text = {0};

    if (strcmp(key.name, "calibration.state") == 0 && roles->states.count)
        print_state_example(roles, &text);
    if (strcmp(key.name, "calibration.constants") == 0 && roles->rate) {
        ptq_buffer_printf(&text, "{");
        quote(roles->rate->name, &text);
        ptq_buffer_printf(&text, ": %s}", ptq_key_find("audio.rate", false)->example);
        value = text.data;
    }
    if (strcmp(key.name, "audio.rate") == 0 && roles->rate)
        value = key.example;
    if ((strcmp(key.name, "audio.length") == 0 || strcmp(key.name, "audio.hop") == 0) &&
        roles->window)
        ptq_buffer_printf(&text, "%zu", roles->window);
    key.example = text.size ? text.data : key.example;
    out->failed |= text.failed;
    if (!text.failed)
        print_key(&key, indent, value, out);
    ptq_buffer_free(&text);
}

/* It offers the targets that run this model, and sets those that were asked for. */
static void print_target(const ptq_key *key, const ptq_model *model, const ptq_options *asked,
                         ptq_buffer *out)
{
    const size_t more = asked->more_targets.count;
    const char *joint = "  # ";
    const ptq_target *target;

    ptq_buffer_printf(out, "## %s\n%starget: %s%s", key->help, asked->target ? "" : "# ",
                      more ? "[" : "", key->choices[asked->target]);
    for (size_t i = 0; i < more; i++)
        ptq_buffer_printf(out, ", %s", key->choices[asked->more_targets.items[i]]);
    ptq_buffer_printf(out, "%s", more ? "]" : "");
    for (ptq_target_name name = 0; key->choices[name]; name++) {
        if (ptq_target_choose(name, model->format, &target, &(ptq_error){0}) != PTQ_OK)
            continue;
        ptq_buffer_printf(out, "%s%s", joint, key->choices[name]);
        joint = ", ";
    }
    ptq_buffer_printf(out, ", or a list of them\n");
}

static ptq_status check_targets(const ptq_model *model, const ptq_options *asked, ptq_error *err)
{
    const ptq_target *target;

    PTQ_TRY(ptq_target_choose(asked->target, model->format, &target, err));
    for (size_t i = 0; i < asked->more_targets.count; i++)
        PTQ_TRY(ptq_target_choose(asked->more_targets.items[i], model->format, &target, err));
    return PTQ_OK;
}

static const char *output_path(ptq_model *model, ptq_target_name target)
{
    const char *path = ptq_path_without_slash(model->path, &model->arena);
    const char *name = ptq_path_name(path ? path : ""), *dot = strrchr(name, '.');
    const char *extension = ptq_formats[model->format].extension;

    if (!path)
        return NULL;
    if (!extension)
        return ptq_arena_printf(&model->arena, "out/%s-int8%s", name,
                                target != PTQ_TARGET_GGUF &&
                                        ptq_checkpoint_accepts(model, &(ptq_error){0}) == PTQ_OK
                                    ? ""
                                    : ".gguf");
    return ptq_arena_printf(&model->arena, "out/%.*s-int8.%s",
                            (int)(dot ? (size_t)(dot - name) : strlen(name)), name, extension);
}

static ptq_status print_config(ptq_model *model, const ptq_options *asked, ptq_buffer *out,
                               ptq_error *err)
{
    const bool is_decoder = ptq_model_is_decoder(model);
    const bool has_tokens = ptq_token_ids_input(&model->graph->inputs);
    const ptq_options starter = {
        .model = model->path,
        .output = output_path(model, asked->target),
        .calibration = {.data = is_decoder ? "notes.txt"
                                           : ptq_key_find("calibration.data", false)->example,
                        .signature = asked->calibration.signature},
        .text.tokenizer = has_tokens && !is_decoder ? find_tokenizer(model) : NULL,
    };
    const char *previous = "";
    ptq_input_roles roles;
    ptq_image_port image;
    const bool has_images =
        model->graph->inputs.count == 1 && ptq_image_port_find(&model->graph->inputs, &image);

    PTQ_TRY_MEMORY(starter.output, err);
    PTQ_TRY_AT(check_targets(model, asked, err), err, "%s", model->path);
    PTQ_TRY(ptq_input_roles_guess(model->graph, &model->arena, &roles, err));
    ptq_text_line(out, "# A job for `quantize run`. Paths are relative to this file.");
    ptq_text_line(out, "#");
    if (is_decoder)
        ptq_text_line(
            out, "# Put some pages of the kind of text that the model will see into notes.txt.");
    else
        print_recipe(&roles.fed, starter.calibration.data, out);
    if (has_tokens && !is_decoder)
        ptq_buffer_printf(out, "#\n# If the model takes tokens, name a .txt, .jsonl or .csv file "
                               "as the data instead, and fill in `text`.\n");
    if (has_images)
        ptq_buffer_printf(
            out, "#\n# Or name a folder of JPEG or PNG files as the data, and fill in `images`.\n");
    if (roles.takes_audio)
        ptq_buffer_printf(out,
                          "#\n# If the model takes sound, name WAV or FLAC files as the data "
                          "instead,\n# and fill in `audio`%s.\n",
                          roles.states.count ? " and `calibration.state`" : "");
    for (const ptq_key *key = ptq_keys; key->name; key++) {
        const bool of_images = ptq_key_in_section(key, "images");
        const char *value = NULL;

        if (!ptq_key_allowed(key, false) || (of_images && !has_images))
            continue;
        if (ptq_key_in_section(key, "audio") && !roles.takes_audio)
            continue;
        if (ptq_key_in_section(key, "text") && !has_tokens)
            continue;
        if (key->kind == PTQ_KEY_PATH || key->kind == PTQ_KEY_TEXT)
            value = *(const char *const *)((const char *)&starter + key->offset);

        const int indent = open_sections(key->name, previous, out);
        if (key->kind == PTQ_KEY_TARGETS)
            print_target(key, model, asked, out);
        else if (of_images)
            print_image_key(*key, indent, &image.form, out);
        else
            print_key_for_roles(*key, indent, value, &roles, out);
        previous = key->name;
    }
    return ptq_buffer_check(out, err);
}

ptq_status ptq_job_init(const ptq_options *options, ptq_buffer *out, ptq_error *err)
{
    ptq_model *model;

    PTQ_TRY(ptq_model_read(options->model, options->calibration.signature, &model, err));
    const ptq_status status = print_config(model, options, out, err);
    ptq_model_free(model);
    return status;
}
