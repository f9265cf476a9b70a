/* A control loop around the controller of encoder.toml. All that it reads is an encoder's count.
 * A simulated axis stands in for the encoder and the drive. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "encoder.h"

#define RADIANS_PER_COUNT (6.2831853f / 4096)

static float angle = 0.3f, speed = 1.0f, fastest;

static int32_t read_encoder(void)
{
    return (int32_t)floorf(angle / RADIANS_PER_COUNT);
}

/* Hold the current for one sample, against a load that the controller does not know. */
static void drive(float current)
{
    const float inertia = 0.0022f, load = 0.02f, step = ENCODER_DT / 100;
    for (int i = 0; i < 100; i++) {
        const float gained = step * (0.1f * current - 0.002f * speed - load) / inertia;
        angle += step * (speed + gained / 2);
        speed += gained;
        fastest = fmaxf(fastest, fabsf(speed));
    }
}

int main(void)
{
    const float setpoint[ENCODER_NR] = {3.0f};
    float u[ENCODER_NU] = {0};
    int certified = 0;
    encoder_state controller;
    encoder_init(&controller);
    for (int sample = 0; sample < 400; sample++) {
        /* The middle of the count is off by half a count at most, which is the spec's y_error. */
        const float y[ENCODER_NY] = {((float)read_encoder() + 0.5f) * RADIANS_PER_COUNT};
        const float current = u[0]; /* the spec has delay = 1: the last sample's move is applied now */
        const encoder_status status = encoder_step(&controller, y, u);
        if (status == ENCODER_STARTING && !certified) {
            /* Keep applying u, since the observer counts on it. But no limit on the state is promised yet. */
            printf("sample %3d  starting\n", sample);
        } else if (status >= ENCODER_OUTSIDE) {
            puts("not certified: stopping"); /* STARTING in mid-run means that a sample made no sense */
            return 1;
        } else if (!certified) {
            certified = 1;
            encoder_set_reference(&controller, setpoint);
        }
        if (certified && sample % 25 == 0) {
            float x[ENCODER_NX], error[ENCODER_NX];
            encoder_estimate(&controller, x, error);
            printf("sample %3d  angle %7.4f  speed %7.3f +- %5.3f (true %7.3f)\n", sample, x[0], x[1], error[1], speed);
        }
        drive(current);
    }
    const int settled = fabsf(angle - setpoint[0]) < 2 * RADIANS_PER_COUNT;
    printf("fastest %.2f\n%s\n", fastest, settled ? "settled" : "not settled");
    return !settled;
}
