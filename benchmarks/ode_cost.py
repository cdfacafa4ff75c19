"""What the derivatives of an unedited SciPy solve cost, over SciPy's value alone.

Times are the best of several runs, in CPU time. The error is that of the gradient in one random
direction, against central differences of solves with tight tolerances.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import odeint, solve_ivp

import hatchgrad as jt

TARGETS = {"food web, odeint": 4, "Robertson, odeint": 4, "reacting rod, BDF": 5}
TARGET = 5  # for the other problems with 200 parameters
POPULATION_TARGETS = {"gradient": 1.5, "Jacobian": 2, "Hessian": 8}
TIMES = np.linspace(0, 20, 41)
Problem = tuple[Callable[..., Any], Any]


def food_web(species: int, method: str) -> Problem:
    """Each pair of species has a rate of its own. There are species * (species + 1) parameters."""
    rng = np.random.default_rng(0)
    predation = rng.normal(0, 2 / np.sqrt(species), (species, species))
    interactions = predation - predation.T - 0.05 * np.eye(species)
    start = rng.uniform(0.6, 1.4, species)

    def loss(parameters: Any, rtol: float = 1e-6) -> Any:
        growth, matrix = parameters[:species], parameters[species:].reshape(species, species)

        def slope(t: float, y: Any) -> Any:
            return y * (growth + matrix @ y)

        tolerances = {"rtol": rtol, "atol": rtol / 1000}
        if method == "odeint":
            return np.mean(odeint(slope, start, TIMES, tfirst=True, mxstep=9999, **tolerances) ** 2)
        return np.mean(solve_ivp(slope, (0, 20), start, method, TIMES, **tolerances).y ** 2)

    return loss, np.append(-interactions.sum(1), interactions)


def oscillators(count: int) -> Problem:
    """A ring, with a stiffness and a damping for each mass."""
    rng = np.random.default_rng(0)
    start = np.append(rng.normal(0, 1, count), np.zeros(count))

    def loss(parameters: Any, rtol: float = 1e-6) -> Any:
        stiffness, damping = parameters[:count], parameters[count:]

        def slope(t: float, y: Any) -> Any:
            x, v = y[:count], y[count:]
            tension = stiffness * (np.roll(x, -1) - x)
            return np.concatenate([v, tension - np.roll(tension, 1) - np.sin(x) - damping * v])

        solution = solve_ivp(slope, (0, 20), start, t_eval=TIMES, rtol=rtol, atol=rtol / 1000)
        return np.mean(solution.y**2)

    return loss, np.append(rng.uniform(1, 2, count), rng.uniform(0.05, 0.1, count))


def robertson(method: str) -> Problem:
    times = np.append(0, np.geomspace(1e-2, 1e5, 15))

    def kinetics(t: float, y: Any, k: Any) -> Any:
        slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [back - slow, slow - fast - back, fast]

    def loss(logs: Any, rtol: float = 1e-6) -> Any:
        options = {"args": (np.exp(logs),), "rtol": rtol, "atol": rtol / 1e4}
        if method == "odeint":
            return odeint(kinetics, [1, 0, 0], times, tfirst=True, **options)[:, 0].mean()
        return solve_ivp(kinetics, (0, 1e5), [1, 0, 0], method, times, **options).y[0].mean()

    return loss, np.log([0.04, 3e7, 1e4])


def reacting_rod(cells: int) -> Problem:
    """A stiff system of many states, with a conductivity between each two cells."""
    start = np.exp(-(np.linspace(-4, 4, cells) ** 2))

    def loss(conductivities: Any, rtol: float = 1e-6) -> Any:
        def slope(t: float, u: Any) -> Any:
            flux = np.pad(conductivities * np.diff(u), 1)
            return cells**2 / 100 * np.diff(flux) + 0.3 * u * (1 - u)

        solution = solve_ivp(slope, (0, 20), start, "BDF", TIMES, rtol=rtol, atol=rtol / 1000)
        return np.mean(solution.y**2)

    return loss, np.linspace(0.5, 1.5, cells - 1)


PROBLEMS = {
    "oscillators, RK45": oscillators(100),
    "oscillators, RK45, few": oscillators(10),
    "oscillators, RK45, many": oscillators(1000),
    "food web, RK45": food_web(14, "RK45"),
    "food web, RK45, many": food_web(44, "RK45"),
    "food web, DOP853": food_web(14, "DOP853"),
    "food web, odeint": food_web(14, "odeint"),
    "reacting rod, BDF": reacting_rod(201),
    "Robertson, Radau": robertson("Radau"),
    "Robertson, BDF": robertson("BDF"),
    "Robertson, odeint": robertson("odeint"),
}


def best_time(function: Callable[[], Any]) -> float:
    times = []
    for _ in range(7):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report(name: str, loss: Callable[..., Any], parameters: Any) -> None:
    lazy = jt.value_and_grad(loss)
    compiled = jt.compile(lazy)
    direction = np.random.default_rng(1).standard_normal(len(parameters))
    up, down = (loss(parameters + h * direction, 1e-12) for h in (1e-5, -1e-5))
    error = abs(lazy(parameters)[1].data @ direction / ((up - down) / 2e-5) - 1)

    # A fit never asks for one point twice, and a plan remembers its latest solve.
    rng = np.random.default_rng(2)

    def nearby() -> Any:
        return parameters * (1 + 1e-9 * rng.random())

    def ratio(function: Callable[..., Any]) -> float:
        return best_time(lambda: jt.sync(list(function(nearby())))) / alone

    alone = best_time(lambda: loss(nearby()))
    ratios = ratio(lazy), ratio(compiled)
    print(
        f"{name:24} {len(parameters):10} {alone * 1e3:9.1f} {ratios[0]:6.1f} {ratios[1]:9.1f} "
        f"{error:8.0e}"
    )


# ---- One stiff model for many subjects ----

DOSES = np.geomspace(1, 100, 12)
SAMPLED = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])
LOG_RATES = np.log([0.1, 90, 0.5, 0.3, 0.2, 0.05])
TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


def binding(y: Any, rates: Any) -> list[Any]:
    """A drug binds quickly to its target, and both are cleared slowly."""
    (drug, target, bound), (cleared, on, off, made, lost, taken_up) = y, rates
    net = on * drug * target - off * bound
    return [-cleared * drug - net, made - lost * target - net, net - taken_up * bound]


def population(method: str) -> Callable[[Any], Any]:
    def residuals(logs: Any) -> Any:
        rates, curves = np.exp(logs), []
        for dose in DOSES:
            start = [dose, rates[3] / rates[4], 0]
            solution = solve_ivp(
                lambda t, y: binding(y, rates), (0, 24), start, method, SAMPLED, **TOLERANCES
            )
            curves.append(np.log(solution.y[0] + solution.y[2]) - np.log(dose))
        return np.concatenate(curves)

    return residuals


def population_in_diffrax() -> dict[str, Callable[[Any], Any]]:
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    term = diffrax.ODETerm(lambda t, y, rates: jax.numpy.stack(binding(y, rates)))
    control, saved = (
        diffrax.PIDController(pcoeff=0.4, icoeff=0.3, **TOLERANCES),
        diffrax.SaveAt(ts=SAMPLED),
    )

    def residuals(logs: Any, adjoint: Any) -> Any:
        rates = jax.numpy.exp(logs)

        def of_subject(dose: Any) -> Any:
            start = jax.numpy.array([dose, rates[3] / rates[4], 0])
            options = {"saveat": saved, "stepsize_controller": control, "adjoint": adjoint}
            y = diffrax.diffeqsolve(
                term, diffrax.Kvaerno5(), 0, 24, 1e-6, start, rates, **options
            ).ys
            return jax.numpy.log((y[:, 0] + y[:, 2]) / dose)

        return jax.vmap(of_subject)(DOSES).ravel()

    reverse, forward = diffrax.RecursiveCheckpointAdjoint(), diffrax.ForwardMode()
    return {
        "gradient": jax.jit(jax.grad(lambda logs: (residuals(logs, reverse) ** 2).sum())),
        "Jacobian": jax.jit(jax.jacfwd(lambda logs: residuals(logs, forward))),
    }


def report_population(method: str, peer: dict[str, Callable[[Any], Any]]) -> None:
    residuals, rng = population(method), np.random.default_rng(2)

    def loss(logs: Any) -> Any:
        return (residuals(logs) ** 2).sum()

    def seconds(function: Callable[[Any], Any]) -> float:
        return best_time(lambda: np.asarray(function(LOG_RATES + 1e-3 * rng.random(6))))

    ours = {
        "gradient": jt.grad(loss),
        "Jacobian": jt.jacobian(residuals),
        "Hessian": jt.hessian(loss),
    }
    alone = seconds(residuals)
    cells = [
        f"{name} {seconds(function) / alone:.1f}"
        + (f" (diffrax {seconds(peer[name]) / alone:.1f})" if name in peer else "")
        for name, function in ours.items()
    ]
    print(f"{len(DOSES)} subjects, {method:5} {alone * 1e3:6.0f} ms: {', '.join(cells)}")


def main() -> None:
    print(f"targets: {TARGETS}, and else {TARGET} with 200 parameters")
    print(f"{'':24} parameters  SciPy ms   lazy  compiled    error")
    for name, problem in PROBLEMS.items():
        report(name, *problem)
    print(f"targets: {POPULATION_TARGETS}")
    peer = population_in_diffrax()
    for method in ("LSODA", "BDF", "Radau"):
        report_population(method, peer)


if __name__ == "__main__":
    main()
