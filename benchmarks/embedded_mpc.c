/* One sample of online MPC as firmware would run it: filter, predict over the dead time, and solve the QP with DAQP.
 * The QP is a least-distance problem here, as in DAQP's own generated code. The benchmark fills the arrays. */
#include "daqp.c"
#include "auxiliary.c"
#include "factorization.c"

enum { PLAN = HORIZON * INPUTS, MOST_ACTIVE = PLAN + ROWS + 1 };
/* The columns of `known` that count. */
enum { KNOWN = STATES + LOADS + SETPOINTS + REMEMBERS * INPUTS };

float A[STATES][STATES], B[STATES][INPUTS], c[STATES], loads[STATES][LOADS + 1], sensed[OUTPUTS][STATES];
float gain[STATES + LOADS][OUTPUTS], estimate[STATES + LOADS], sent[DELAY + 1][INPUTS];
float triangle[PLAN * (PLAN + 1) / 2], rows[(ROWS - SIMPLE) * PLAN + 1], low[ROWS], high[ROWS], shift[ROWS][KNOWN];
float free_move[INPUTS][KNOWN + 1], first_move[INPUTS][PLAN], u_low[INPUTS], u_high[INPUTS];
int sense[ROWS], failures;

static float lower[ROWS], upper[ROWS], change[PLAN], lambda[2][MOST_ACTIVE], pivots[MOST_ACTIVE];
static float factor[MOST_ACTIVE * (MOST_ACTIVE + 1) / 2], forward[MOST_ACTIVE], backward[MOST_ACTIVE];
static int working_set[MOST_ACTIVE];
static DAQPSettings settings = {
    .primal_tol = 1e-5f, .dual_tol = 1e-7f, .zero_tol = 1e-7f, .pivot_tol = 1e-4f, .progress_tol = 1e-9f, .sing_tol = 1e-7f,
    .refactor_tol = 1e-7f, .cycle_tol = 10, .iter_limit = 100, .fval_bound = DAQP_INF, .rho_soft = 1e-5f};
static DAQPWorkspace work = {
    .n = PLAN, .m = ROWS, .ms = SIMPLE, .M = rows, .Rinv = triangle, .dupper = upper, .dlower = lower, .sense = sense,
    .u = change, .lam = lambda[0], .lam_star = lambda[1], .L = factor, .D = pivots, .xldl = forward, .zldl = backward,
    .WS = working_set, .sing_ind = -1, .settings = &settings};

static inline float dot(const float *row, const float *values, int count)
{
    float total = 0;
    for (int i = 0; i < count; i++) total += row[i] * values[i];
    return total;
}

static inline void advance(float x[STATES], const float push[STATES], const float u[INPUTS])
{
    float next[STATES];
    for (int i = 0; i < STATES; i++) next[i] = dot(A[i], x, STATES) + dot(B[i], u, INPUTS) + push[i];
    for (int i = 0; i < STATES; i++) x[i] = next[i];
}

void start(void)
{
    deactivate_constraints(&work);
    reset_daqp_workspace(&work);
}

void step(const float y[OUTPUTS], const float r[SETPOINTS + 1], float u[INPUTS])
{
    float known[KNOWN], push[STATES], innovation[OUTPUTS];
    int i, flag;
    for (i = 0; FILTERS && i < OUTPUTS; i++) innovation[i] = y[i] - (OUTPUTS == STATES ? estimate[i] : dot(sensed[i], estimate, STATES));
    for (i = 0; FILTERS && i < STATES + LOADS; i++) estimate[i] += dot(gain[i], innovation, OUTPUTS);
    for (i = 0; EXACT && i < STATES; i++) estimate[i] = y[i];
    for (i = 0; i < STATES + LOADS; i++) known[i] = estimate[i];
    for (i = 0; i < SETPOINTS; i++) known[STATES + LOADS + i] = r[i];
    for (i = 0; i < REMEMBERS * INPUTS; i++) known[STATES + LOADS + SETPOINTS + i] = sent[DELAY][i];
    for (i = 0; i < STATES; i++) push[i] = c[i] + dot(loads[i], estimate + STATES, LOADS);
    for (i = 1; i <= DELAY; i++) advance(known, push, sent[i]);

    for (i = 0; i < ROWS; i++) {
        const float value = dot(shift[i], known, KNOWN);
        lower[i] = low[i] - value;
        upper[i] = high[i] - value;
    }
    work.reuse_ind = 0; /* the last sample's working set and its factors are kept: the warm start */
    flag = daqp_ldp(&work);
    for (i = 0; i < INPUTS; i++) {
        const float move = dot(free_move[i], known, KNOWN) + free_move[i][KNOWN] + dot(first_move[i], change, PLAN);
        u[i] = move < u_low[i] ? u_low[i] : move > u_high[i] ? u_high[i] : move;
    }
    if (flag < 0) {
        failures++;
        start();
    }

    for (i = 0; i < DELAY * INPUTS; i++) (&sent[0][0])[i] = (&sent[0][0])[i + INPUTS];
    for (i = 0; i < INPUTS; i++) sent[DELAY][i] = u[i];
    if (FILTERS) advance(estimate, push, sent[0]);
}

/* For new matrices: factor the working set anew. */
void refactor(void)
{
    reset_daqp_workspace(&work);
    if (activate_constraints(&work) < 0) start();
}
