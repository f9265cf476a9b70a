"""Small dense linear algebra on `Lanes`. Matrices are n x n and row-major."""

from rmpcgen.sdp.lanes import Lanes, Row, kernel, root, splat, where_positive


@kernel
def dot(a: Row, b: Row, n: int) -> Lanes:
    even, odd = splat(0.0), splat(0.0)  # two chains hide the latency of an add
    for k in range(0, n - 1, 2):
        even += a[k] * b[k]
        odd += a[k + 1] * b[k + 1]
    if n & 1:
        even += a[n - 1] * b[n - 1]
    return even + odd


@kernel
def combine(out: Row, a: Row, factor: Lanes, b: Row, n: int) -> None:
    """out = a + factor b, for n entries."""
    for k in range(n):
        out[k] = a[k] + factor * b[k]


@kernel
def product(out: Row, a: Row, b: Row, n: int) -> None:
    """out = a b', in tiles of 2 x 2 so that each load serves two products."""
    for i in range(0, n, 2):
        i2 = min(i + 1, n - 1)
        a1, a2 = a + i * n, a + i2 * n
        for j in range(0, n, 2):
            j2 = min(j + 1, n - 1)
            b1, b2 = b + j * n, b + j2 * n
            s11 = s12 = s21 = s22 = splat(0.0)
            for k in range(n):
                s11 += a1[k] * b1[k]
                s12 += a1[k] * b2[k]
                s21 += a2[k] * b1[k]
                s22 += a2[k] * b2[k]
            out[i * n + j], out[i * n + j2], out[i2 * n + j], out[i2 * n + j2] = s11, s12, s21, s22


@kernel
def subtract_symmetric(out: Row, a: Row, b: Row, n: int) -> None:
    """out = a - (b + b') / 2, for a symmetric a."""
    for i in range(n):
        for j in range(i + 1):
            out[i * n + j] = out[j * n + i] = a[i * n + j] - 0.5 * (b[i * n + j] + b[j * n + i])


@kernel
def cholesky(a: Row, n: int, floor: float) -> Lanes:
    """Overwrite the lower triangle with L, its diagonal inverted. Positive in the lanes where that broke down.

    A pivot under `floor` times its diagonal entry is taken as infinite, which drops that unknown from a solve.
    """
    broken = splat(0.0)
    for j in range(n):
        pivot_row = a + j * n
        pivot = pivot_row[j] - dot(pivot_row, pivot_row, j)
        sound = pivot - floor * pivot_row[j]
        broken = where_positive(sound, broken, 1.0)
        pivot_row[j] = scale = where_positive(sound, 1.0 / root(pivot), 0.0)
        for i in range(j + 1, n):
            a[i * n + j] = (a[i * n + j] - dot(a + i * n, pivot_row, j)) * scale
    return broken


@kernel
def solve(factor: Row, x: Row, n: int) -> None:
    """x = (L L')^-1 x."""
    for i in range(n):
        x[i] = (x[i] - dot(factor + i * n, x, i)) * factor[i * n + i]
    for i in range(n - 1, -1, -1):
        x[i] = x[i] * factor[i * n + i]
        combine(x, x, 0.0 - x[i], factor + i * n, i)


@kernel
def invert(out: Row, factor: Row, n: int) -> None:
    """out = (L L')^-1. The factor's upper triangle is overwritten with L^-T."""
    for j in range(n):
        for i in range(j + 1, n):
            factor[j * n + i] = 0.0 - dot(factor + (i * n + j), factor + (j * n + j), i - j) * factor[i * n + i]
    for i in range(n):
        for j in range(i + 1):
            out[i * n + j] = out[j * n + i] = dot(factor + (i * n + i), factor + (j * n + i), n - i)
