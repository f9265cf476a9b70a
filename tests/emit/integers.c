/* One controller gets counts, and its twin the same values as floats. Prints the moves kept, changed, and different. */
#include <stdio.h>
#include <stdlib.h>

#include "motor_drive.h"

static const float Y[] = MOTOR_DRIVE_Y_QUANTA, U[] = MOTOR_DRIVE_U_QUANTA;
static const float R[] = MOTOR_DRIVE_R_QUANTA, P[] = MOTOR_DRIVE_P_QUANTA;

static void draw(float low, float high, const float quanta[2], int32_t counts[2], float values[2])
{
    for (int i = 0; i < 2; i++) {
        counts[i] = (int32_t)((low + (high - low) * (float)rand() / (float)RAND_MAX) / quanta[i]);
        values[i] = (float)counts[i] * quanta[i];
    }
}

int main(void)
{
    int kept = 0, changed = 0, differences = 0;
    for (int run = 0; run < 400; run++) {
        motor_drive_state whole, real;
        int32_t counts[2], move[2];
        float values[2], u[2];
        motor_drive_init(&whole);
        motor_drive_init(&real);
        draw(-1, 1, U, counts, values);
        motor_drive_set_input_q(&whole, counts);
        motor_drive_set_input(&real, values);
        draw(-0.5f, 0.5f, R, counts, values);
        differences += motor_drive_set_reference_q(&whole, counts) != motor_drive_set_reference(&real, values);
        draw(13, 25, P, counts, values);
        differences += motor_drive_set_measured_q(&whole, counts) != motor_drive_set_measured(&real, values);
        draw(-9, 9, Y, counts, values);
        draw(-14, 14, U, move, u);
        const motor_drive_status status = motor_drive_guard_q(&whole, counts, move);
        differences += status != motor_drive_guard(&real, values, u);
        differences += (float)move[0] * U[0] != u[0] || (float)move[1] * U[1] != u[1];
        kept += status == MOTOR_DRIVE_OK;
        changed += status == MOTOR_DRIVE_FALLBACK;
    }
    printf("%d %d %d\n", kept, changed, differences);
    return 0;
}
