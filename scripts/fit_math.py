"""Fit the polynomials of the kernel language's transcendental functions.

Usage: python scripts/fit_math.py | gofmt > kernel/math_tables.go
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore[import-untyped, unused-ignore]

mp.mp.prec = 400

Real = Any  # mpmath has no type annotations
Function = Callable[[Real], Real]

POINTS = 240
ITERATIONS = 25
WINDOW = 5  # as digitWindow in math_trig.go


@dataclass(frozen=True)
class Format:
    name: str
    precision: int  # bits, the implicit one included
    bias: int
    erf_limit: int  # from here erf rounds to 1
    terms: dict[str, int]


FORMATS = [
    Format("single", 24, 127, 4,
           dict(exp=5, log=9, logToOne=9, atanh=3, sin=3, cos=4, asin=5, atan=4, erf=10)),
    Format("double", 53, 1023, 6,
           dict(exp=11, log=21, logToOne=21, atanh=7, sin=6, cos=7, asin=12, atan=11, erf=27)),
]  # fmt: skip


@dataclass(frozen=True)
class Problem:
    """Approximate target on [low, high], keeping weight times the error small."""

    target: Function
    weight: Function
    low: Real
    high: Real


def log1p_problem(low: Real, high: Real) -> Problem:
    return Problem(lambda x: (mp.log1p(x) - x) / x**2, lambda x: x**2 / mp.log1p(x), low, high)


def in_square(target: Function, weight: Function, high: Real) -> Problem:
    return Problem(lambda z: target(mp.sqrt(z)), lambda z: weight(mp.sqrt(z)), 0, high**2)


def problems(f: Format) -> dict[str, Problem]:
    """Each weight turns the polynomial's error into the function's relative error."""
    # A rounded quotient can leave a remainder slightly beyond half the divisor.
    half_ln2, quarter_pi = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.02
    return {
        "exp": Problem(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -half_ln2, half_ln2),
        "log": log1p_problem(mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        "logToOne": log1p_problem(0, 1),
        "atanh": in_square(lambda s: (mp.atanh(s) - s - s**3 / 3) / s**5, lambda s: s**4, 3 - mp.sqrt(8)),
        "sin": in_square(lambda r: (mp.sin(r) - r) / r**3, lambda r: r**3 / mp.sin(r), quarter_pi),
        "cos": in_square(lambda r: (mp.cos(r) - 1) / r**2, lambda r: r**2 / mp.cos(r), quarter_pi),
        "asin": in_square(lambda s: (mp.asin(s) - s) / s**3, lambda s: s**3 / mp.asin(s), 0.5),
        "atan": in_square(lambda z: (mp.atan(z) - z) / z**3, lambda z: z**3 / mp.atan(z), mp.sqrt(2) - 1),
        "erf": Problem(
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            # The floor keeps the tail from straying where erfc no longer matters.
            lambda x: x * (mp.erfc(x) + mp.ldexp(16, -f.precision)) / mp.erf(x),
            0,
            f.erf_limit,
        ),
    }


def rounded(x: Real, f: Format) -> Real:
    with mp.workprec(f.precision):
        return +x


def least_squares(xs: list[Real], ys: list[Real], weights: list[Real], powers: range) -> list[Real]:
    moments, products, scaled = [], [], weights
    for _ in range(2 * powers.stop):
        moments.append(mp.fsum(scaled))
        products.append(mp.fdot(scaled, ys))
        scaled = [w * x for w, x in zip(scaled, xs, strict=True)]
    normal = mp.matrix([[moments[i + j] for j in powers] for i in powers])
    return list(mp.lu_solve(normal, [products[i] for i in powers]))


def fit(p: Problem, terms: int, f: Format) -> list[Real]:
    """Return nearly minimax coefficients, the constant term first.

    Lawson's iteration finds the weights under which least squares is minimax.
    Coefficients are then rounded in turn, the later ones making up for each.
    """
    xs = [p.low + (p.high - p.low) * mp.sinpi((i + 0.5) / (2 * POINTS)) ** 2 for i in range(POINTS)]
    ys, scales = [p.target(x) for x in xs], [abs(p.weight(x)) for x in xs]
    weights = [s**2 for s in scales]
    for _ in range(ITERATIONS):
        highest_first = least_squares(xs, ys, weights, range(terms))[::-1]
        errors = [s * abs(mp.polyval(highest_first, x) - y) for x, y, s in zip(xs, ys, scales, strict=True)]
        worst = max(errors)
        weights = [w * (e / worst + 0.01) for w, e in zip(weights, errors, strict=True)]
    coefficients = []
    for power in range(terms):
        c = rounded(least_squares(xs, ys, weights, range(power, terms))[0], f)
        ys = [y - c * x**power for x, y in zip(xs, ys, strict=True)]
        coefficients.append(c)
    return coefficients


def split(x: Real, parts: int, f: Format) -> list[Real]:
    """Return floats of falling size that sum to nearly x."""
    result: list[Real] = []
    for _ in range(parts):
        result.append(rounded(x - mp.fsum(result), f))
    return result


def digits_of_two_over_pi(f: Format) -> list[Real]:
    count = (f.bias - f.precision - 1) // f.precision + WINDOW
    with mp.workprec((count + 2) * f.precision):
        return [int(mp.ldexp(2 / mp.pi, f.precision * (i + 1))) % 2**f.precision for i in range(count)]


def print_field(name: str, values: list[Real]) -> None:
    literals = [repr(float(v)).removesuffix(".0") + "," for v in values]
    print(f"{name}: []float64{{")
    for start in range(0, len(literals), 4):
        print(*literals[start : start + 4])
    print("},")


def main() -> None:
    print("// Code generated by scripts/fit_math.py. DO NOT EDIT.\n\npackage kernel")
    for f in FORMATS:
        print(f"\nvar {f.name}Format = floatFormat{{")
        print(f"fraction: {f.precision - 1},\nbias: {f.bias},\nerfLimit: {f.erf_limit},")
        print_field("ln2", split(mp.ln2, 2, f))
        print_field("third", split(mp.mpf(1) / 3, 2, f))
        print_field("halfPi", split(mp.pi / 2, 3, f))
        print_field("twoOverPi", digits_of_two_over_pi(f))
        for name, problem in problems(f).items():
            print_field(name, fit(problem, f.terms[name], f))
        print("}")


if __name__ == "__main__":
    main()
