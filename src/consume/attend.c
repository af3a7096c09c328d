#include "consume/consumer.h"

static void begin(dyn_receiver *receiver) {
    const dyn_tile *tile = receiver->tile;
    dyn_softmax_begin(&receiver->softmax, &tile->rows, tile->sampled);
    receiver->softmax.known_scores = tile->known_scores;
    receiver->softmax.lanes = tile->lanes;
    if (tile->lanes)
        dyn_softmax_resume(&receiver->softmax);
}

static void add(void *receiver, const dyn_block *block) {
    dyn_softmax_add(&((dyn_receiver *)receiver)->softmax, block);
}

static void finish(dyn_receiver *receiver) {
    if (receiver->tile->unfinished) {
        dyn_softmax_hold(&receiver->softmax);
        return;
    }
    dyn_matrix output = dyn_by_query(receiver->softmax.head, receiver->target, 0);
    dyn_softmax_finish(&receiver->softmax, &output);
}

const dyn_consumer dyn_attend_consumer = {NULL, begin, add, finish, NULL};
