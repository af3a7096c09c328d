#ifndef FUZZ_SIMULATOR_H
#define FUZZ_SIMULATOR_H

/* Runs a design with hostile parameters on a small pattern, and on a small head's arithmetic. */
void use_simulator(void);

#endif
