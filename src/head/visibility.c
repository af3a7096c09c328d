#include "head/visibility.h"

#include "tensor/masks.h"

/* What is added to each of at most DYN_SEGMENT listed scores; minus infinity hides. */
static void find_addends(const dyn_head *head, int64_t row, const int32_t *keys, int count,
                         float *added) {
    dyn_read_addends(&head->mask, &head->bias, row, keys, count, added);
    int32_t position = (int32_t)(row + head->shift);
    float slope = head->slope;
    dyn_range reach = dyn_reach(head, row, 1);
    int32_t begin = (int32_t)reach.begin;
    int32_t end = (int32_t)reach.end;
    for (int i = 0; i < count; i++) {
        float x = added[i] - slope * fabsf((float)(keys[i] - position));
        added[i] = ((keys[i] >= begin) & (keys[i] < end)) ? x : -INFINITY;
    }
}

/* The view of the strip from `base` on, with nothing outside `keys`. */
static dyn_view view_within(const dyn_rows *rows, int64_t base, dyn_range keys) {
    uint64_t inside = dyn_bit_range(keys.begin - base, keys.end - base);
    dyn_view view = inside ? dyn_view_of(rows, base / DYN_STRIP) : (dyn_view){0};
    return (dyn_view){view.seen & inside, view.plain & inside};
}

/* Lists the keys of a strip that are seen but not plain, and returns how many. */
static int list_modified(dyn_view view, int64_t base, int32_t list[DYN_STRIP]) {
    uint64_t modified = view.seen & ~view.plain;
    return (int)dyn_list_bits(&modified, 1, base, list);
}

static int64_t strip_start(int64_t key) {
    return key - key % DYN_STRIP;
}

dyn_range dyn_seen_range(const dyn_rows *rows) {
    dyn_range reach = dyn_reach(rows->head, rows->first_row, rows->rows);
    if (!rows->head->views)
        return reach;
    int64_t low = strip_start(reach.begin);
    while (low < reach.end && !view_within(rows, low, reach).seen)
        low += DYN_STRIP;
    if (low >= reach.end)
        return (dyn_range){0, 0};
    int64_t high = strip_start(reach.end - 1);
    while (!view_within(rows, high, reach).seen)
        high -= DYN_STRIP;
    return (dyn_range){low + dyn_lowest_bit(view_within(rows, low, reach).seen),
                       high + dyn_highest_bit(view_within(rows, high, reach).seen) + 1};
}

int dyn_find_seen(const dyn_rows *rows, dyn_range keys, int64_t first_key,
                  uint64_t seen[DYN_SEGMENT_WORDS]) {
    if (!rows->head->views && keys.begin <= first_key && first_key + DYN_SEGMENT <= keys.end) {
        memset(seen, 0xFF, sizeof(uint64_t) * DYN_SEGMENT_WORDS);
        return DYN_SEGMENT;
    }
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        seen[word] = view_within(rows, first_key + word * DYN_STRIP, keys).seen;
    return dyn_count_in(seen, DYN_SEGMENT_WORDS);
}

int dyn_find_modified(const dyn_rows *rows, const int32_t *keys, int count, int32_t *places) {
    const dyn_head *head = rows->head;
    if (!dyn_has_modifiers(head))
        return 0;
    int found = 0;
    int64_t strip = -1;
    uint64_t plain = 0;
    for (int j = 0; j < count; j++) {
        if (keys[j] >> 6 != strip) {
            strip = keys[j] >> 6;
            plain = dyn_view_of(rows, strip).plain;
        }
        places[found] = j;
        found += !(plain >> (keys[j] & 63) & 1);
    }
    return found;
}

int dyn_modify_scores(const dyn_head *head, int64_t row, const int32_t *keys, int count,
                      float *scores, int64_t stride) {
    int hidden = 0;
    float added[DYN_SEGMENT];
    find_addends(head, row, keys, count, added);
    for (int i = 0; i < count; i++) {
        float sum = scores[i * stride] + added[i];
        hidden += added[i] == -INFINITY;
        scores[i * stride] = added[i] == -INFINITY ? -INFINITY : sum;
    }
    return hidden;
}

static void fill_strip(float *numbers, uint64_t places, float value) {
    for (; places; places &= places - 1)
        numbers[dyn_lowest_bit(places)] = value;
}

void dyn_modify_span(const dyn_head *head, int64_t row, dyn_range keys, float *scores) {
    if (head->softcap != 0)
        head->kernels->execute.softcap(scores, keys.end - keys.begin, head->softcap);
    dyn_range reach = dyn_reach(head, row, 1);
    if (!dyn_has_modifiers(head) && reach.begin <= keys.begin && keys.end <= reach.end)
        return;
    reach.end = dyn_min(reach.end, keys.end);
    for (int64_t base = keys.begin; base < keys.end; base += DYN_STRIP, scores += DYN_STRIP) {
        dyn_view view = view_within(&(dyn_rows){head, row, 1}, base, reach);
        fill_strip(scores, ~view.seen & dyn_bit_range(0, keys.end - base), -INFINITY);
        int32_t list[DYN_STRIP];
        float added[DYN_STRIP];
        int count = list_modified(view, base, list);
        if (count > 0)
            find_addends(head, row, list, count, added);
        for (int i = 0; i < count; i++)
            scores[list[i] - base] =
                added[i] == -INFINITY ? -INFINITY : scores[list[i] - base] + added[i];
    }
}

static void raise_bounds(const dyn_rows *rows, const int32_t *list, int count, float *most) {
    float added[DYN_STRIP];
    for (int i = 0; i < count; i++)
        most[i] = -INFINITY;
    for (int r = 0; r < rows->rows && count > 0; r++) {
        find_addends(rows->head, rows->first_row + r, list, count, added);
        for (int i = 0; i < count; i++) { /* a NaN bias must reach the output */
            float x = isnan(added[i]) ? INFINITY : added[i];
            most[i] = x > most[i] ? x : most[i];
        }
    }
}

void dyn_bound_modifiers(const dyn_rows *rows, dyn_range keys, float *bounds) {
    dyn_range reach = dyn_reach(rows->head, rows->first_row, rows->rows);
    reach.end = dyn_min(reach.end, keys.end);
    memset(bounds, 0, sizeof(float) * (size_t)(keys.end - keys.begin));
    for (int64_t base = keys.begin; base < keys.end; base += DYN_STRIP, bounds += DYN_STRIP) {
        dyn_view view = view_within(rows, base, reach);
        fill_strip(bounds, ~view.seen & dyn_bit_range(0, keys.end - base), -INFINITY);
        int32_t list[DYN_STRIP];
        float most[DYN_STRIP];
        int count = list_modified(view, base, list);
        raise_bounds(rows, list, count, most);
        for (int i = 0; i < count; i++)
            bounds[list[i] - base] = most[i];
    }
}

/* Marks the keys of one strip that `head` sees. Last rows first: under a causal mask they settle
 * every key at once. */
static void mark_live(const dyn_head *head, int64_t base, uint64_t *live) {
    dyn_range all = dyn_reach(head, 0, head->rows);
    uint64_t wanted = dyn_bit_range(all.begin - base, all.end - base);
    if (!dyn_has_tensor_modifiers(head))
        *live |= wanted;
    for (int64_t end = head->rows; end > 0 && wanted & ~*live;) {
        int64_t first = (end - 1) / DYN_PANEL * DYN_PANEL;
        dyn_rows panel = {head, first, (int)(end - first)};
        dyn_view view = view_within(&panel, base, dyn_reach(head, first, panel.rows));
        *live |= view.plain;
        int32_t list[DYN_STRIP];
        float most[DYN_STRIP];
        int count = list_modified((dyn_view){view.seen, *live}, base, list);
        raise_bounds(&panel, list, count, most);
        for (int i = 0; i < count; i++)
            *live |= (uint64_t)(most[i] != -INFINITY) << (list[i] - base);
        end = first;
    }
}

void dyn_find_live_keys(const dyn_job *job, const dyn_head *head, int64_t first_key,
                        uint64_t live[DYN_SEGMENT_WORDS]) {
    memset(live, 0, sizeof(uint64_t) * DYN_SEGMENT_WORDS);
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        mark_live(head, first_key + word * DYN_STRIP, &live[word]);
    for (int64_t i = 1; job->outline.heads > 1 && i < dyn_group_size(job); i++) {
        dyn_head other = dyn_head_of(job, head->item, head->index + i);
        for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
            mark_live(&other, first_key + word * DYN_STRIP, &live[word]);
    }
}

static int64_t count_in_strip(const dyn_rows *rows, int64_t base, dyn_view view) {
    int32_t list[DYN_STRIP];
    float added[DYN_STRIP];
    int count = list_modified(view, base, list);
    int64_t visible = 0;
    for (int64_t row = rows->first_row; row < rows->first_row + rows->rows; row++) {
        dyn_range reach = dyn_reach(rows->head, row, 1);
        visible += dyn_count_bits(view.plain & dyn_bit_range(reach.begin - base, reach.end - base));
        if (count > 0)
            find_addends(rows->head, row, list, count, added);
        for (int i = 0; i < count; i++)
            visible += added[i] != -INFINITY;
    }
    return visible;
}

int64_t dyn_count_visible(const dyn_head *head, int64_t first_row, int64_t rows) {
    int64_t visible = 0;
    for (int64_t row = first_row; row < first_row + rows && !dyn_has_tensor_modifiers(head); row++)
        visible += dyn_reach(head, row, 1).end - dyn_reach(head, row, 1).begin;
    for (int first = 0; first < rows && dyn_has_tensor_modifiers(head); first += DYN_PANEL) {
        dyn_rows panel = dyn_part_of(&(dyn_rows){head, first_row, (int)rows}, first, DYN_PANEL);
        dyn_range any = dyn_reach(head, panel.first_row, panel.rows);
        dyn_range all = dyn_common_reach(&panel);
        for (int64_t base = strip_start(any.begin); base < any.end; base += DYN_STRIP) {
            dyn_view view = view_within(&panel, base, any);
            if (view.plain == ~UINT64_C(0) && all.begin <= base && base + DYN_STRIP <= all.end)
                visible += DYN_STRIP * panel.rows;
            else if (view.seen)
                visible += count_in_strip(&panel, base, view);
        }
    }
    return visible;
}
