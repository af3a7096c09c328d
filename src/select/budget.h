/* Each row's thresholds, from the variance that it has left to spend. sampler.h has the model.
 *
 * Everything here is relative to the row's numerator so far, which stands in for the final one. */
#pragma once

#include "select/selector.h"

typedef struct dyn_budget {
    int rows;
    float spread; /* of the head's values */
    float tolerances[DYNATTN_MAX_TILE_ROWS];
    /* The thresholds in force: relative, and as scores for a value at the usual distance. */
    float thresholds[DYNATTN_MAX_TILE_ROWS], scores[DYNATTN_MAX_TILE_ROWS];
    /* A row's exposure is the sum of its thresholds over the keys searched. Its variance grows
     * about in step with that. `waiting` is the part whose kept keys have not run yet. */
    float exposures[DYNATTN_MAX_TILE_ROWS], waiting[DYNATTN_MAX_TILE_ROWS];
    float reach, remaining; /* keys that the tile sees, and that are still to be searched */
    float searched;         /* since the thresholds were set */
    int queued;             /* kept keys that `waiting` and `searched` stand for */
    int64_t blocks;         /* that had run when the thresholds were set */
} dyn_budget;

/* Takes up a tile that sees `reach` keys, of which `remaining` are to be searched. With `again`,
 * it keeps the tolerances that dyn_budget_holds() lowered. */
void dyn_budget_begin(dyn_budget *budget, const dyn_rows *tile, float tolerance, bool again,
                      int64_t reach, int64_t remaining);

/* Sets budget->scores for the next segment. */
void dyn_budget_plan(dyn_budget *budget, const dyn_references *references);

/* Records that `kept` of a segment's `searched` keys were queued at those thresholds. */
static inline void dyn_budget_spend(dyn_budget *budget, int searched, int kept) {
    budget->searched += (float)searched;
    budget->queued += kept;
}

/* Whether every row of the finished tile is within `tolerance`. Those that are not get a lower one
 * for the next attempt. */
bool dyn_budget_holds(dyn_budget *budget, const dyn_references *references, float tolerance);
