/* A batch with a setpoint and readings for each controller, beside the plain C. Prints how many differ. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "motor_drive.cuh"

enum { COUNT = 300 }; /* more than two blocks */

static void must(cudaError_t error)
{
    if (error != cudaSuccess) exit((puts(cudaGetErrorString(error)), 1));
}

template <class Type>
static Type *on_device(const Type *from, size_t count)
{
    Type *to;
    must(cudaMalloc((void **)&to, count * sizeof(Type)));
    must(cudaMemcpy(to, from, count * sizeof(Type), cudaMemcpyHostToDevice));
    return to;
}

int main()
{
    static float r[2 * COUNT], p[2 * COUNT], y[2 * COUNT], u[2 * COUNT];
    static int status[3 * COUNT];
    static motor_drive_state states[COUNT];
    int differences = 0;
    for (int i = 0; i < COUNT; i++) {
        r[2 * i + 1] = 0.025f * (float)i - 1; /* the last ones are out of range */
        p[2 * i] = 2 * (float)i;
        p[2 * i + 1] = i % 7 ? 20 : NAN;
    }
    motor_drive_state *s = on_device(states, COUNT);
    float *moves = on_device(u, 2 * COUNT);
    int *said = on_device(status, 3 * COUNT);
    must(motor_drive_init_batch(COUNT, s, 0));
    must(motor_drive_set_reference_batch(COUNT, s, on_device(r, 2 * COUNT), said, 0));
    must(motor_drive_set_measured_batch(COUNT, s, on_device(p, 2 * COUNT), said + COUNT, 0));
    must(motor_drive_step_batch(COUNT, s, on_device(y, 2 * COUNT), moves, said + 2 * COUNT, 0));
    must(cudaMemcpy(u, moves, sizeof u, cudaMemcpyDeviceToHost));
    must(cudaMemcpy(status, said, sizeof status, cudaMemcpyDeviceToHost));
    for (int i = 0; i < COUNT; i++) {
        float move[2];
        motor_drive_init(states);
        differences += status[i] != motor_drive_set_reference(states, r + 2 * i);
        differences += status[COUNT + i] != motor_drive_set_measured(states, p + 2 * i);
        differences += status[2 * COUNT + i] != motor_drive_step(states, y + 2 * i, move);
        differences += !(fabsf(move[0] - u[2 * i]) + fabsf(move[1] - u[2 * i + 1]) < 1e-4f);
    }
    printf("%d differ\n", differences);
    return 0;
}
