/* Where a job's statistics come from: its samples, a file or a memo. And `quantize calibrate`. */
#include "calibration/collect.h"
#include "calibration/merge.h"
#include "config/fingerprint.h"
#include "job/job.h"
#include "job/memo.h"
#include "job/state.h"
#include "job/stream.h"

#include <inttypes.h>

/* Files store it, so a new setting may enter it only where that is given. */
static ptq_digest digest_of_running(const ptq_job *job)
{
    ptq_digest digest = {0};

    ptq_digest_add_text(&digest, job->options->calibration.signature);
    ptq_digest_add_number(&digest, job->widened ? 1 + job->options->interface : 0);
    ptq_pairs_digest(&job->options->calibration.state, &digest);
    return digest;
}

/* Every tensor, since the scheme that will use them is not known. */
static ptq_status gather_all(ptq_job *job, const bool *skipped, ptq_ledger *ledger, ptq_error *err)
{
    const ptq_graph *graph = job->own.graph;
    ptq_statistics all = {0};
    ptq_status status = ptq_statistics_create(&all, graph, NULL, err);

    if (status == PTQ_OK)
        status = ptq_collect(&all,
                             &(ptq_collection){graph, job->reference.program, job->calibration,
                                               skipped, &job->recall},
                             job->engine, err);
    ptq_arena_adopt(&ledger->arena, &all.arena);
    PTQ_TRY(status);
    ledger->provenance.samples = all.samples;
    return ptq_ledger_list(ledger, &all, graph, err);
}

static ptq_status read_ledger(const ptq_job *job, ptq_ledger *ledger, ptq_error *err)
{
    const char *path = job->options->calibration.statistics;
    const ptq_provenance *provenance = &ledger->provenance;

    PTQ_TRY(ptq_ledger_load(ledger, path, err));
    if (!ptq_digest_equal(provenance->model, ptq_model_digest(job->reference.model)))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: these statistics are of another model than %s; calibrate again", path,
                        job->options->model);
    if (!ptq_digest_equal(provenance->running, digest_of_running(job)))
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: these statistics are of the model run with another signature, state "
                        "or float type; calibrate with this config",
                        path);
    if (provenance->shard.count != 1)
        return ptq_fail(err, PTQ_ERR_DATA,
                        "%s: it is only shard %" PRIu32 "/%" PRIu32
                        "; join all the shards with 'quantize merge'",
                        path, provenance->shard.index, provenance->shard.count);
    return PTQ_OK;
}

static ptq_status fill(ptq_basis *basis, const ptq_ledger *ledger, ptq_error *err)
{
    PTQ_TRY(ptq_ledger_fill(ledger, &basis->statistics, basis->graph, err));
    return ptq_refuse_constant_data(&basis->statistics, basis->graph, err);
}

static ptq_status fill_from_file(ptq_job *job, ptq_ledger *ledger, ptq_error *err)
{
    PTQ_TRY(read_ledger(job, ledger, err));
    PTQ_TRY_AT(fill(&job->own, ledger, err), err, "%s", job->options->calibration.statistics);
    job->report->calibration_samples = ledger->provenance.samples;
    return PTQ_OK;
}

static ptq_status fill_through_memo(ptq_job *job, const bool *held, ptq_ledger *ledger,
                                    ptq_error *err)
{
    ptq_memo *memo = job->options->memo;
    ptq_digest variant = digest_of_running(job);

    ptq_digest_add(&variant, held, ptq_samples_count(job->calibration));
    PTQ_EACH_NODE_DEEP (node, job->own.graph)
        ptq_digest_add_text(&variant, node->op);
    if (!memo->recall_statistics(memo, variant, ledger)) {
        PTQ_TRY(gather_all(job, held, ledger, err));
        memo->keep_statistics(memo, variant, ledger);
    }
    return fill(&job->own, ledger, err);
}

static ptq_status fill_from_samples(ptq_job *job, ptq_basis *basis, const ptq_program *program,
                                    const bool *held, ptq_ledger *ledger, ptq_error *err)
{
    if (basis == &job->own && job->options->memo)
        return fill_through_memo(job, held, ledger, err);

    const ptq_collection collection = {basis->graph, program, job->calibration, held,
                                       basis == &job->own ? &job->recall : NULL};
    PTQ_TRY(ptq_collect(&basis->statistics, &collection, job->engine, err));
    return ptq_refuse_constant_data(&basis->statistics, basis->graph, err);
}

ptq_status ptq_job_gather(ptq_job *job, ptq_basis *basis, const ptq_program *program,
                          const bool *held, ptq_error *err)
{
    const bool from_file = basis == &job->own && job->options->calibration.statistics;
    ptq_ledger ledger = {0};
    const ptq_status status = from_file
                                  ? fill_from_file(job, &ledger, err)
                                  : fill_from_samples(job, basis, program, held, &ledger, err);

    ptq_arena_free(&ledger.arena);
    if (status != PTQ_OK && !from_file)
        ptq_error_locate(err, "calibrating on %s", job->options->calibration.data);
    return status;
}

static ptq_status digest_first_sample(ptq_job *job, const ptq_samples *samples, ptq_digest *digest,
                                      ptq_error *err)
{
    const size_t count = job->own.graph->inputs.count;
    ptq_tensor *inputs;

    PTQ_NEW(inputs, &job->arena, count, err);
    PTQ_TRY(ptq_samples_read_sound(samples, 0, &job->arena, inputs, err));
    for (size_t i = 0; i < count; i++)
        ptq_digest_add(digest, inputs[i].data, ptq_tensor_bytes(&inputs[i]));
    return PTQ_OK;
}

/* The first sample tells one data set from another. A fault in it is for its own shard to report.
 */
static ptq_status digest_data(ptq_job *job, ptq_digest *digest, ptq_error *err)
{
    const ptq_sample_range share = ptq_samples_share(job->calibration);
    ptq_samples *first = NULL;

    if (share.first == 0 && share.end > 0)
        return digest_first_sample(job, job->calibration, digest, err);
    ptq_samples_spec spec = ptq_job_samples_spec(job, job->options->calibration.data);
    spec.limit = 1;
    ptq_status status =
        ptq_stream_open(&spec, job->options, &job->reference, job->engine, &first, err);
    if (status == PTQ_OK)
        status = digest_first_sample(job, first, digest, err);
    ptq_samples_close(first);
    return status == PTQ_ERR_DATA ? PTQ_OK : status;
}

static ptq_status calibrate(ptq_job *job, ptq_ledger *ledger, ptq_error *err)
{
    const ptq_options *options = job->options;

    PTQ_TRY(ptq_job_prepare(job, err));
    if (job->report->dry_run)
        return PTQ_OK;
    ledger->provenance = (ptq_provenance){ptq_model_digest(job->reference.model),
                                          digest_of_running(job), .shard = job->shard};
    PTQ_TRY_AT(gather_all(job, NULL, ledger, err), err, "calibrating on %s",
               options->calibration.data);
    PTQ_TRY(digest_data(job, &ledger->provenance.data, err));
    /* One shard's samples may well be constant, so only the whole is held to that. */
    if (job->shard.count == 1) {
        bool *inputs_alone;

        PTQ_NEW(inputs_alone, &job->arena, job->own.graph->values.count, err);
        PTQ_TRY(ptq_statistics_create(&job->own.statistics, job->own.graph, inputs_alone, err));
        PTQ_TRY_AT(fill(&job->own, ledger, err), err, "%s", options->calibration.data);
    }
    return ptq_ledger_save(ledger, options->output, err);
}

ptq_status ptq_job_calibrate(const ptq_engine *engine, const ptq_options *options, ptq_shard shard,
                             const char *path, bool dry_run, ptq_report *report, ptq_error *err)
{
    const ptq_options defaults = ptq_options_default();
    ptq_options narrowed = *options;
    ptq_job job = {.engine = engine, .options = &narrowed, .report = report, .shard = shard};
    ptq_ledger ledger = {0};

    if (options->model && !options->calibration.data)
        return ptq_fail(err, PTQ_ERR_CONFIG,
                        "%s: there are no samples; set calibration.data or pass --data",
                        options->source ? options->source : options->model);
    if (options->check.data && ptq_path_same(options->check.data, path))
        return ptq_fail(err, PTQ_ERR_CONFIG, "%s: it is check.data; choose another path", path);
    narrowed.output = path;
    narrowed.effort = PTQ_EFFORT_FAST;
    narrowed.calibration.statistics = NULL;
    narrowed.check = defaults.check;
    narrowed.report = defaults.report;
    report->dry_run = dry_run;

    const ptq_status status = calibrate(&job, &ledger, err);
    ptq_arena_free(&ledger.arena);
    ptq_job_discard(&job);
    return status;
}

ptq_status ptq_job_merge(const char *const *paths, size_t count, const char *output, bool dry_run,
                         ptq_error *err)
{
    ptq_ledger ledger = {0};
    ptq_status status = ptq_ledger_merge_files(&ledger, paths, count, err);

    if (status == PTQ_OK && !dry_run)
        status = ptq_ledger_save(&ledger, output, err);
    ptq_arena_free(&ledger.arena);
    return status;
}
