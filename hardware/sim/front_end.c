/* The fetch, predict and select units of pipeline.h, a cycle at a time. */
#include "pipeline.h"

/* ---- Fetch ---- */

static int64_t rows_of(const job *task, tensor_name tensor) {
    return tensor == SCALES ? 1 : tensor == QUERIES ? task->new_rows : task->keys;
}

static void ask_for(pipeline *chip, tensor_name tensor) {
    const context *run = &chip->run;
    port *in = &chip->memory.ports[PORT_IN];
    const int64_t rows = rows_of(&chip->fetch.task, tensor);
    const bool predicted = tensor == QUERIES || tensor == KEYS;
    chip->fetch.state = READING;
    chip->fetch.tensor = tensor;
    chip->fetch.first = in->asked;
    /* DSA's predictor reads projections of its own, and not q and k. */
    in->row_bytes =
        row_bytes(run) +
        (run->design->kind == DSA && predicted ? ceil_div(run->buffer.narrow_bits, 8) : 0);
    if (tensor == QUERIES) {
        count_query_buffer(run, rows);
    } else if (tensor != SCALES) {
        count_key_buffer(run, rows);
    }
    if (predicted && chip->model->time_band) {
        count_narrow_rows(run, rows);
    }
}

static void issue(pipeline *chip) {
    *job_at(chip, chip->is.issued++) = (job_in_flight){.task = chip->fetch.task};
}

static void admit(pipeline *chip) {
    const layout *buffer = &chip->run.buffer;
    const job *task = &chip->fetch.task;
    const int64_t strips = task->new_page ? buffer->page_strips : 0;
    const bool has_bank = chip->was.loaded - chip->was.closed < chip->run.design->query_banks;
    if ((task->new_rows == 0 || has_bank) && chip->was.used_strips + strips <= buffer->strips) {
        chip->is.loaded += task->new_rows > 0;
        chip->is.used_strips += strips;
        if (task->new_rows == 0) {
            issue(chip);
        }
        ask_for(chip, task->new_head ? SCALES : task->new_rows > 0 ? QUERIES : KEYS);
    }
}

void tick_fetch(pipeline *chip) {
    fetcher *self = &chip->fetch;
    const context *run = &chip->run;
    if (self->state == PLANNING && ++self->planned == PLAN_CYCLES) {
        self->task = next_job(run->design, &run->work, &run->buffer, &self->place);
        self->state = WAITING;
    } else if (self->state == WAITING) {
        admit(chip);
    } else if (self->state == READING) {
        chip->memory.ports[PORT_IN].asked = self->first + rows_of(&self->task, self->tensor);
    } else if (self->state == LEAVING) {
        chip->is.fetched++;
        self->planned = 0;
        self->state = self->place.head < run->work.heads ? PLANNING : FINISHED;
    }
}

static int64_t rows_in(const pipeline *chip) {
    return chip->memory.ports[PORT_IN].arrived - chip->fetch.first;
}

void receive_rows(pipeline *chip) {
    fetcher *self = &chip->fetch;
    if (self->state != READING || rows_in(chip) < rows_of(&self->task, self->tensor)) {
        return;
    }
    if (self->tensor == QUERIES) {
        issue(chip);
    }
    if (self->tensor == VALUES || (self->tensor == QUERIES && !self->task.new_page)) {
        self->state = LEAVING;
    } else {
        ask_for(chip, (tensor_name)(self->tensor + 1));
    }
}

/* ---- Predict ---- */

static pass pass_of(const job *task, const band *rows) {
    return rows->selecting ? task->select : task->sum;
}

static void start_band(pipeline *chip, const job *task) {
    const context *run = &chip->run;
    band *next = &chip->band;
    const pass rows = pass_of(task, next);
    const int64_t count = min64(run->design->predict_rows, rows.rows - next->row);
    next->keys = page_seen_by(&run->work, task, rows.first_row + next->row + count - 1);
    next->timing = chip->model->time_band(run, count, next->keys);
    count_narrow_rows(run, next->keys);
    chip->units[PREDICT].remaining = next->timing.load;
    chip->units[PREDICT].position = 0;
}

static activity start_predicting(pipeline *chip) {
    const counts *was = &chip->was;
    if (was->streamed == was->issued) {
        return STARVED;
    }
    /* A coupled array predicts only when everything before has been executed. The selectors hold
     * one head's scales at a time. */
    const job *task = &job_at(chip, was->streamed)->task;
    if (was->streamed == was->scheduled + INDEX_BANKS ||
        (chip->run.design->coupled && was->executed < was->streamed) ||
        (task->new_head && was->predicted < was->streamed)) {
        return BLOCKED;
    }
    chip->units[PREDICT].active = true;
    chip->units[PREDICT].began = chip->now;
    chip->band = (band){.selecting = task->select.rows > 0};
    start_band(chip, task);
    return BUSY;
}

/* Lets the next keys into the array, if they are there. */
static bool take_keys(pipeline *chip) {
    unit *self = &chip->units[PREDICT];
    const band_timing *timing = &chip->band.timing;
    const int64_t end = min64(self->position + timing->step_keys, timing->keys);
    const bool arriving = chip->fetch.state == READING && chip->fetch.tensor == KEYS &&
                          chip->was.streamed == chip->was.fetched;
    if (arriving && rows_in(chip) < min64(end, chip->band.keys)) {
        return false;
    }
    self->position = end;
    self->remaining = timing->step_cycles + (end == timing->keys ? timing->drain : 0);
    return true;
}

static void end_band(pipeline *chip) {
    job_in_flight *entry = job_at(chip, chip->was.streamed);
    band *rows = &chip->band;
    rows->row += chip->run.design->predict_rows;
    if (rows->row >= pass_of(&entry->task, rows).rows && rows->selecting) {
        rows->selecting = false;
        rows->row = 0;
    }
    if (rows->row < pass_of(&entry->task, rows).rows) {
        start_band(chip, &entry->task);
        return;
    }
    entry->streamed_at = chip->now;
    entry->predicted_at = chip->now + rows->timing.select;
    chip->is.streamed++;
    chip->units[PREDICT].active = false;
    trace(chip, unit_names[PREDICT], 0, &entry->task, chip->units[PREDICT].began);
}

activity tick_predict(pipeline *chip) {
    unit *self = &chip->units[PREDICT];
    chip->lacks_keys = self->active && self->remaining == 0 && !take_keys(chip);
    if (!self->active) {
        return start_predicting(chip);
    }
    if (chip->lacks_keys) {
        return STARVED;
    }
    if (--self->remaining == 0 && self->position == chip->band.timing.keys) {
        end_band(chip);
    }
    return BUSY;
}

activity tick_select(pipeline *chip) {
    if (chip->was.predicted == chip->was.streamed) {
        return STARVED;
    }
    const job_in_flight *entry = job_at(chip, chip->was.predicted);
    if (chip->now >= entry->predicted_at) {
        /* Spans of one unit do not overlap, though two jobs may be on their way through. */
        unit *self = &chip->units[SELECT];
        trace(chip, unit_names[SELECT], 0, &entry->task,
              max64(entry->streamed_at + 1, self->began));
        self->began = chip->now + 1;
        chip->is.predicted++;
    }
    return BUSY;
}
