/* For fit_costs.py: prints the work that the cost model finds in each job that it is given.
 * A heading names the job, the CPU and the model, and each line after it a kernel and its amounts.
 */
#include "config/load.h"
#include "job/stages.h"
#include "plan/cost/work.h"

#include <stdio.h>

#define NAME(name) #name,
static const char *const kinds[] = {PTQ_KERNEL_KINDS(NAME)};
static const char *const forms[] = {PTQ_KERNEL_FORMS(NAME)};

static void print_work(const ptq_work *work)
{
    const ptq_amounts *a = &work->amounts;

    printf("%s %s %g %g %g %g %g %g\n", kinds[work->kind], forms[work->form], a->calls, a->products,
           a->results, a->inputs, a->weights, a->rows);
}

static ptq_status count(const ptq_job *job, ptq_source *source, ptq_data *data, ptq_error *err)
{
    PTQ_TRY(ptq_prepare(job, source, data, err));
    for (int in_float = 0; in_float < 2; in_float++)
        for (ptq_cpu cpu = PTQ_CPU_AVX2; cpu <= PTQ_CPU_VNNI; cpu++) {
            printf("# %s %s %s\n", job->options->source, cpu == PTQ_CPU_AVX2 ? "avx2" : "vnni",
                   in_float ? "float" : "quantized");
            ptq_meter_add_run(
                &(ptq_meter){&source->outline, &data->sizes, cpu, in_float, .tap = print_work});
        }
    return PTQ_OK;
}

int main(int argc, char **argv)
{
    ptq_engine engine = {.kernels = ptq_kernels_for(PTQ_ISA_COUNT)};
    ptq_error err;
    ptq_status status = ptq_pool_create(1, &engine.pool, &err);

    for (int i = 1; i < argc && status == PTQ_OK; i++) {
        ptq_options options = ptq_options_default();
        ptq_report report = {0};
        ptq_source source = {0};
        ptq_data data = {0};

        status = ptq_options_load(&options, argv[i], &err);
        if (status == PTQ_OK)
            status = count(&(ptq_job){&engine, &options, &report}, &source, &data, &err);
        ptq_data_free(&data);
        ptq_source_free(&source);
        ptq_arena_free(&report.arena);
        ptq_options_free(&options);
    }
    ptq_pool_free(engine.pool);
    if (status != PTQ_OK)
        fprintf(stderr, "%s\n", err.message);
    return status != PTQ_OK;
}
