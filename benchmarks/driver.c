/* Calls `subject` on each of the inputs in inputs.h. On a board it counts each call; on the host it loops for a timer. */
#include <stdint.h>

#include "inputs.h"

void subject(const float *x, float *u);

#ifdef ON_BOARD
void board_start(void);
uint32_t board_stop(void);
void board_print(const char *text);

static void print(uint32_t word)
{
    char line[11] = "#........\n";
    for (int digit = 0; digit < 8; digit++) line[8 - digit] = "0123456789abcdef"[word >> 4 * digit & 15];
    board_print(line);
}

static void nothing(const float *x, float *u) {}

/* The first two rows call an empty function. */
void harness_main(void)
{
    for (int i = -2; i < COUNT; i++) {
        void (*volatile call)(const float *, float *) = i < 0 ? nothing : subject;
        const float *volatile x = (const float *)INPUTS + (i < 0 ? 0 : i) * WIDTH;
        static union { float value[OUTPUTS]; uint32_t bits[OUTPUTS]; } u;
        board_start();
        call(x, u.value);
        print(board_stop());
        for (int j = 0; j < OUTPUTS; j++) print(u.bits[j]);
    }
}
#else
void run(int rounds, float *u)
{
    while (rounds--) {
        for (int i = 0; i < COUNT; i++) subject((const float *)INPUTS + i * WIDTH, u + i * OUTPUTS);
    }
}
#endif
