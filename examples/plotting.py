"""Pictures for the examples, if matplotlib is installed."""

from collections.abc import Callable
from typing import Any


def save_plot(path: str, draw: Callable[[Any], object]) -> None:
    """Call `draw(axes)` and save the figure."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print(f'no picture, as matplotlib is missing; for {path}, run: pip install "matplotlib"')
        return
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    draw(figure.subplots())
    figure.savefig(path)
    print(f"saved {path}")
