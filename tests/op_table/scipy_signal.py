"""`scipy.signal` under `jt.differentiable`."""

import numpy as np
from scipy import signal

from .row import INEXACT, REAL, unedited_row, uniform

DOUBLE = ("float64", "complex128")


def denominator(rng, dtype):
    """Of a stable filter, and not normalised."""
    return uniform((3,), -0.3, 0.3)(rng, dtype) + np.array([2, 0, 0], dtype)


def sections(free):
    return np.insert(free, 3, 1, axis=1)


SECTIONS = uniform((2, 5), 0.1, 0.4)


def row(name, function, *inputs, **options):
    unedited_row(f"signal.{name}", function, *inputs, **options)


row("convolve", signal.convolve, (3,), (5,), dtypes=REAL)
row("convolve", lambda a, b: signal.convolve(a, b, "same", "fft"), (3, 4), (2, 3))
row("correlate", lambda a, b: signal.correlate(a, b, "valid"), (2, 2), (3, 4), dtypes=DOUBLE)
row("convolve2d", lambda a, b, c: signal.convolve2d(a, b, fillvalue=c), (3, 3), (2, 2), ())
row("correlate2d", lambda a, b: signal.correlate2d(a, b, "same", "symm"), (3, 4), (2, 3))
row("fftconvolve", lambda a, b: signal.fftconvolve(a, b, axes=1), (2, 4), (1, 3), dtypes=REAL)
row("oaconvolve", lambda a, b: signal.oaconvolve(a, b, "same"), (40,), (3,))

row("lfilter", lambda b, a, x: signal.lfilter(b, a, x), (2,), denominator, (6,), dtypes=INEXACT)
row(
    "lfilter",
    lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi),
    *((4,), denominator, (5, 2), (3, 1)),
)
row("lfilter_zi", signal.lfilter_zi, (2,), denominator)
row("sosfilt", lambda s, x: signal.sosfilt(sections(s), x), SECTIONS, (5,), dtypes=REAL)
row("sosfilt", lambda s, x, z: signal.sosfilt(sections(s), x, zi=z), SECTIONS, (4,), (2, 2))
row("sosfilt_zi", lambda s: signal.sosfilt_zi(sections(s)), SECTIONS)
row("filtfilt", lambda b, a, x: signal.filtfilt(b, a, x, padlen=2), (2,), denominator, (5,))
row(
    "sosfiltfilt",
    lambda s, x: signal.sosfiltfilt(sections(s), x, padlen=2),
    *(uniform((1, 5), 0.1, 0.4), (5,)),
)

row("savgol_filter", lambda x: signal.savgol_filter(x, 5, 2), (8,))
row("hilbert", signal.hilbert, (2, 5))
row("detrend", signal.detrend, (2, 5))
row("welch", lambda x: signal.welch(x, nperseg=4)[1], (8,))
row("periodogram", lambda x: signal.periodogram(x)[1], (6,))
row("freqz", lambda b, a: signal.freqz(b, a, 4)[1], (2,), denominator)
row("resample", lambda x: signal.resample(x, 7), (4,))
row("butter", lambda change: signal.butter(2, 0.4 + 0.1 * change), ())
row("firwin", lambda change: signal.firwin(5, 0.4 + 0.1 * change), ())
row("upfirdn", lambda h, x: signal.upfirdn(h, x, 2, 3), (3,), (5,), dtypes=REAL)
row("resample_poly", lambda x: signal.resample_poly(x, 3, 2), (4,))
row("decimate", lambda x: signal.decimate(x, 2, 2), (12,))
row("stft", lambda x: signal.stft(x, nperseg=4)[2], (6,))
row("spectrogram", lambda x: signal.spectrogram(x, nperseg=4)[2], (8,))
