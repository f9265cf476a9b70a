/* A control loop around the controller of starter.toml. A simulated motor stands in for the sensors and the drive. */
#include <math.h>
#include <stdio.h>

#include "motor.h"

static float angle = 0.9f, rate = -0.3f;

static void read_sensors(float x[MOTOR_NX])
{
    x[0] = angle;
    x[1] = rate;
}

/* Hold the voltage for one sample of 0.1 s, on a load of J = 1.2. */
static void drive(const float u[MOTOR_NU])
{
    for (int i = 0; i < 100; i++) {
        angle += 0.001f * rate;
        rate += 0.001f * (0.787f * u[0] - 0.1f * rate) / 1.2f;
    }
}

int main(void)
{
    motor_state controller;
    motor_init(&controller);
    for (int sample = 0; sample < 100; sample++) {
        float x[MOTOR_NX], u[MOTOR_NU];
        read_sensors(x);
        const motor_status status = motor_step(&controller, x, u);
        if (status >= MOTOR_OUTSIDE) {
            puts("not certified: stopping");
            return 1;
        }
        drive(u);
        if (sample % 10 == 0) printf("sample %2d  angle %7.4f  voltage %7.4f\n", sample, x[0], u[0]);
    }
    const int settled = fabsf(angle) < 0.01f;
    puts(settled ? "settled" : "not settled");
    return !settled;
}
