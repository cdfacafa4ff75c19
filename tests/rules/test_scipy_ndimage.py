"""`scipy.ndimage` in followed code: boundaries, options, known answers and errors."""

import numpy as np
import pytest
from helpers import assert_close
from scipy import ndimage
from unedited import check

import hatchgrad as jt

MODES = [
    *("reflect", "grid-mirror", "constant", "grid-constant"),
    *("nearest", "mirror", "wrap", "grid-wrap"),
]
CVAL = np.array(0.7)
# Older SciPy announces, at every call, what it does with a diagonal given as a vector.
pytestmark = pytest.mark.filterwarnings("ignore:The behavior of affine_transform with a 1-D")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def gradient(function, *args):
    return jt.grad(function)(*args).numpy()


def assert_same_values(function, x):
    for got, expected in zip(jt.differentiable(function)(jt.array(x)), function(x), strict=True):
        assert_close(got, expected, 1e-11, atol=1e-13)


# ---- Filters ----


@pytest.mark.parametrize("mode", MODES)
def test_filters_at_every_boundary(mode):
    def filters(x, weights, cval):
        options = {"mode": mode, "cval": cval}
        return (
            ndimage.correlate(x, weights, origin=(-1, 1), **options),
            ndimage.convolve(x, weights, **options),
            ndimage.convolve1d(x, weights.ravel(), 0, origin=1, **options),  # longer than the axis
            ndimage.uniform_filter(x, (2, 3), **options),
        )

    check(filters, normal(3, 4), normal(2, 4), CVAL)


def test_filters_along_some_axes_each_with_a_mode():
    def blurred(x, sigma):
        return ndimage.gaussian_filter(x, sigma, (0, 1), mode=["wrap", "mirror"], axes=(2, 0))

    check(blurred, normal(3, 2, 4), np.array([0.7, 0.5]))


def test_weights_along_some_axes():
    def convolved(x, weights):
        return ndimage.convolve(x, weights, origin=(0, -1), axes=(2, 0))

    arguments = normal(4, 2, 5), normal(2, 3)
    if "axes" in ndimage.convolve.__code__.co_varnames:
        check(convolved, *arguments)
    else:  # as in SciPy before 1.15
        with pytest.raises(TypeError, match="axes"):
            gradient(convolved, *arguments)


def test_output_may_be_a_dtype_a_view_or_the_input():
    def program(x):
        canvas = np.zeros((5, 4))
        inner = canvas[1:-1]
        assert ndimage.laplace(x, output=inner) is inner
        ndimage.correlate(x, np.ones((2, 2)), output=x)
        ndimage.shift([1, 4, 2, 3], x[0, 0], output=canvas[0], mode="mirror")
        return canvas, x, ndimage.gaussian_filter(np.arange(4), 2 + x[1, 1] / 9, output=float)

    check(program, normal(3, 4))
    assert jt.differentiable(ndimage.sobel)(jt.array(normal(3)), output="f4").dtype == np.float32


def test_a_blur_spreads_a_point_by_the_square_of_sigma():
    distance = np.arange(-30.0, 31)

    def variance(sigma):
        return ndimage.gaussian_filter((distance == 0) * 1.0, sigma, truncate=10) @ distance**2

    assert_close(gradient(variance, 2.5), 5.0, 1e-10)


@pytest.mark.parametrize("function", [ndimage.correlate, ndimage.correlate1d])
def test_tiny_tangents_are_not_taken_for_zero(function):
    x, direction = normal(6), normal(3)

    def followed(weights):
        return function(x, weights)

    _, tangent = jt.jvp(followed, (np.ones(3),), (1e-20 * direction,))
    assert_close(tangent * 1e20, function(x, direction))


def test_a_nan_under_a_weight_of_zero_does_not_spread():
    x = np.array([1, 2, np.nan, 4, 5])
    filtered = jt.differentiable(ndimage.correlate)(jt.array(x), [1, 0, 1])
    assert np.array_equal(filtered.data, [3, np.nan, 6, np.nan, 9], equal_nan=True)


def test_a_kernel_that_is_larger_than_the_image():
    check(lambda x, w: ndimage.correlate(x, w, mode="wrap"), normal(3, 2), normal(33, 32))


# ---- Interpolation ----


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", range(6))
def test_interpolation_far_beyond_every_boundary(mode, order):
    def sampled(x, points, cval):
        return ndimage.map_coordinates(x, points, order=order, mode=mode, cval=cval)

    points = np.stack([np.linspace(-17.13, 19.27, 30), np.linspace(-3.21, 6.37, 30)])
    check(sampled, normal(4, 5), points, CVAL, compiled=order == 3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1, 2])
def test_points_on_knots_and_edges_fall_to_scipys_side(mode, order):
    def sampled(x):
        options, halves = {"order": order, "mode": mode, "cval": 0.7}, [np.arange(-20, 20, 0.5)]
        return (
            *(ndimage.map_coordinates(x[0, :n], halves, **options) for n in (1, 2, 5)),
            ndimage.map_coordinates(x[0], halves, prefilter=False, **options),
            ndimage.affine_transform(x, [0.1, 0.3], [-0.3, -0.9], (40, 30), **options),
            ndimage.zoom(x, (2.5, 0.6), **options),
        )

    assert_same_values(sampled, normal(4, 5))


@pytest.mark.parametrize("mode", MODES)
def test_the_prefilter_of_a_long_axis(mode):
    matrix, weights = ndimage.spline_filter1d(np.eye(65), 5, 0, mode=mode), normal(65, 2)

    def loss(x):
        return (ndimage.spline_filter1d(x, 5, 0, mode=mode) * weights).sum()

    assert_close(gradient(loss, normal(65, 2)), matrix.T @ weights, atol=1e-12)


def test_a_ramp_has_its_slope_at_every_pixel_up_to_the_last():
    ramp, grid = np.add.outer(2.0 * np.arange(3), -3.0 * np.arange(4)), np.indices((3, 4), float)
    slopes = gradient(lambda points: ndimage.map_coordinates(ramp, points, order=1).sum(), grid)
    assert_close(slopes, np.broadcast_to([[[2.0]], [[-3.0]]], grid.shape))


def test_a_volume_a_complex_image_and_the_forms_of_a_transformation():
    def program(volume, matrix):
        image = volume[0] + 1j * volume[1]
        return (
            ndimage.map_coordinates(volume, [[0.3], [matrix[0, 0]], [1.2]], order=2),
            ndimage.affine_transform(image, matrix, output_shape=(2, 3), mode="nearest"),
            ndimage.affine_transform(image, np.vstack([matrix, [0, 0, 1]]), mode="reflect"),
            ndimage.affine_transform(image, matrix[0, :2], matrix[1, 2], mode="wrap"),
            ndimage.zoom(image, 2, mode="grid-constant", cval=1j, grid_mode=True),
            ndimage.zoom(volume, 1),
            ndimage.rotate(volume, 20, axes=(0, 2), order=1, mode="nearest"),
        )

    check(program, normal(2, 3, 4), np.array([[0.91, 0.23, 0.37], [-0.13, 1.07, 0.41]]))


def test_newtons_method_registers_two_images():
    scene, moved_by = ndimage.gaussian_filter(normal(16, 16), 2, mode="wrap"), np.array([0.6, -0.4])
    photograph = ndimage.shift(scene, moved_by, mode="grid-wrap")

    def mismatch(shift):
        return np.sum((ndimage.shift(scene, shift, mode="grid-wrap") - photograph) ** 2)

    shift = np.zeros(2)
    for _ in range(5):
        shift -= np.linalg.solve(jt.hessian(mismatch)(shift).data, jt.grad(mismatch)(shift).data)
    assert_close(shift, moved_by, 1e-9)


def test_whole_numbers_that_need_no_gradient_are_scipys():
    def labels(x):
        return x.sum() * ndimage.zoom(ndimage.uniform_filter(x.astype(int), 2), 2, order=0)

    check(labels, np.array([1.3, 7.2, 4.4]))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: ndimage.shift([1, 2], x[0]), TypeError, "shift: the result is rounded to int"),
        (lambda x: ndimage.gaussian_filter([1, 2], x[0]), TypeError, "pass output=float"),
        (lambda x: ndimage.convolve(x, x, mode="edge"), RuntimeError, "no mode 'edge'"),
        (lambda x: ndimage.convolve(x, [x]), RuntimeError, "convolve: weights has shape"),
        (lambda x: ndimage.correlate(x, x, origin=2), ValueError, "origin puts the centre"),
        (lambda x: ndimage.correlate(x, x, origin=(0, 0)), RuntimeError, "origin has 2 entries"),
        (lambda x: ndimage.correlate(x, x, cval=1j), ValueError, "cval"),
        (lambda x: ndimage.correlate(x, x, np.zeros(2)), RuntimeError, "output has shape"),
        (lambda x: ndimage.correlate(x, x * 1j, x), RuntimeError, "one that is complex"),
        (lambda x: ndimage.uniform_filter1d(x, 0), RuntimeError, "size is 0"),
        (lambda x: ndimage.map_coordinates(x, x), RuntimeError, "coordinates has shape"),
        (lambda x: ndimage.map_coordinates(x, [[1j]]), TypeError, "coordinates is complex"),
        (lambda x: ndimage.shift(x, 1, order=6), RuntimeError, "no spline of order 6"),
        (lambda x: ndimage.shift(x, x), RuntimeError, "shift has shape"),
        (lambda x: ndimage.shift(x[0], 1), RuntimeError, "shift"),
        (lambda x: ndimage.zoom(x, x[0]), TypeError, "scipy.ndimage.zoom: .* no derivative"),
        (lambda x: ndimage.affine_transform(x, x), RuntimeError, "does not map"),
        (lambda x: ndimage.affine_transform(x, np.ones((2, 2))), ValueError, "not affine"),
    ],
)
def test_bad_arguments_are_named(function, error, message):
    with pytest.raises(error, match=message):
        gradient(function, np.ones(3))
