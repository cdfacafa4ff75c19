"""A 2-D convolution from `scipy.signal` as an op, with its tests. Copy this file to start your own.

Run it as a script, or with pytest.
"""

from typing import Any

import numpy as np
import scipy.signal

import hatchgrad as jt


def forward_code(np: Any, data: dict[str, Any]) -> None:
    data["outputs"][0][...] = scipy.signal.convolve2d(*data["inputs"])


def backward_to_image(np: Any, data: dict[str, Any]) -> None:
    data["outputs"][0][...] = scipy.signal.correlate2d(data["dout"], data["inputs"][1], "valid")


def backward_to_kernel(np: Any, data: dict[str, Any]) -> None:
    data["outputs"][0][...] = scipy.signal.correlate2d(data["dout"], data["inputs"][0], "valid")


def convolve(image: jt.Var, kernel: jt.Var) -> Any:
    """The full convolution of two matrices."""
    shape = [m + n - 1 for m, n in zip(image.shape, kernel.shape)]
    backward = [backward_to_image, backward_to_kernel]
    return jt.numpy_code(
        shape, np.result_type(image, kernel), [image, kernel], forward_code, backward
    )


def by_fft(image: Any, kernel: Any) -> Any:
    """An independent reference."""
    shape = np.add(image.shape, kernel.shape) - 1
    return np.fft.irfft2(np.fft.rfft2(image, shape) * np.fft.rfft2(kernel, shape), shape)


def test_values_and_gradients() -> None:
    jt.testing.check_function(convolve, by_fft, shape=[(6, 7), (3, 2)])


def test_nothing_leaks() -> None:
    def step() -> None:
        image, kernel = jt.rand(6, 7), jt.rand(3, 2)
        jt.sync(jt.grad(convolve(image, kernel), [image, kernel]))

    jt.testing.assert_no_leaks(step, iterations=2000)


def main() -> float:
    test_values_and_gradients()
    test_nothing_leaks()
    image, kernel = jt.rand(6, 7, dtype=float), jt.rand(3, 2, dtype=float)
    ours, reference = (jt.grad(f(image, kernel) ** 2, kernel).data for f in (convolve, by_fft))
    print(f"both tests pass; the gradient's first row is {ours[0]}, and by FFT {reference[0]}")
    return float(abs(ours - reference).max())


if __name__ == "__main__":
    main()
