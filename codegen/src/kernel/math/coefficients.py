"""Derives the constants of this folder: `python coefficients.py > coefficients.rs`, then `cargo fmt`. Needs mpmath.

Each polynomial minimises the largest relative error of the function that it serves. Its coefficients are rounded one at a
time, lowest first, and the higher ones make up for it by least squares.
"""

from collections.abc import Callable

import mpmath as mp
from mpmath import mpf

mp.mp.dps = 70
Function = Callable[[mpf], mpf]
POINTS = 400


def minimax(rows: list[list[mpf]], wanted: list[mpf]) -> list[mpf]:
    """The Remez exchange over a grid: the solution of `rows * x = wanted` whose worst residual is least."""
    count = len(rows[0])
    reference = [round((POINTS - 1) * (at + 0.3) / (count + 1)) for at in range(count + 1)]
    for _ in range(200):
        system = mp.matrix([rows[point] + [(-1) ** at] for at, point in enumerate(reference)])
        *solution, level = mp.lu_solve(system, [wanted[point] for point in reference])
        errors = [mp.fdot(row, solution) - value for row, value in zip(rows, wanted)]
        peaks = [0]
        for point, error in enumerate(errors):
            if (error > 0) != (errors[peaks[-1]] > 0):
                peaks.append(point)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = point
        while len(peaks) > count + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        worst = max(map(abs, errors))
        if worst < 1.01 * abs(level) or len(peaks) <= count:
            break
        reference = peaks
    return list(solution)


def fit(bits: int, terms: int, span: tuple[float, float], wanted: Function, weight: Function) -> tuple[list[mpf], mpf]:
    """A polynomial for `wanted`. `weight` turns its error into the relative error of the result."""
    low, high = map(mpf, span)
    grid = [low + (high - low) * (1 - mp.cospi(mpf(at + 0.5) / POINTS)) / 2 for at in range(POINTS)]
    weights = [abs(weight(x)) for x in grid]
    rows = [[w * x**power for power in range(terms)] for x, w in zip(grid, weights)]
    values = [wanted(x) * w for x, w in zip(grid, weights)]
    coefficients = minimax(rows, values)
    columns = mp.matrix(rows)
    gram = columns.T * columns
    for power in range(terms):
        exact, coefficients[power] = coefficients[power], mp.fadd(coefficients[power], 0, prec=bits)
        if power + 1 < terms:
            shares = mp.lu_solve(gram[power + 1 :, power + 1 :], gram[power + 1 :, power])
            for higher, share in enumerate(shares, power + 1):
                coefficients[higher] += share * (exact - coefficients[power])
    return coefficients, max(abs(mp.fdot(row, coefficients) - value) for row, value in zip(rows, values))


def split(value: mpf, widths: list[int]) -> list[mpf]:
    """Numbers of so many bits each, whose sum is close to `value`."""
    pieces: list[mpf] = []
    for bits in widths:
        pieces.append(mp.fsub(value, mp.fsum(pieces), prec=bits))
    return pieces


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(function: Function, slope: int = 1) -> tuple[Function, Function]:
    """What to fit, and its weight, for `function(x) = slope * x + x^3 * P(x^2)`."""
    return of_square(lambda x: (function(x) - slope * x) / x**3), of_square(lambda x: x**3 / function(x))


def literals(values: list[mpf]) -> str:
    return "[" + ", ".join(repr(float(value)).replace("e+", "e") for value in values) + "]"


def print_fit(line: str, coefficients: list[mpf], error: mpf) -> None:
    print(f"// Relative error {float(error):.1e}.\n" + line.format(literals(coefficients)))


def log_ratio(s: mpf) -> mpf:
    return 2 * mp.atanh(s)


HALF_LN_2 = (-0.3467, 0.3467)
MANTISSAS = (0.7071, 1.4143)
RATIOS_SQUARED = (0, 0.02944)
ANGLES_SQUARED = (0, 0.64)


def print_format(name: str, bits: int, exponent_bits: int, terms: dict[str, int]) -> None:
    fits = {
        "exp": (HALF_LN_2, lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r)),
        "sin": (ANGLES_SQUARED, *odd_tail(mp.sin)),
        "cos": (ANGLES_SQUARED, lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2),
        "atan": ((0, 1), *odd_tail(mp.atan)),
        "cbrt": (MANTISSAS, mp.cbrt, lambda m: 1 / mp.cbrt(m)),
    }
    print(f"\npub const {name}: Format = Format {{ mantissa_bits: {bits - 1}, bias: {2 ** (exponent_bits - 1) - 1},")
    print(f"ln_2: {literals(split(mp.ln2, [bits - exponent_bits, bits]))},")
    print(f"half_pi: {literals(split(mp.pi / 2, [bits] * 3))},")
    for field, arguments in fits.items():
        print_fit(field + ": &{},", *fit(bits, terms[field], *arguments))
    print("};")


def main() -> None:
    print("//! Written by `coefficients.py`.\n\n#![allow(clippy::approx_constant)]\n")
    print("use super::number::Format;")
    print_format("SINGLE", 24, 8, {"exp": 5, "sin": 3, "cos": 3, "atan": 9, "cbrt": 6})
    print_format("DOUBLE", 53, 11, {"exp": 11, "sin": 6, "cos": 6, "atan": 20, "cbrt": 6})
    two_thirds = mpf(2) / 3
    others = {
        "LOG_SINGLE": (24, 9, (-0.2929, 0.4143), lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / mp.log1p(f)),
        "LOG_DOUBLE": (53, 7, RATIOS_SQUARED, *odd_tail(log_ratio, 2)),
        "POW_SINGLE_LOG": (53, 5, RATIOS_SQUARED, of_square(lambda s: log_ratio(s) / s / mp.ln2), lambda _: 0.35),
        "POW_SINGLE_EXP": (53, 8, (-0.5, 0.5), lambda r: 2**r, lambda r: 2**-r),
        "POW_DOUBLE_LOG": (
            53,
            8,
            RATIOS_SQUARED,
            of_square(lambda s: (log_ratio(s) - 2 * s - two_thirds * s**3) / s**5),
            lambda z: z**2 / 2,
        ),
        "ERF_SINGLE": (24, 8, (-4, 0), lambda x: mp.log(mp.erfc(-x)) / x - 1, lambda x: x * mp.erfc(-x) / mp.erf(x)),
        "ERF_DOUBLE_NEAR": (53, 13, (0, 1), of_square(lambda x: mp.erf(x) / x - 1), of_square(lambda x: x / mp.erf(x))),
        "ERF_DOUBLE_FAR": (53, 17, (0, 5), lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1)),
    }
    for name, arguments in others.items():
        print()
        print_fit(f"pub const {name}: &[f64] = &{{}};", *fit(*arguments))
    print(f"\npub const TWO_THIRDS: [f64; 2] = {literals(split(two_thirds, [53, 53]))};")
    with mp.workdps(400):
        digits = [f"{int(mp.ldexp(2 / mp.pi, 16 * place)) & 0xFFFF:#06x}" for place in range(1, 77)]
    print(
        f"\n/// The digits of 2/π after the point, in base 2^16.\npub const TWO_OVER_PI: [u16; 76] = [{', '.join(digits)}];"
    )


if __name__ == "__main__":
    main()
