"""`scipy.ndimage` under `jt.differentiable`."""

from scipy import ndimage

from .row import REAL, spaced, unedited_row, uniform

IMAGE = (3, 4)


def row(name, *inputs, dtypes=("float64",), **options):
    def call(*arrays):
        return getattr(ndimage, name)(*arrays, **options)

    unedited_row(f"ndimage.{name}", call, *inputs, dtypes=dtypes)


row("correlate", IMAGE, (2, 3), dtypes=(*REAL, "complex128"))
row("convolve", IMAGE, (2, 3), mode="wrap", origin=(-1, 1))
row("correlate1d", IMAGE, (3,), axis=0, mode="mirror", dtypes=REAL)
row("convolve1d", IMAGE, (2,), mode="nearest", dtypes=("complex128",))
unedited_row(
    "ndimage.convolve",
    lambda x, cval: ndimage.convolve(x, [1.0, 2.0, 4.0], mode="constant", cval=cval),
    *((4,), ()),
)
row("gaussian_filter", IMAGE, sigma=0.8, dtypes=REAL)
row("gaussian_filter", IMAGE, uniform((2,), 0.65, 0.85))
row("gaussian_filter1d", (5,), uniform((), 0.65, 0.85), order=1)
row("gaussian_laplace", IMAGE, sigma=0.6)
row("gaussian_gradient_magnitude", IMAGE, sigma=0.6)
row("uniform_filter", IMAGE, size=(2, 3))
row("uniform_filter1d", IMAGE, size=3, origin=1)
row("sobel", IMAGE)
row("prewitt", IMAGE, axis=0)
row("laplace", IMAGE)

row("spline_filter", IMAGE)
row("spline_filter1d", (70,), order=4)
row("map_coordinates", IMAGE, spaced((2, 3), 0.3), dtypes=REAL)
row("map_coordinates", (4,), spaced((1, 4), step=1.71), order=1, mode="reflect")
row("shift", IMAGE, uniform((2,), 0.1, 0.9), mode="grid-wrap")
row("zoom", IMAGE, zoom=1.5, order=2)
row("affine_transform", (3, 3), (2, 2), (2,), mode="mirror")
row("rotate", IMAGE, angle=30, order=1)
row("rotate", IMAGE, uniform((), 10, 40), reshape=False, mode="mirror")
