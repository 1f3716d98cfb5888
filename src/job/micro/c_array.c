#include "job/micro/c_array.h"

#include "base/files/mapping.h"
#include "formats/tflite/c_array.h"
#include "job/stages.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ptq_status ptq_c_array_may_write(const ptq_options *options, const ptq_model *model, ptq_error *err)
{
    const char *path = options->c_array;
    struct stat status;

    if (!path)
        return PTQ_OK;
    if (!ptq_tflite_can_be_c_array(model))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: c_array is for TFLite models, and %s is %s; leave out that key",
                        ptq_config_name(options), options->model, ptq_formats[model->format].name);
    if (stat(path, &status) == 0 ? !S_ISREG(status.st_mode) : !*ptq_path_name(path))
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: c_array is %s, which is no file to write; name one, such as model.h",
                        ptq_config_name(options), path);
    return PTQ_OK;
}

static ptq_status write_staged(const char *path, const ptq_buffer *text, ptq_staging *staging,
                               ptq_error *err)
{
    ptq_sink sink;

    PTQ_TRY(ptq_staging_open(staging, path, err));
    PTQ_TRY_AT(ptq_sink_open(&sink, staging->path, err), err, "%s", path);
    ptq_sink_write(&sink, text->data, text->size);
    PTQ_TRY_AT(ptq_sink_close(&sink, err), err, "%s", path);
    return PTQ_OK;
}

static ptq_status tell_report(const char *path, ptq_report *report, ptq_error *err)
{
    const char *compiler = report->footprint.compiler;

    PTQ_TRY_MEMORY(report->c_array = ptq_arena_printf(&report->arena, "%s", path), err);
    if (!compiler)
        return PTQ_OK;
    return ptq_warn(report, false, err,
                    "the C array is the model before %s, which runs on the CPU; for the NPU, embed "
                    "what %s makes of the output, and take only the scales and shapes from it",
                    compiler, compiler);
}

ptq_status ptq_c_array_stage(const char *path, const char *model_path, ptq_report *report,
                             ptq_staging *staging, ptq_error *err)
{
    ptq_c_array array = {ptq_path_name(path), .arena_bytes = report->footprint.arena_bytes,
                         .compiler = report->footprint.compiler};
    ptq_buffer text = {0};

    PTQ_TRY(ptq_file_map(model_path, PTQ_ERR_IO, &array.model, err));

    ptq_status status = ptq_tflite_print_c_array(&array, &text, err);
    if (status == PTQ_OK)
        status = write_staged(path, &text, staging, err);
    ptq_buffer_free(&text);
    ptq_file_unmap(&array.model);
    return status == PTQ_OK ? tell_report(path, report, err) : status;
}

ptq_status ptq_c_array_remove(const char *path, ptq_error *err)
{
    if (unlink(path) == 0 || errno == ENOENT || errno == ENOTDIR)
        return PTQ_OK;
    return ptq_fail(err, PTQ_ERR_IO, "%s: cannot remove this earlier C array: %s", path,
                    strerror(errno));
}
