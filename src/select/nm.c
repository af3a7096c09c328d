/* Fixed N:M: the top n of every m keys. */
#include "select/rule.h"

void dyn_select_nm(const dyn_settings *settings, const dyn_estimates *estimates, uint64_t *kept) {
    dyn_range keys = estimates->keys;
    int m = settings->m;
    for (int64_t first = keys.begin - keys.begin % m; first < keys.end; first += m)
        dyn_keep_top(estimates, (dyn_range){first, first + m}, settings->n, kept);
}
