/* The one tile loop: selector, queue, consumer. */
#include "run/call.h"

static dyn_references references_of(dyn_track *track, bool measures) {
    dyn_softmax *softmax = &track->receiver.softmax;
    int64_t blocks = track->exact.blocks + track->light.blocks;
    if (measures && track->tile.sampled && blocks != track->measured_blocks) {
        dyn_softmax_measure(softmax);
        track->measured_blocks = blocks;
    }
    return (dyn_references){.sums = &softmax->sums,
                            .output_squares = softmax->output_squares,
                            .offset_squares = softmax->offset_squares,
                            .rounding = softmax->rounding,
                            .waiting = track->exact.count + track->light.count,
                            .blocks = blocks};
}

static void tally_errors(const dyn_references *references, int rows, dyn_worker *worker) {
    float variances[DYNATTN_MAX_TILE_ROWS];
    dyn_find_relative_variances(references, rows, variances);
    for (int r = 0; r < rows; r++) {
        float dropped = references->sums->dropped[r] / references->sums->sums[r];
        worker->dropped += dropped > 0 ? (int64_t)(fminf(dropped, 1) * DYN_TALLY_ONE) : 0;
        worker->variance += (int64_t)(fminf(variances[r], 4) * DYN_TALLY_ONE);
    }
    worker->is_inexact = true;
}

/* Takes up the track's tile and runs its first keys, or returns false past the unit's last. */
static bool begin_tile(const dyn_call *call, dyn_worker *worker, dyn_track *track) {
    track->tile = (dyn_tile){0};
    track->selection.unit = worker->unit;
    if (!call->selector->begin(&track->selection, track->index, &track->tile))
        return false;
    dyn_lap(&worker->watch, DYN_SELECT);
    track->exact.sampled = track->light.sampled = track->tile.sampled;
    track->receiver.softmax.kept = track->exact.blocks = track->light.blocks = 0;
    track->measured_blocks = -1;
    call->consumer->begin(&track->receiver);
    dyn_queue_add(&track->exact, &track->tile.keys);
    dyn_queue_flush(&track->exact); /* the references start from all of the first keys */
    dyn_lap(&worker->watch, DYN_EXECUTE);
    track->running = track->tile.adaptive;
    return true;
}

/* Runs the keys that are left, and begins the tile again if its selector rejects the result. */
static void end_search(const dyn_call *call, dyn_worker *worker, dyn_track *track) {
    dyn_queue_flush(&track->exact);
    dyn_queue_flush(&track->light);
    dyn_lap(&worker->watch, DYN_EXECUTE);
    track->running = false;
    if (!call->selector->accepts)
        return;
    const dyn_references references = references_of(track, true);
    if (call->selector->accepts(&track->selection, &references))
        return;
    track->selection.attempt++;
    begin_tile(call, worker, track);
}

static void continue_tile(const dyn_call *call, dyn_worker *worker, dyn_track *track) {
    const dyn_references references = references_of(track, !track->tile.settled);
    bool more = call->selector->next(&track->selection, &references, &track->tile);
    dyn_lap(&worker->watch, DYN_SELECT);
    if (!more) {
        end_search(call, worker, track);
        return;
    }
    dyn_queue_add(&track->exact, &track->tile.keys);
    if (track->tile.urgent)
        dyn_queue_flush(&track->exact);
    dyn_queue_add(&track->light, &track->tile.light_keys);
    dyn_lap(&worker->watch, DYN_EXECUTE);
}

static void finish_tile(const dyn_call *call, dyn_worker *worker, dyn_track *track) {
    dyn_receiver *receiver = &track->receiver;
    worker->counts[2 * worker->unit.head->index + 1] += receiver->softmax.kept;
    if (receiver->counts && track->tile.sampled && receiver->softmax.is_inexact) {
        const dyn_references references = references_of(track, true);
        tally_errors(&references, track->tile.rows.rows, worker);
    }
    call->consumer->finish(receiver);
    dyn_lap(&worker->watch, DYN_EXECUTE);
}

void dyn_run_tiles(const dyn_call *call, dyn_worker *worker) {
    for (int index = 0;;) {
        int begun = 0;
        for (; begun < worker->track_count; begun++) {
            dyn_track *track = worker->tracks + begun;
            track->index = index++;
            track->selection.attempt = 0;
            if (!begin_tile(call, worker, track))
                break;
        }
        for (bool any = true; any;) {
            any = false;
            for (dyn_track *track = worker->tracks; track < worker->tracks + begun; track++) {
                if (track->running)
                    continue_tile(call, worker, track);
                any |= track->running;
            }
        }
        for (int i = 0; i < begun; i++)
            finish_tile(call, worker, worker->tracks + i);
        if (begun < worker->track_count)
            return;
    }
}
