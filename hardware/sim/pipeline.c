/* The clock, and the schedule, execute and divide units of pipeline.h, a cycle at a time. */
#include "pipeline.h"

const char *const unit_names[UNIT_COUNT] = {"predict", "select", "schedule", "divide"};

void trace(const pipeline *chip, const char *name, int64_t instance, const job *task,
           int64_t began) {
    if (chip->visit) {
        const pass rows = task->select.rows > 0 ? task->select : task->sum;
        const dynattn_sim_span span = {name,           instance, task->head,
                                       rows.first_row, began,    chip->now + 1};
        chip->visit(chip->user, &span);
    }
}

/* ---- Schedule ---- */

static dynattn_status plan_job(pipeline *chip, const job *task) {
    plan *out = &chip->blocks;
    *out = (plan){.blocks = out->blocks, .capacity = out->capacity};
    dynattn_status status = window_load(&chip->rows, chip->run.design, &chip->run.work, task);
    if (status == DYNATTN_OK) {
        status = chip->model->plan_window(&chip->run, &chip->rows, out);
        report_add(chip->run.report, "kept", chip->rows.offsets[chip->rows.rows]);
        report_add(chip->run.report, "blocks", out->count);
    }
    return status == DYNATTN_OK && out->out_of_memory ? SIM_NO_MEMORY() : status;
}

static int64_t cycles_to_prepare(const plan *blocks, int64_t position) {
    return position < blocks->count ? blocks->blocks[position].prepare : blocks->tail;
}

/* Ends a step of the scheduler, which completes a block, the job, or both. */
static void close_block(pipeline *chip) {
    unit *self = &chip->units[SCHEDULE];
    round_in_flight *open = &chip->open_round;
    if (self->position < chip->blocks.count) {
        open->blocks++;
        open->cycles = max64(open->cycles, chip->blocks.blocks[self->position++].cycles);
        self->remaining = cycles_to_prepare(&chip->blocks, self->position);
    }
    open->job = chip->was.scheduled;
    open->ends_job = self->remaining == 0;
    if (open->ends_job) {
        trace(chip, unit_names[SCHEDULE], 0, &job_at(chip, open->job)->task, self->began);
        self->active = false;
        chip->is.scheduled++;
    }
    if (open->ends_job || open->blocks == round_blocks(chip->run.design)) {
        open->cycles = max64(open->cycles, 1); /* a job may end in a round with no block */
        chip->queue[chip->is.pushed++ % chip->queue_room] = *open;
        *open = (round_in_flight){0};
    }
}

static activity tick_schedule(pipeline *chip) {
    unit *self = &chip->units[SCHEDULE];
    const counts *was = &chip->was;
    if (!self->active) {
        if (was->scheduled == min64(was->predicted, was->fetched) ||
            (chip->status = plan_job(chip, &job_at(chip, was->scheduled)->task)) != DYNATTN_OK) {
            return STARVED;
        }
        self->active = true;
        self->began = chip->now;
        self->position = 0;
        self->remaining = chip->blocks.lead + max64(1, cycles_to_prepare(&chip->blocks, 0));
        return BUSY;
    }
    if (was->pushed - was->popped == chip->queue_room) {
        return BLOCKED;
    }
    if (--self->remaining == 0) {
        close_block(chip);
    }
    return BUSY;
}

/* ---- Execute ---- */

/* The cycles from a round's start until the arrays take its slots out of the queue, since each
 * array of a round reads the key buffer a cycle ahead of the next. */
static int64_t cycles_to_load(const pipeline *chip) {
    return round_blocks(chip->run.design) + 2;
}

static int64_t sets_of_arrays(const pipeline *chip) {
    return chip->run.design->arrays / round_blocks(chip->run.design);
}

/* Why no round is ready for the arrays. */
static stall why_idle(const pipeline *chip) {
    const counts *was = &chip->was;
    if (was->scheduled == was->issued) {
        return chip->fetch.state == FINISHED  ? STALL_DRAIN
               : chip->fetch.state == WAITING ? STALL_BUFFER
                                              : STALL_MEMORY;
    }
    if (was->scheduled == was->predicted) {
        return was->predicted < was->streamed ? STALL_SELECT
               : chip->lacks_keys             ? STALL_MEMORY
                                              : STALL_PREDICT;
    }
    return was->scheduled == was->fetched ? STALL_MEMORY : STALL_SCHEDULE;
}

/* Gives at most one round to the lowest free set of arrays. Returns why the others stay idle. */
static stall dispatch(pipeline *chip) {
    const counts *was = &chip->was;
    if (was->started == was->pushed) {
        return why_idle(chip);
    }
    round_in_flight *next = &chip->queue[was->started % chip->queue_room];
    job_in_flight *entry = job_at(chip, next->job);
    const bool opens = !entry->begun && entry->task.first_key == 0 && entry->task.select.rows > 0;
    if (opens && was->opened == was->divided + chip->run.design->output_banks) {
        return STALL_OUTPUT;
    }
    for (int64_t i = 0; i < sets_of_arrays(chip); i++) {
        if (chip->running[i].cycles == 0) {
            next->began = chip->now;
            chip->running[i] = *next;
            chip->is.started++;
            chip->is.opened += opens;
            entry->begun = true;
            entry->launched = next->ends_job;
            /* The last sum reaches its accumulator three cycles after the arrays' last step. */
            entry->executed_at =
                max64(entry->executed_at, chip->now + next->cycles + cycles_to_load(chip) + 3);
            report_add(chip->run.report, "rounds", next->blocks > 0);
            break;
        }
    }
    return STALL_SCHEDULE;
}

static void retire(pipeline *chip) {
    const counts *was = &chip->was;
    if (was->popped < was->started &&
        chip->now >= chip->queue[was->popped % chip->queue_room].began + cycles_to_load(chip)) {
        chip->is.popped++;
    }
    const job_in_flight *oldest = job_at(chip, was->executed);
    if (was->executed < was->scheduled && oldest->launched && chip->now >= oldest->executed_at) {
        chip->is.executed++;
        chip->is.closed += oldest->task.last_page && oldest->task.select.rows > 0;
        chip->is.used_strips -= oldest->task.frees_page ? chip->run.buffer.page_strips : 0;
    }
}

static void tick_execute(pipeline *chip) {
    const stall cause = dispatch(chip);
    const int64_t size = round_blocks(chip->run.design);
    for (int64_t i = 0; i < sets_of_arrays(chip); i++) {
        round_in_flight *set = &chip->running[i];
        if (set->cycles == 0) {
            chip->stalls[cause] += size;
            continue;
        }
        chip->busy += set->blocks;
        chip->stalls[STALL_SCHEDULE] += size - set->blocks;
        if (--set->cycles == 0) {
            for (int64_t array = i * size; array < i * size + set->blocks; array++) {
                trace(chip, "execute", array, &job_at(chip, set->job)->task, set->began);
            }
        }
    }
    retire(chip);
}

/* ---- Divide ---- */

static activity tick_divide(pipeline *chip) {
    const dynattn_sim_design *design = chip->run.design;
    const workload *work = &chip->run.work;
    const counts *was = &chip->was;
    unit *self = &chip->units[DIVIDE];
    if (!self->active) {
        if (was->divided == was->closed || was->filled == was->sent + 2) {
            return was->divided == was->closed ? STARVED : BLOCKED;
        }
        self->active = true;
        self->began = self->position == 0 ? chip->now : self->began;
        self->remaining = DIVIDE_LATENCY + work->head_size;
    }
    if (--self->remaining == 0) {
        const int64_t windows = ceil_div(work->rows, design->window_rows);
        const int64_t first_row = was->divided % windows * design->window_rows;
        const int64_t rows = min64(design->window_rows, work->rows - first_row);
        const int64_t part = min64(design->divide_lanes, rows - self->position);
        chip->output.part_rows[chip->is.filled++ % 2] = part;
        self->active = false;
        self->position = (self->position + part) % rows;
        if (self->position == 0) {
            const job task = {.head = was->divided / windows, .select = {first_row, rows}};
            trace(chip, unit_names[DIVIDE], 0, &task, self->began);
            chip->is.divided++;
        }
    }
    return BUSY;
}

static void send_rows(pipeline *chip) {
    sender *self = &chip->output;
    port *out = &chip->memory.ports[PORT_OUT];
    if (self->offered && out->asked - out->issued == OUTPUT_QUEUE_ROWS) {
        return;
    }
    out->asked += self->offered;
    self->offered = self->read;
    self->read = chip->was.sent < chip->was.filled;
    if (self->read && ++self->row == self->part_rows[chip->was.sent % 2]) {
        self->row = 0;
        chip->is.sent++;
    }
}

dynattn_status pipeline_run(pipeline *chip) {
    const port *out = &chip->memory.ports[PORT_OUT];
    const int64_t rows = chip->run.work.heads * chip->run.work.rows;
    chip->memory.ports[PORT_OUT].row_bytes = row_bytes(&chip->run);
    for (; chip->status == DYNATTN_OK && out->arrived < rows; chip->now++) {
        chip->was = chip->is;
        if (chip->model->time_band) {
            chip->units[PREDICT].cycles[tick_predict(chip)]++;
            chip->units[SELECT].cycles[tick_select(chip)]++;
        } else {
            chip->is.streamed = chip->is.predicted = chip->was.issued;
        }
        chip->units[SCHEDULE].cycles[tick_schedule(chip)]++;
        tick_execute(chip);
        chip->units[DIVIDE].cycles[tick_divide(chip)]++;
        send_rows(chip);
        tick_fetch(chip);
        dram_tick(&chip->memory, chip->now);
        receive_rows(chip);
    }
    return chip->status;
}
