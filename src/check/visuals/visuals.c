#include "check/visuals/visuals.h"

#include "data/images/files.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_GRIDS = 6 };

/* One of the worst images so far. It has an arena of its own, since a worse one may replace it. */
typedef struct ranked {
    double loss; /* 0 for a free place */
    size_t row;
    ptq_picture picture;
    ptq_arena arena;
} ranked;

typedef struct collector {
    ptq_arena arena;
    const ptq_trial *trial;
    const ptq_options *options;
    size_t threads;

    size_t grid_outputs[MOST_GRIDS], grid_count;
    ptq_score_grid *grids; /* each thread's, end to end */

    ptq_image_port image;
    size_t places; /* for each thread; 0 for no pictures */
    ranked *worst;
} collector;

static int worst_first(const void *first, const void *second)
{
    const ranked *a = first, *b = second;

    if (a->loss != b->loss)
        return a->loss > b->loss ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static const char *name_of(const collector *self, size_t sample, size_t images, size_t image,
                           ptq_arena *arena)
{
    const ptq_samples *samples = self->trial->samples;

    if (ptq_samples_are_images(samples))
        return ptq_arena_printf(arena, "%s",
                                ptq_image_path_of_row(samples, sample * images + image));
    if (images == 1)
        return ptq_samples_name(samples, sample, arena);
    return ptq_arena_printf(arena, "%s: image %zu", ptq_samples_place(samples, sample).text, image);
}

static ptq_status offer_image(collector *self, const ptq_compared_sample *seen, size_t image,
                              ptq_error *err)
{
    const ptq_values *outputs = &self->trial->reference.graph->outputs;
    const size_t images = ptq_image_port_batch(&self->image, seen->inputs).images;
    ranked *places = &self->worst[seen->worker * self->places], *last = &places[self->places - 1];
    ranked offered = {.row = seen->sample * images + image};
    ptq_overlay overlay;

    PTQ_TRY(ptq_overlay_find(seen, outputs->count, images, image, &overlay, err));
    offered.loss = overlay.loss;
    if (!(offered.loss > 0) || worst_first(&offered, last) > 0)
        return PTQ_OK;
    ptq_arena_free(&last->arena);
    *last = offered;

    const ptq_picture_source source = {
        &self->image, seen->inputs, image,
        ptq_samples_are_images(self->trial->samples) ? &self->options->images : NULL};
    PTQ_TRY(ptq_picture_draw(&source, &overlay, seen->scratch, &last->arena, &last->picture, err));
    last->picture.name = name_of(self, seen->sample, images, image, &last->arena);
    PTQ_TRY_MEMORY(last->picture.name, err);
    qsort(places, self->places, sizeof *places, worst_first);
    return PTQ_OK;
}

static ptq_status observe(void *user, const ptq_compared_sample *seen, ptq_error *err)
{
    collector *self = user;
    const size_t images =
        self->places ? ptq_image_port_batch(&self->image, seen->inputs).images : 0;

    for (size_t i = 0; i < self->grid_count; i++) {
        ptq_score_grid *grid = &self->grids[seen->worker * self->grid_count + i];
        const ptq_output_pair *pair = &seen->pairs[self->grid_outputs[i]];

        if (pair->view->detector)
            PTQ_TRY(ptq_score_grid_add_detections(grid, seen->detector_run, seen->scratch, err));
        else
            ptq_score_grid_add(grid, pair);
    }
    for (size_t i = 0; i < images; i++)
        PTQ_TRY(offer_image(self, seen, i, err));
    return PTQ_OK;
}

/* A detector has one grid, of its detections. */
static bool has_scores(const ptq_trial *trial, size_t output)
{
    const ptq_output_view *view = &trial->views[output];

    if (trial->detector && trial->detector->words[output])
        return view->detector;
    return view->rule == PTQ_HIGHEST_SCORE || view->rule == PTQ_OVER_THRESHOLD;
}

static ptq_status plan_grids(collector *self, ptq_error *err)
{
    const ptq_values *outputs = &self->trial->reference.graph->outputs;

    for (size_t i = 0; i < outputs->count && self->grid_count < MOST_GRIDS; i++)
        if (has_scores(self->trial, i))
            self->grid_outputs[self->grid_count++] = i;
    PTQ_NEW(self->grids, &self->arena, self->threads * self->grid_count, err);
    for (size_t i = 0; i < self->threads * self->grid_count; i++) {
        const size_t output = self->grid_outputs[i % self->grid_count];
        const ptq_output_view *view = &self->trial->views[output];
        const char *name = outputs->items[output]->name;
        const double given = ptq_options_of_output(self->options, name).threshold;

        self->grids[i].output = name;
        self->grids[i].of_detections = view->detector;
        self->grids[i].threshold = view->detector ? view->detector->threshold
                                   : isnan(given) ? 0.5
                                                  : given;
    }
    return PTQ_OK;
}

static ptq_status plan_pictures(collector *self, ptq_error *err)
{
    const size_t places = (size_t)self->options->report.pictures;

    if (!ptq_image_port_find(&self->trial->reference.graph->inputs, &self->image))
        return PTQ_OK;
    PTQ_NEW(self->worst, &self->arena, self->threads * places, err);
    self->places = places;
    return PTQ_OK;
}

static ptq_status merge(collector *self, ptq_arena *kept, ptq_visuals *visuals, ptq_error *err)
{
    for (size_t i = 0; i < self->grid_count; i++) {
        ptq_score_grid *grid = &self->grids[i];

        for (size_t thread = 1; thread < self->threads; thread++)
            for (size_t cell = 0; cell < PTQ_COUNT(grid->counts); cell++)
                grid->counts[cell] += grid[thread * self->grid_count].counts[cell];
        PTQ_TRY_MEMORY(grid->output = ptq_arena_printf(kept, "%s", grid->output), err);
        PTQ_PUSH(visuals->score_grids, kept, err, *grid);
    }
    if (self->places)
        qsort(self->worst, self->threads * self->places, sizeof *self->worst, worst_first);
    for (size_t i = 0; i < self->places && self->worst[i].loss > 0; i++) {
        ptq_arena_adopt(kept, &self->worst[i].arena);
        PTQ_PUSH(visuals->pictures, kept, err, self->worst[i].picture);
    }
    return PTQ_OK;
}

ptq_status ptq_compare_with_visuals(const ptq_trial *trial, const ptq_options *options,
                                    const ptq_engine *engine, ptq_arena *arena,
                                    ptq_comparison *comparison, ptq_arena *kept,
                                    ptq_visuals *visuals, ptq_error *err)
{
    collector self = {.trial = trial, .options = options, .threads = ptq_pool_size(engine->pool)};
    ptq_trial observed = *trial;
    ptq_status status = plan_grids(&self, err);

    observed.observer = (ptq_sample_observer){observe, &self};
    *visuals = (ptq_visuals){0};
    if (status == PTQ_OK)
        status = plan_pictures(&self, err);
    if (status == PTQ_OK)
        status = ptq_compare(&observed, engine, arena, comparison, err);
    if (status == PTQ_OK)
        status = merge(&self, kept, visuals, err);
    for (size_t i = 0; i < self.threads * self.places; i++)
        ptq_arena_free(&self.worst[i].arena);
    ptq_arena_free(&self.arena);
    if (status != PTQ_OK || !trial->quantized_samples)
        return status;
    return ptq_trace_streams(trial, comparison, kept, &visuals->traces, err);
}
