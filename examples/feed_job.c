/* Runs a job on samples from standard input: raw float32 values, in the shape of the model's input.
 *
 *     feed_job job.yaml < samples.bin */
#include <ptq/ptq.h>

#include <stdio.h>
#include <stdlib.h>

static ptq_status push_samples(ptq_context *context, ptq_session *session)
{
    const ptq_spec *input = ptq_specs_input(ptq_session_specs(session), 0);
    const int rank = input ? input->rank : 0;
    ptq_status status = PTQ_OK;
    int64_t shape[8];
    size_t count = 1;

    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = input->shape[axis] > 0 ? input->shape[axis] : 1;
        count *= (size_t)shape[axis];
    }

    float *values = calloc(count, sizeof *values);
    const ptq_view view = {
        .data = values, .type = PTQ_ELEMENT_FLOAT32, .rank = rank, .shape = shape};
    while (values && status == PTQ_OK && fread(values, sizeof *values, count, stdin) == count)
        status = ptq_session_push(context, session, PTQ_FOR_CALIBRATION, &view, 1);
    free(values);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: feed_job job.yaml < samples.bin\n", stderr);
        return 2;
    }

    ptq_context *context = ptq_context_create();
    ptq_config *config = NULL;
    ptq_session *session = NULL;
    ptq_report *report = NULL;
    ptq_field *fields = NULL;
    int outcome = 2;

    if (ptq_config_create(context, &config) || ptq_config_load(context, config, argv[1]) ||
        ptq_session_open(context, config, &session) || push_samples(context, session) ||
        ptq_session_finish(context, session, NULL, &report) ||
        ptq_report_fields(context, report, &fields)) {
        fprintf(stderr, "%s\n", ptq_context_error(context));
    } else {
        printf("%s: %.1f dB from %.0f samples\n", ptq_field_text(ptq_field_find(fields, "output")),
               ptq_field_number(ptq_field_find(fields, "outputs.0.sqnr_db")),
               ptq_field_number(ptq_field_find(fields, "calibration.samples")));
        outcome = !ptq_report_passed(report);
    }
    ptq_field_free(fields);
    ptq_report_free(report);
    ptq_session_free(session);
    ptq_config_free(config);
    ptq_context_free(context);
    return outcome;
}
