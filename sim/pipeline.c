/* Advances every unit by one cycle at a time. Units tick from the last to the first, so a result
 * moves on in the cycle after it was made, and a freed place can be refilled in the same cycle. */
#include "pipeline.h"

const char *const unit_names[UNIT_COUNT] = {"predict", "select", "schedule", "divide"};

/* The rows of one band or window. */
typedef struct extent {
    int64_t head, first_row, rows;
} extent;

static extent extent_of(const pipeline *chip, int64_t number, int64_t per_head, int64_t height) {
    const int64_t first_row = number % per_head * height;
    return (extent){number / per_head, first_row, min64(height, chip->run.work.rows - first_row)};
}

static extent band_extent(const pipeline *chip, int64_t band) {
    return extent_of(chip, band, chip->head_bands, chip->run.design->predict_rows);
}

static extent window_extent(const pipeline *chip, int64_t number) {
    return extent_of(chip, number, chip->head_windows, chip->run.design->window_rows);
}

/* How many rows of FEED_QUERIES reach to the end of `part`. */
static int64_t queries_through(const pipeline *chip, extent part) {
    return part.head * chip->run.work.rows + part.first_row + part.rows;
}

static int64_t bands_through(const pipeline *chip, extent part) {
    return part.head * chip->head_bands +
           ceil_div(part.first_row + part.rows, chip->run.design->predict_rows);
}

static void trace(const pipeline *chip, const char *name, int64_t instance, extent part,
                  int64_t began) {
    if (chip->visit) {
        const dynattn_sim_span span = {name,           instance, part.head,
                                       part.first_row, began,    chip->now + 1};
        chip->visit(chip->user, &span);
    }
}

static void start(const pipeline *chip, unit *self, int64_t cycles) {
    self->active = true;
    self->began = chip->now;
    self->remaining = cycles;
    self->position = 0;
}

static void finish(pipeline *chip, unit_name name, extent part) {
    trace(chip, unit_names[name], 0, part, chip->units[name].began);
    chip->units[name].active = false;
    chip->units[name].done++;
}

/* Whether `count` rows of a feed are in. If not, notes whether DRAM or the buffer is to blame. */
static bool has_arrived(const pipeline *chip, feed_name name, int64_t count, stall *cause) {
    const feed *source = &chip->memory.feeds[name];
    if (source->arrived < count) {
        *cause = source->arrived == source->allowed ? STALL_BUFFER : STALL_MEMORY;
    }
    return source->arrived >= count;
}

/* ---- Loading ---- */

/* Lets loading run as far ahead as there is room for. A window holds a query bank, and a head
 * its resident keys and values, until its last block ends. */
static void open_buffers(pipeline *chip) {
    const layout *buffer = &chip->run.buffer;
    feed *feeds = chip->memory.feeds;
    const int64_t last = min64(chip->executed + chip->run.design->query_banks, chip->windows) - 1;
    feeds[FEED_QUERIES].allowed = queries_through(chip, window_extent(chip, last));

    const int64_t freed = chip->executed / chip->head_windows * buffer->narrow_keys;
    int64_t *keys = &feeds[FEED_KEYS].allowed;
    while (*keys < chip->run.work.heads * buffer->narrow_keys &&
           layout_bytes(buffer, *keys + 1 - freed) <= buffer->capacity) {
        feeds[FEED_VALUES].allowed += *keys % buffer->narrow_keys < buffer->full_keys;
        ++*keys;
    }
}

static void open_staging(pipeline *chip) {
    const int64_t room = chip->run.buffer.staging_keys;
    feed *feeds = chip->memory.feeds;
    feeds[FEED_NARROW_KEYS].allowed = min64(chip->narrow_wanted, chip->narrow_used + room);
    feeds[FEED_STRIPS].allowed = min64(chip->staged_wanted, chip->staged_released + 2 * room);
}

/* ---- Predict and select ---- */

static activity start_band(pipeline *chip) {
    const context *run = &chip->run;
    unit *self = &chip->units[PREDICT];
    if (self->done == run->work.heads * chip->head_bands) {
        return STARVED;
    }
    if (self->done >= chip->units[SELECT].done + INDEX_BANKS) {
        chip->predictor_cause = STALL_SELECT;
        return BLOCKED;
    }
    const extent band = band_extent(chip, self->done);
    if (!has_arrived(chip, FEED_QUERIES, queries_through(chip, band), &chip->predictor_cause)) {
        return chip->predictor_cause == STALL_BUFFER ? BLOCKED : STARVED;
    }
    /* A coupled array predicts only when everything predicted before has been executed. */
    if (run->design->coupled &&
        self->done >= bands_through(chip, window_extent(chip, chip->executed))) {
        return BLOCKED;
    }
    chip->band_keys = keys_seen_by(&run->work, band.first_row + band.rows - 1);
    chip->band_draining = false;
    chip->narrow_wanted += max64(0, chip->band_keys - run->buffer.narrow_keys);
    count_sram(run->report, "predict", chip->band_keys * run->buffer.narrow_bytes * 8,
               buffer_bank_bytes(run->design));
    band_timing *timing = &chip->bands[self->done % INDEX_BANKS];
    *timing = chip->model->time_band(run, band.rows, chip->band_keys);
    start(chip, self, timing->load);
    return BUSY;
}

/* Lets the next keys into the prediction array, if they are there. */
static bool take_keys(pipeline *chip, const band_timing *timing) {
    unit *self = &chip->units[PREDICT];
    const int64_t resident = chip->run.buffer.narrow_keys;
    const int64_t end = min64(self->position + timing->step_keys, chip->band_keys);
    const int64_t staged = max64(0, end - max64(self->position, resident));
    const int64_t loaded = self->done / chip->head_bands * resident + min64(end, resident);
    if (!has_arrived(chip, FEED_KEYS, loaded, &chip->predictor_cause) ||
        !has_arrived(chip, FEED_NARROW_KEYS, chip->narrow_used + staged, &chip->predictor_cause)) {
        return false;
    }
    chip->narrow_used += staged;
    self->remaining = end > self->position ? timing->step_cycles : 1;
    self->position = end;
    if (end == chip->band_keys) {
        self->remaining += timing->drain;
        chip->band_draining = true;
    }
    return true;
}

static activity tick_predict(pipeline *chip) {
    unit *self = &chip->units[PREDICT];
    chip->predictor_cause = STALL_PREDICT;
    const activity state = self->active ? BUSY : start_band(chip);
    if (state != BUSY) {
        return state;
    }
    if (self->remaining == 0 && !take_keys(chip, &chip->bands[self->done % INDEX_BANKS])) {
        return STARVED;
    }
    if (--self->remaining == 0 && chip->band_draining) {
        finish(chip, PREDICT, band_extent(chip, self->done));
    }
    return BUSY;
}

static activity tick_select(pipeline *chip) {
    unit *self = &chip->units[SELECT];
    if (!self->active) {
        if (self->done == chip->units[PREDICT].done) {
            return STARVED;
        }
        start(chip, self, chip->bands[self->done % INDEX_BANKS].select);
    }
    if (--self->remaining == 0) {
        finish(chip, SELECT, band_extent(chip, self->done));
    }
    return BUSY;
}

/* ---- Schedule ---- */

/* Whether the scheduler's next window has all it needs. If not, notes why. */
static bool window_ready(const pipeline *chip, stall *cause) {
    if (chip->units[SCHEDULE].done == chip->windows) {
        *cause = STALL_DRAIN;
        return false;
    }
    const extent part = window_extent(chip, chip->units[SCHEDULE].done);
    if (!chip->model->time_band) {
        return has_arrived(chip, FEED_QUERIES, queries_through(chip, part), cause);
    }
    const int64_t bands = bands_through(chip, part);
    if (chip->units[SELECT].done < bands) {
        *cause = chip->units[PREDICT].done < bands ? STALL_PREDICT : STALL_SELECT;
    }
    return chip->units[SELECT].done >= bands;
}

static dynattn_status plan_window(pipeline *chip) {
    const extent part = window_extent(chip, chip->units[SCHEDULE].done);
    plan *out = &chip->blocks;
    *out = (plan){.blocks = out->blocks, .capacity = out->capacity, .staged_strip = -1};
    dynattn_status status =
        window_load(&chip->rows, chip->run.design, &chip->run.work, part.head, part.first_row);
    if (status == DYNATTN_OK) {
        status = chip->model->plan_window(&chip->run, &chip->rows, out);
        report_add(chip->run.report, "kept", chip->rows.offsets[part.rows]);
        report_add(chip->run.report, "blocks", out->count);
    }
    return status == DYNATTN_OK && out->out_of_memory ? SIM_NO_MEMORY() : status;
}

static int64_t cycles_to_prepare(const plan *blocks, int64_t position) {
    return position < blocks->count ? blocks->blocks[position].prepare : blocks->tail;
}

static void enqueue(pipeline *chip, const block *next) {
    const int64_t place = (chip->queue_first + chip->queue_count++) % chip->run.design->block_queue;
    chip->queue[place] = (issued_block){.window = chip->units[SCHEDULE].done,
                                        .cycles = next->cycles,
                                        .resident_keys = next->resident_keys,
                                        .staged_begin = chip->staged_wanted - next->reused_rows,
                                        .staged_end = chip->staged_wanted + next->fetched_rows};
    chip->staged_wanted += next->fetched_rows;
}

static activity tick_schedule(pipeline *chip) {
    unit *self = &chip->units[SCHEDULE];
    const plan *blocks = &chip->blocks;
    if (!self->active) {
        stall cause;
        if (!window_ready(chip, &cause) || (chip->status = plan_window(chip)) != DYNATTN_OK) {
            return STARVED;
        }
        start(chip, self, max64(1, cycles_to_prepare(blocks, 0)));
    }
    const bool closes_block = self->remaining == 1 && self->position < blocks->count;
    if (closes_block && chip->queue_count == chip->run.design->block_queue) {
        return BLOCKED;
    }
    self->remaining--;
    if (closes_block) {
        enqueue(chip, &blocks->blocks[self->position++]);
        self->remaining = cycles_to_prepare(blocks, self->position);
    }
    if (self->remaining == 0) {
        finish(chip, SCHEDULE, window_extent(chip, self->done));
    }
    return BUSY;
}

/* ---- Execute ---- */

/* Whether the block at the front of the queue can start. If not, notes why. */
static bool block_ready(const pipeline *chip, stall *cause) {
    if (chip->queue_count == 0) {
        if (!chip->units[SCHEDULE].active) {
            window_ready(chip, cause);
        }
        return false;
    }
    const issued_block *next = &chip->queue[chip->queue_first];
    if (next->window >= chip->units[DIVIDE].done + chip->run.design->output_banks) {
        *cause = STALL_OUTPUT;
        return false;
    }
    const layout *buffer = &chip->run.buffer;
    const int64_t head = next->window / chip->head_windows, keys = next->resident_keys;
    return (keys == 0 ||
            (has_arrived(chip, FEED_KEYS, head * buffer->narrow_keys + keys, cause) &&
             has_arrived(chip, FEED_VALUES, head * buffer->full_keys + keys, cause))) &&
           has_arrived(chip, FEED_STRIPS, next->staged_end, cause);
}

/* Gives at most one block to the lowest free array. Returns why the others stay idle. */
static stall dispatch(pipeline *chip) {
    stall cause = STALL_SCHEDULE;
    if (chip->running < chip->run.design->arrays && block_ready(chip, &cause)) {
        issued_block *array = chip->arrays;
        while (array->cycles > 0) {
            array++;
        }
        *array = chip->queue[chip->queue_first];
        array->began = chip->now;
        chip->running++;
        chip->queue_count--;
        chip->queue_first = (chip->queue_first + 1) % chip->run.design->block_queue;
        block_ready(chip, &cause);
    }
    return cause;
}

static void tick_execute(pipeline *chip) {
    chip->idle_cause = dispatch(chip);
    chip->idle = chip->run.design->arrays - chip->running;
    chip->busy += chip->running;

    /* Whatever comes before the oldest unfinished block is no longer needed. */
    int64_t oldest_window = chip->units[SCHEDULE].done, oldest_staged = INT64_MAX;
    if (chip->queue_count > 0) {
        oldest_window = chip->queue[chip->queue_first].window;
        oldest_staged = chip->queue[chip->queue_first].staged_begin;
    }
    for (int64_t i = 0; i < chip->run.design->arrays; i++) {
        issued_block *array = &chip->arrays[i];
        if (array->cycles > 0 && --array->cycles == 0) {
            trace(chip, "execute", i, window_extent(chip, array->window), array->began);
            chip->running--;
        } else if (array->cycles > 0) {
            oldest_window = min64(oldest_window, array->window);
            oldest_staged = min64(oldest_staged, array->staged_begin);
        }
    }
    if (oldest_staged != INT64_MAX) {
        chip->staged_released = oldest_staged;
    }
    if (oldest_window > chip->executed) {
        chip->executed = oldest_window;
        open_buffers(chip);
    }
}

/* ---- Divide ---- */

static activity tick_divide(pipeline *chip) {
    unit *self = &chip->units[DIVIDE];
    feed *output = &chip->memory.feeds[FEED_OUTPUT];
    if (!self->active) {
        if (self->done == chip->executed) {
            return STARVED;
        }
        start(chip, self, DIVIDE_LATENCY + divide_row_cycles(&chip->run));
    }
    if (self->remaining == 1 && output->allowed - output->issued == OUTPUT_QUEUE_ROWS) {
        return BLOCKED;
    }
    if (--self->remaining == 0) {
        output->allowed++;
        self->remaining = divide_row_cycles(&chip->run);
        const extent part = window_extent(chip, self->done);
        if (++self->position == part.rows) {
            finish(chip, DIVIDE, part);
        }
    }
    return BUSY;
}

static bool finished(const pipeline *chip) {
    const workload *work = &chip->run.work;
    const feed *feeds = chip->memory.feeds;
    return feeds[FEED_OUTPUT].arrived == work->heads * work->rows &&
           feeds[FEED_KEYS].arrived == work->heads * chip->run.buffer.narrow_keys &&
           feeds[FEED_VALUES].arrived == work->heads * chip->run.buffer.full_keys;
}

dynattn_status pipeline_run(pipeline *chip) {
    open_buffers(chip);
    for (; chip->status == DYNATTN_OK && !finished(chip); chip->now++) {
        chip->units[DIVIDE].cycles[tick_divide(chip)]++;
        tick_execute(chip);
        chip->units[SCHEDULE].cycles[tick_schedule(chip)]++;
        if (chip->model->time_band) {
            chip->units[SELECT].cycles[tick_select(chip)]++;
            chip->units[PREDICT].cycles[tick_predict(chip)]++;
        }
        const stall cause = chip->idle_cause;
        chip->stalls[cause == STALL_PREDICT ? chip->predictor_cause : cause] += chip->idle;
        open_staging(chip);
        dram_tick(&chip->memory, chip->now);
    }
    return chip->status;
}
