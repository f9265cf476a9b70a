/* Calls `subject` on each of the inputs in inputs.h. It loops, for a timer. */
#include <stdint.h>

#include "inputs.h"

void subject(const float *x, float *u);

void run(int rounds, float *u)
{
    while (rounds--) {
        for (int i = 0; i < COUNT; i++) subject((const float *)INPUTS + i * WIDTH, u + i * OUTPUTS);
    }
}
