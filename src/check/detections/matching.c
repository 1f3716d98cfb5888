#include "check/detections/matching.h"

#include "check/decisions.h"

/* Matching takes the square of this. */
enum { MOST_DETECTIONS = 1000 };

static void find_partner(ptq_matching *matching, size_t index)
{
    const double least_iou = 0.5;
    const ptq_detection *want = &matching->of_float.items[index];
    const ptq_detections *others = &matching->of_quantized;
    size_t best = 0;
    double best_iou = 0;

    for (size_t i = 0; i < others->count; i++) {
        if (matching->quantized_partners[i] || others->items[i].category != want->category)
            continue;

        const double iou = ptq_box_iou(want->box, others->items[i].box);
        if (iou > best_iou) {
            best = i;
            best_iou = iou;
        }
    }
    if (best_iou < least_iou)
        return;
    matching->float_partners[index] = &others->items[best];
    matching->quantized_partners[best] = want;
}

/* A box without an area could match nothing, not even itself. */
static ptq_status detect(const ptq_detector_run *run, ptq_detection_query query, ptq_arena *arena,
                         ptq_detections *found, ptq_error *err)
{
    size_t kept = 0;

    PTQ_TRY(ptq_detect(run, query, arena, found, err));
    for (size_t i = 0; i < found->count; i++)
        if (ptq_box_area(found->items[i].box) > 0)
            found->items[kept++] = found->items[i];
    found->count = kept;
    return PTQ_OK;
}

/* A detection without a partner had at most the threshold's score in the other model. */
static void add_to_tally(const ptq_matching *m, double threshold, ptq_detection_tally *tally)
{
    const double clear = ptq_clear_chance(threshold);

    for (size_t i = 0; i < m->of_float.count; i++) {
        const ptq_detection *want = &m->of_float.items[i], *got = m->float_partners[i];
        const double score = want->score, miss = score - (got ? got->score : threshold);
        const double iou = got ? ptq_box_iou(want->box, got->box) : 0;
        const double moved = got ? score * (1 - iou) : 0;

        ptq_energy_add(&tally->energy, (ptq_energy){score * score, miss * miss + moved * moved});
        tally->clear += score > clear;
        tally->lost += score > clear && !got;
        tally->iou_sum += score > clear ? iou : 0;
    }
    for (size_t i = 0; i < m->of_quantized.count; i++) {
        const double score = m->of_quantized.items[i].score;

        if (m->quantized_partners[i])
            continue;
        tally->energy.noise += (score - threshold) * (score - threshold);
        tally->added += score > clear;
    }
    tally->energy.signal = PTQ_MAX(tally->energy.signal, threshold * threshold);
}

ptq_status ptq_match_detections(const ptq_detector_run *run, size_t image, double threshold,
                                ptq_arena *arena, ptq_matching *matching, ptq_error *err)
{
    ptq_detection_query query = {PTQ_FLOAT_MODEL, image, threshold, MOST_DETECTIONS};
    ptq_matching m = {0};

    PTQ_TRY(detect(run, query, arena, &m.of_float, err));
    query.model = PTQ_QUANTIZED_MODEL;
    PTQ_TRY(detect(run, query, arena, &m.of_quantized, err));
    PTQ_NEW(m.float_partners, arena, m.of_float.count, err);
    PTQ_NEW(m.quantized_partners, arena, m.of_quantized.count, err);
    for (size_t i = 0; i < m.of_float.count; i++)
        find_partner(&m, i);
    add_to_tally(&m, threshold, &m.tally);
    *matching = m;
    return PTQ_OK;
}

ptq_status ptq_tally_detections(const ptq_detector_run *run, ptq_arena *scratch,
                                ptq_detection_tally *tally, ptq_error *err)
{
    const double threshold = run->detector->threshold;

    for (size_t image = 0; image < run->batch.images; image++) {
        ptq_matching matching;

        PTQ_TRY(ptq_match_detections(run, image, threshold, scratch, &matching, err));
        add_to_tally(&matching, threshold, tally);
    }
    return PTQ_OK;
}
