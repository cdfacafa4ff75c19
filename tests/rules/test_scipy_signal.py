"""`scipy.signal` and `scipy.fft` in followed code: options, known answers and errors."""

import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from helpers import assert_close
from scipy import fft, fftpack, signal
from unedited import check

import hatchgrad as jt


def normal(*shape, dtype=float):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return real + 1j * imag if dtype is complex else real


def gradient(function, *args):
    return jt.grad(function)(*args).numpy()


# ---- Transforms ----


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_fourier_transforms_of_every_length_and_norm(name, norm):
    def transforms(x):
        one, many = getattr(fft, name), getattr(fft, f"{name}n")
        return [one(x, n, 0, norm) for n in (None, 1, 3, 6)], many(x, (-1, 5), (1, 0), norm)

    check(transforms, normal(5, 2, dtype=float if name in ("rfft", "ihfft") else complex))


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_cosine_and_sine_transforms_of_every_type_and_norm(name, number):
    def transforms(x):
        options = itertools.product([None, "ortho", "forward"], [None, True, False])
        many = getattr(fft, f"{name}n")
        return [many(x, number, (3, 4), norm=norm, orthogonalize=on) for norm, on in options]

    check(transforms, normal(4, 3), compiled=False)


def test_an_orthogonal_transform_keeps_the_energy():
    x = normal(3, 4)
    assert_close(gradient(lambda x: (fft.dctn(x, norm="ortho") ** 2).sum(), x), 2 * x)


def test_a_transform_takes_lists_and_leaves_its_input_alone():
    check(lambda x: (fft.fft([x[0], 1.0, x[1]]), fft.dct(x=x * 1, overwrite_x=True)), normal(2))


def test_the_first_call_of_a_transform_finds_its_rule():
    program = (
        "import numpy as np, scipy.fft, hatchgrad as jt;"
        "print(jt.grad(lambda x: scipy.fft.dct(x)[0])(np.ones(2)).numpy())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[2. 2.]\n"


@pytest.mark.parametrize("function", [fftpack.rfft, fftpack.irfft])
def test_the_packed_spectrum_of_every_length(function):
    check(lambda x: [function(x, n, 0) for n in (None, 1, 2, 3, 7, 8)], normal(4, 2))


# ---- Convolutions ----

SHAPES = [((5, 4), (2, 3)), ((2, 3), (5, 4))]


@pytest.mark.parametrize("function", [signal.convolve, signal.correlate])
@pytest.mark.parametrize("shapes", [*SHAPES, ((4,), (6,)), ((5,), (2,)), ((), ())])
def test_convolutions_in_every_mode_and_by_every_method(function, shapes):
    options = list(itertools.product(["full", "same", "valid"], ["auto", "direct", "fft"]))
    a, b = (normal(*shape, dtype=complex) for shape in shapes)
    check(lambda a, b: [function(a, b, *option) for option in options], a, b, compiled=False)


@pytest.mark.parametrize("function", [signal.convolve2d, signal.correlate2d])
@pytest.mark.parametrize("shapes", SHAPES)
def test_convolutions_in_every_mode_and_with_every_boundary(function, shapes):
    options = list(itertools.product(["full", "same", "valid"], ["fill", "wrap", "symm"]))
    a, b = (normal(*shape, dtype=complex) for shape in shapes)
    check(lambda a, b, c: [function(a, b, *option, c) for option in options], a, b, np.array(0.3))


def test_a_convolution_with_whole_numbers_takes_the_floating_dtype():
    check(lambda x: signal.convolve2d(x, [[1, -1]]) + signal.convolve([[1, 2]], x), normal(2, 3))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_resampling_by_any_factors_with_every_extension(mode):
    def resampled(h, x, cval):
        factors = [(1, 1), (3, 2), (2, 5), (9, 1)]
        return [signal.upfirdn(h, x, up, down, 0, mode, cval) for up, down in factors]

    check(resampled, normal(7), normal(4, 2), np.array(0.3))


# ---- Recursive filters ----


@pytest.mark.parametrize(("n_b", "n_a"), [(1, 1), (4, 1), (1, 3), (5, 2)])
@pytest.mark.parametrize("length", [2, 7])
def test_a_filter_and_its_state_for_any_lengths(n_b, n_a, length):
    a, state = np.r_[1.5, 0.2 * normal(n_a - 1, dtype=complex)], normal(max(n_a, n_b) - 1, 2)
    arguments = normal(n_b), a, normal(length, 2), state
    check(lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi), *arguments, compiled=length > 2)


def test_a_long_impulse_response_has_the_derivatives_of_a_geometric_series():
    impulse = signal.unit_impulse(200_000)

    def total(pole):
        return signal.lfilter([1], [1, -pole], impulse).sum()

    assert_close(jt.grad(total)(0.999), 1 / 0.001**2, 1e-9)
    assert_close(jt.hessian(total)(0.999), 2 / 0.001**3, 1e-9)


def test_an_ill_conditioned_filter_has_scipys_very_values():
    (b, a), x = signal.butter(8, 0.02), normal(300)
    filtered = jt.differentiable(signal.lfilter)(*map(jt.array, (b, a, x)))
    assert np.array_equal(filtered.data, signal.lfilter(b, a, x))


def test_filtering_in_blocks_has_the_gradient_of_filtering_at_once():
    sos = signal.butter(4, 0.3, output="sos")

    def in_blocks(x):
        state, energy = np.zeros((2, 2, 3)), 0
        for block in np.split(x, [1, 5]):
            y, state = signal.sosfilt(sos, block, axis=0, zi=state)
            energy += (y**2).sum()
        return energy

    matrix, x = signal.sosfilt(sos, np.eye(9), axis=0), normal(9, 3)
    assert_close(gradient(in_blocks, x), 2 * matrix.T @ matrix @ x)


def test_the_steady_state_depends_on_a_leading_coefficient_of_one():
    check(signal.lfilter_zi, normal(3), np.array([1.0, 0.3]))


def test_filters_and_convolutions_nest_in_two_vmaps():
    def program(a, x):
        return signal.convolve(signal.lfilter(a[:2], a, x), a)

    a, x = np.array([2, 0, 0]) + 0.2 * normal(2, 3), normal(4, 5)
    expected = np.array([[program(one, row) for row in x] for one in a])
    followed = program
    by_filter_first = jt.vmap(jt.vmap(followed, (None, 0)), (0, None))
    by_signal_first = jt.vmap(jt.vmap(followed, (0, None)), (None, 0))
    assert_close(by_filter_first(a, x), expected)
    assert_close(by_signal_first(a, x), expected.swapaxes(0, 1))
    jt.testing.check_grads(by_filter_first, (a, x))
    jt.testing.check_grads(by_signal_first, (a, x))


# ---- Programs ----


def test_tuning_the_band_of_an_envelope_detector():
    recording = normal(64)

    def envelope(band):
        b, a = signal.butter(2, band, "bandpass", fs=100)
        analytic = signal.hilbert(signal.filtfilt(b, a, recording))
        return signal.welch(np.abs(analytic), fs=100, nperseg=16)[1]

    check(envelope, np.array([10.0, 25.0]), rtol=1e-9)


def test_solving_poissons_equation_by_sine_transforms():
    def potential(charge):
        waves = 2 - 2 * np.cos(np.pi * np.arange(1, 5) / 5)
        solved = fft.idstn(fft.dstn(charge, 1) / np.add.outer(waves, waves), 1)
        return signal.convolve2d(solved, [[0, -1, 0], [-1, 4, -1], [0, -1, 0]], "same").ravel()

    jacobian = jt.jacobian(potential)(normal(4, 4))
    assert_close(jacobian.reshape(16, 16), np.eye(16), atol=1e-13)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: fft.fft(x, 0), ValueError, "fft.fft: cannot transform 0 points"),
        (lambda x: fft.dct(x, 1, 1), ValueError, "dct: cannot transform 1 points"),
        (lambda x: fft.ifft(x, norm="unit"), ValueError, "ifft: there is no norm 'unit'"),
        (lambda x: fft.dst(x, 5), ValueError, "dst: there is no type 5"),
        (lambda x: fft.rfft(x * 1j), TypeError, "rfft: the input is complex"),
        (lambda x: fft.rfftn(x, axes=()), ValueError, "rfftn: there is no axis"),
        (lambda x: fft.fftn(x, (2, 2), (0,)), ValueError, "fftn: s=.* does not fit"),
        (lambda x: fft.fft(x, plan=1), NotImplementedError, "plan="),
        (lambda x: fft.dct(x * 1j, orthogonalize=True), NotImplementedError, "orthogonalize"),
        (lambda x: fftpack.fftn(x[None], 2), ValueError, "fftpack.fftn: shape=2 does not fit"),
        (lambda x: signal.convolve(x, [[1]]), ValueError, "convolve: the shapes are"),
        (lambda x: signal.convolve(x, x, "all"), ValueError, "there is no mode 'all'"),
        (lambda x: signal.correlate(x, x, method="x"), ValueError, "there is no method 'x'"),
        (lambda x: signal.convolve2d([x], [[1], [2]], "valid"), ValueError, "neither fits"),
        (lambda x: signal.convolve2d(x, x), ValueError, "give two matrices"),
        (lambda x: signal.convolve2d([x], [x], boundary="x"), ValueError, "no boundary 'x'"),
        (lambda x: signal.convolve2d([x], [x], fillvalue=1j), ValueError, "fillvalue"),
        (lambda x: fftpack.irfft(x * 1j), TypeError, "irfft: the input is complex"),
        (lambda x: signal.upfirdn(x, x, 0), ValueError, "upfirdn: .* up is 0"),
        (lambda x: signal.upfirdn(x, x, mode="line"), NotImplementedError, "mode 'line'"),
        (lambda x: signal.lfilter([x], 1, x), ValueError, "lfilter: b and a have shapes"),
        (lambda x: signal.lfilter(x, [0, 1], x), ValueError, r"lfilter: a\[0\] is 0"),
        (lambda x: signal.lfilter(x, 1, x, zi=[1]), ValueError, r"give one of shape \(5,\)"),
        (lambda x: signal.lfilter_zi(x, [1, -1]), ValueError, "no steady state"),
        (lambda x: signal.sosfilt(x[:5], x), ValueError, "six numbers for each section"),
        (lambda x: signal.sosfilt(2 * x, x), ValueError, "not all ones"),
        (lambda x: signal.sosfilt(x, x, zi=x), ValueError, r"give one of shape \(1, 2\)"),
    ],
)
def test_bad_arguments_are_named(function, error, message):
    with pytest.raises(error, match=message):
        gradient(function, np.ones(6))


# ---- Short-time transforms ----


@pytest.mark.parametrize(
    ("mode", "mfft", "padding", "detrend", "shape", "axis"),
    [
        ("onesided", 4, "zeros", None, (9,), -1),
        ("onesided2X", 7, "odd", "linear", (9,), 0),
        ("centered", 6, "even", "constant", (7, 2), 0),
        ("twosided", 4, "edge", None, (2, 6, 2), -2),
        ("twosided", 4, "zeros", lambda x: x - x[0], (6,), -1),
    ],
)
def test_short_time_transforms(mode, mfft, padding, detrend, shape, axis):
    options = {"fft_mode": mode, "mfft": mfft, "scale_to": "psd"}
    short_time = signal.ShortTimeFFT(np.array([1.0, 3, 4, 2]), 3, 1, **options)

    def transforms(x):
        return [
            short_time.stft_detrend(x, detrend, *span, k_offset=offset, padding=padding, axis=axis)
            for span, offset in [((), 0), ((1, 2), 2), ((0, 2), -1)]
        ]

    check(transforms, normal(*shape, dtype=complex if mode == "centered" else float))


def test_the_segments_of_a_signal_share_one_transform():
    short_time = signal.ShortTimeFFT(np.ones(4), 2, 1)
    with mock.patch.object(signal.ShortTimeFFT, "_x_slices", side_effect=AssertionError):
        got = gradient(lambda x: short_time.stft(x)[0].real.sum(), normal(40))
    assert_close(got, np.full(40, 2.0))  # each sample lies in two segments
