/* What the host does for a "dynax" or "nm" design: it rounds a head, and sets its registers. */
#include "dynax_number.h"

enum { MAX_KEYS = 1 << 20 };

static dynattn_status check_head(const dynattn_sim_design *design, const dynattn_sim_head *head) {
    const dynattn_status status = dynattn_sim_design_check(design);
    if (status != DYNATTN_OK) {
        return status;
    }
    if (design->kind != DYNAX && design->kind != FIXED_NM) {
        return SIM_FAIL(DYNATTN_UNSUPPORTED, "the arithmetic of a %s design is not modelled",
                        dynattn_sim_design_kind(design));
    }
    if (!head || head->size < SIM_SIZE_THROUGH(dynattn_sim_head, output_scale) || !head->q ||
        !head->k || !head->v) {
        return SIM_FAIL(DYNATTN_INVALID, "head needs its size, q, k and v");
    }
    if (head->rows < 1 || head->rows > MAX_KEYS || head->keys < 1 || head->keys > MAX_KEYS ||
        head->head_size < 1 || head->head_size > DYNATTN_MAX_HEAD_SIZE) {
        return SIM_FAIL(DYNATTN_INVALID, "head needs 1 to %d rows and keys, of size 1 to %d",
                        MAX_KEYS, DYNATTN_MAX_HEAD_SIZE);
    }
    return DYNATTN_OK;
}

static bool fits(int64_t value, int64_t bits) {
    return value >= 0 && value >> bits == 0;
}

/* The chip narrows a key by a shift, so its factor is fixed. */
static int32_t key_factor(const dynattn_sim_design *design) {
    return 1 << (DYNAX_FACTOR_FRACTION - WORD_BITS + design->predict_bits);
}

dynattn_status check_registers(const dynattn_sim_design *design, const dynattn_sim_head *head) {
    const dynattn_status status = check_head(design, head);
    if (status == DYNATTN_OK &&
        !(fits(head->query_factor, design->predict_bits + 9) &&
          head->key_factor == key_factor(design) && fits(head->estimate_factor, 16) &&
          fits(head->estimate_shift, 6) && fits(head->score_shift, 5) &&
          fits(head->high_share, DYNAX_SHARE_FRACTION + 1) &&
          fits(head->low_share, DYNAX_SHARE_FRACTION + 1))) {
        return SIM_FAIL(DYNATTN_INVALID, "a register of head is out of range");
    }
    return status;
}

static void round_all(const float *values, int64_t count, double step, int16_t *words) {
    for (int64_t i = 0; i < count; i++) {
        words[i] = dynax_word(values[i], step);
    }
}

dynattn_status dynattn_sim_quantize(const dynattn_sim_design *design, const float *q,
                                    const float *k, const float *v, double scale,
                                    dynattn_sim_head *head) {
    const dynattn_status status = check_head(design, head);
    if (status != DYNATTN_OK) {
        return status;
    }
    scale = isnan(scale) ? 1 / sqrt(head->head_size) : scale;
    if (!q || !k || !v || !(scale > 0)) {
        return SIM_FAIL(DYNATTN_INVALID, "q, k, v and a positive scale must be given");
    }
    const int64_t queries = head->rows * head->head_size, keys = head->keys * head->head_size;
    const double k_peak = dynax_peak(k, keys), v_peak = dynax_peak(v, keys);
    if (isnan(dynax_peak(q, queries) + k_peak + v_peak)) {
        return SIM_FAIL(DYNATTN_INVALID, "q, k and v must be finite");
    }
    const int bits = (int)design->predict_bits;
    dynax_scales scales;
    if (!dynax_fit_scales(q, head->rows, k, head->keys, head->head_size, scale, bits, &scales)) {
        return SIM_FAIL(DYNATTN_UNSUPPORTED,
                        "a head's scores are outside the chip's range, which ends at about %.0f",
                        DYNAX_MAX_OCTAVES * log(2));
    }
    head->query_factor = (int32_t)scales.query_factor;
    head->key_factor = key_factor(design);
    head->estimate_factor = scales.estimate_factor;
    head->estimate_shift = scales.estimate_shift;
    head->score_shift = scales.score_shift;
    head->high_share = (int32_t)dynax_share(design->threshold_high, design->strip, head->keys);
    head->low_share = (int32_t)dynax_share(design->threshold_low, design->strip, head->keys);
    head->output_scale = dynax_value_step(v_peak);
    round_all(q, queries, scales.query_step, head->q);
    round_all(k, keys, dynax_key_step(k_peak, bits), head->k);
    round_all(v, keys, head->output_scale, head->v);
    return DYNATTN_OK;
}
