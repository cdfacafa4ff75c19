"""`scipy.fft` and `scipy.fftpack` under `jt.differentiable`."""

from scipy import fft, fftpack

from .row import REAL, unedited_row

COMPLEX = ("complex128",)


def transform(module, name, shape, dtypes=("float64",), /, **options):
    function, package = getattr(module, name), module.__name__.removeprefix("scipy.")
    unedited_row(f"{package}.{name}", lambda x: function(x, **options), shape, dtypes=dtypes)


transform(fft, "fft", (5,), (*REAL, "complex64", "float16"))
transform(fft, "ifft", (3, 2), COMPLEX, n=4, axis=0, norm="ortho")
transform(fft, "rfft", (2, 5), REAL, n=4)
transform(fft, "irfft", (3,), ("complex128", "float32"))
transform(fft, "hfft", (3,), COMPLEX, n=5, norm="forward")
transform(fft, "ihfft", (5,))
for name in ("fft", "ifft", "irfft", "hfft", "rfft", "ihfft"):
    dtypes = ("float64",) if name in ("rfft", "ihfft") else COMPLEX
    transform(fft, f"{name}2", (2, 3), dtypes)
    transform(fft, f"{name}n", (3, 2, 3), dtypes, s=(2, 4), axes=(2, 0), norm="ortho")
transform(fft, "fftshift", (3, 4))
transform(fft, "ifftshift", (3, 4), axes=0)

for name in ("dct", "idct", "dst", "idst"):
    transform(fft, name, (2, 4), REAL)
    transform(fftpack, name, (4,), type=3, n=5)
    transform(fftpack, f"{name}n", (2, 3), norm="ortho")
transform(fft, "dctn", (3, 4), type=1)
transform(fft, "idctn", (3, 4), COMPLEX, type=3, s=(4, 3), norm="ortho")
transform(fft, "dstn", (3, 4), type=4, axes=0, norm="forward")
transform(fft, "idstn", (3, 4), type=1, orthogonalize=True)

for name in ("fft", "ifft"):
    transform(fftpack, name, (4,), n=3)
    transform(fftpack, f"{name}2", (2, 3))
    transform(fftpack, f"{name}n", (2, 3), shape=(3, 2))
transform(fftpack, "rfft", (2, 4), REAL)
transform(fftpack, "irfft", (2, 4), REAL)
