"""scipy.spatial in followed code: options, known answers and errors."""

import copy
import itertools

import numpy as np
import pytest
from helpers import assert_close
from scipy.spatial import distance, distance_matrix, minkowski_distance
from scipy.spatial.transform import Rotation, Slerp
from unedited import check

import hatchgrad as jt

_rng = np.random.default_rng(0)
A, B, W = _rng.uniform(0.2, 2, (5, 3)), _rng.uniform(0.2, 2, (2, 3)), np.array([0.5, 1.0, 2.5])
VECTORS = _rng.normal(size=(4, 3))
TILT, STACK = Rotation.from_rotvec([0.3, -0.5, 0.8]), Rotation.from_rotvec(VECTORS[::-1] + 0.4)

pytestmark = pytest.mark.filterwarnings("ignore:`(distance_matrix|minkowski_distance).* deprecated")

WEIGHTED = ["braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine"]
WEIGHTED += ["euclidean", "minkowski", "sqeuclidean"]
METRICS = [*WEIGHTED, "jensenshannon", "mahalanobis", "seuclidean"]


def on_vars(function, *args):
    return jt.differentiable(function)(*map(jt.array, args))


# ---- Distances ----


@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(metric):
    def distances(a, b, w):
        options = {"mahalanobis": {"VI": np.diag(w) + 0.1}, "seuclidean": {"V": w}}
        given = {"w": w} if metric in WEIGHTED else options.get(metric, {})
        return [
            distance.cdist(a, b, metric),
            distance.cdist(A, b, getattr(distance, metric), **given),
            distance.squareform(distance.pdist(a, metric, **given)),
        ]

    check(distances, A, B, W)


@pytest.mark.parametrize("metric", METRICS)
def test_coinciding_points_add_nothing_to_the_gradient(metric):
    def every_pair(x):
        return distance.cdist(x, x, metric, **options).sum()

    def distinct(x):
        return 2 * distance.pdist(x, metric, **options).sum()

    options = {"mahalanobis": {"VI": np.diag(W)}, "seuclidean": {"V": W}, "minkowski": {"p": 1.5}}
    options = options.get(metric, {})
    assert_close(jt.grad(every_pair)(A), jt.grad(distinct)(A).data, 1e-9, 1e-12)
    assert np.isfinite(jt.hessian(every_pair)(A[:2]).data).all()


@pytest.mark.parametrize(
    "between",
    [
        *(distance.euclidean, distance.jensenshannon, minkowski_distance),
        lambda u, v: distance.minkowski(u, v, 3),
        lambda u, v: distance.seuclidean(u, v, W),
        lambda u, v: distance.mahalanobis(u, v, np.diag(W)),
        lambda u, v: distance_matrix([u], [v]).sum(),
    ],
)
def test_the_gradient_at_zero_distance_is_zero(between):
    assert jt.grad(between)(W, W).data.tolist() == [0, 0, 0]


def test_forces_of_a_pair_potential():
    def energy(x):
        return (1 / distance.pdist(x)).sum()

    gaps = A[:, None] - A
    cubes = (np.linalg.norm(gaps, axis=-1) + np.eye(5)) ** 3
    assert_close(jt.grad(energy)(A), -(gaps / cubes[..., None]).sum(1), 1e-12)


def test_other_arguments_of_distances():
    def distances(a, p):
        out = np.empty((5, 2))
        distance.cdist(a, B, "CBlock", out=out)
        return [
            *(out, distance.cdist(a, B, "minkowski", p=p), distance_matrix(a, B, np.inf)),
            distance.cdist(A[:2], B, lambda u, v: np.exp(-p * u @ v)),
            distance.pdist(a[:3], lambda u, v: u @ v),
            *(distance.squareform(distance.cdist(a, a)), distance.pdist(a, "sqeuclidean")),
            *(distance.pdist(a[:1]), distance.cdist(a[:0], B)),
            distance.jensenshannon(a[:2], B, p, axis=1, keepdims=True),
        ]

    check(distances, A, 2.5)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: distance.cdist(a, B, "hamming"), ValueError, "cdist: the metric 'hamming'"),
        (lambda a: distance.cdist(a, B.T), ValueError, "same number of columns"),
        (lambda a: distance.pdist(a[0]), ValueError, "2-dimensional"),
        (lambda a: distance.pdist(a, w=-W), ValueError, "non-negative"),
        (lambda a: distance.pdist(a, w=W[:2]), ValueError, "w has shape"),
        (lambda a: distance.pdist(a, p=3), TypeError, "no option p="),
        (lambda a: distance.pdist(a[:3], "mahalanobis"), ValueError, "singular"),
        (lambda a: distance.squareform(a[:3]), ValueError, "symmetric"),
        (lambda a: Rotation.from_quat(0 * a[:4, 0]), ValueError, "zero norm"),
        (lambda a: Rotation.from_rotvec(a.T), ValueError, "from_rotvec: the input has shape"),
        (lambda a: Rotation.from_euler("xxy", a), ValueError, "consecutive axes"),
        (lambda a: STACK.apply(a), ValueError, "do not broadcast"),
        (lambda a: len(Rotation.from_rotvec(a[0])), TypeError, "single rotation"),
        (lambda a: Rotation.from_rotvec(a).reduce(STACK), TypeError, "Rotation.reduce"),
        (lambda a: Rotation.align_vectors(a[0], W), NotImplementedError, "a single vector"),
        (lambda a: Slerp(range(4), STACK)(-a[0]), ValueError, "within the range"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        on_vars(call, A)


# ---- Rotations ----


def test_every_form_of_a_rotation():
    def forms(v, q):
        rotations = [
            *(Rotation.from_rotvec(50 * v, degrees=True), Rotation.from_mrp(v[0])),
            *(Rotation.from_quat(q), Rotation(q[1]), Rotation.from_euler("ZX", v[:, :2])),
            Rotation.from_euler("y", v[0, 0], degrees=True),
            Rotation.from_matrix(Rotation.from_rotvec(2 * v).as_matrix()),
        ]
        r = Rotation.concatenate([*rotations, TILT])
        return [
            *(each.as_quat() for each in rotations),
            *(r.as_quat(canonical=True), r.as_matrix(), r.as_rotvec(degrees=True), r.as_mrp()),
            *(r.as_euler("yxz", degrees=True), r.magnitude(), r[0].magnitude()),
        ]

    check(forms, VECTORS, _rng.normal(size=(3, 4)))


SEQUENCES = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]


@pytest.mark.parametrize("seq", [*SEQUENCES, *map(str.upper, SEQUENCES)])
def test_euler_angles_have_scipys_values(seq):
    def there_and_back(angles):
        rotation = Rotation.from_euler(seq, angles)
        return np.hstack([rotation.as_quat(), rotation.as_euler(seq)])

    assert_close(on_vars(there_and_back, 2 * VECTORS), there_and_back(2 * VECTORS), 1e-12, 1e-14)
    middles = [0, np.pi] if seq[0] == seq[2] else [-np.pi / 2, np.pi / 2]
    locked = np.array([[0.3, middle, 0.5] for middle in middles])
    with pytest.warns(UserWarning, match="Gimbal lock"):
        expected = there_and_back(locked)
    with pytest.warns(UserWarning, match="Gimbal lock"):
        assert_close(on_vars(there_and_back, locked), expected, 1e-12, 1e-14)


def test_operations_between_tracked_and_constant_rotations():
    def operations(v, x):
        r = Rotation.from_rotvec(v)
        assert isinstance(r, Rotation) and len(r) == 4 and r[0].single and not r.single
        changed, total = copy.deepcopy(r), Rotation.identity()
        changed[1], changed[2:] = TILT, r[:2]
        for each in r:
            total *= each
        rotations = [
            *(r * TILT, TILT * r, STACK * r[1], r.inv() * r[::-1], r[[2, 0]], changed, total),
            *(r**0.25, r**-1, r[r.magnitude() > 1]),
        ]
        return [
            *(each.as_quat() for each in rotations),
            *(r.mean().as_matrix(), STACK.mean(weights=x[:, 0] ** 2).as_matrix()),
            *(r.apply(x), r.apply(x[0], inverse=True), r[0].apply(x), r[:1].apply([1, 0, 0])),
            *(TILT.apply(x[0]), STACK.apply(x, inverse=True), TILT.apply([x[0, 0], 0, 1])),
        ]

    check(operations, VECTORS, A[:4])


def test_a_compiled_choice_among_constant_rotations():
    def turned(x):
        return Rotation.from_rotvec(VECTORS)[np.argmax(x)].apply(x)

    compiled = jt.compile(turned)
    for x in (W, -W):
        assert_close(compiled(x), turned(x), 1e-13)


def test_a_power_scales_the_angle():
    def angle(v, n):
        return (Rotation.from_rotvec(v) ** n).magnitude()

    by_vector, by_power = jt.grad(angle, (0, 1))(W, 0.3)
    assert_close(by_vector, 0.3 * W / np.linalg.norm(W), 1e-13)
    assert_close(by_power, np.linalg.norm(W), 1e-13)


def test_davenport_angles():
    def turned(v, angles):
        axes = Rotation.from_rotvec(v).as_matrix()
        return [
            Rotation.from_davenport(2 * axes, "extrinsic", angles).as_quat(),
            Rotation.from_davenport(axes[:2], "i", angles[0, :2], degrees=True).as_quat(),
        ]

    check(turned, W, VECTORS)


@pytest.mark.parametrize("target", [A[:4], -A[:4], A[:2]], ids=["some", "mirrored", "two"])
def test_aligning_vectors(target):
    def aligned(a, b, weights):
        rotation, misfit = Rotation.align_vectors(a, b, weights)
        return rotation.as_quat(), misfit

    check(aligned, target, VECTORS[: len(target)], A[: len(target), 0])


def test_slerp_by_times_and_keys():
    def path(times, v, t):
        slerp = Slerp(times, Rotation.from_rotvec(v))
        return slerp(t).as_quat(), slerp(1.0).as_quat(), Slerp(range(4), STACK)(t[0]).as_quat()

    check(path, np.array([0.0, 0.7, 2.0, 3.1]), VECTORS, W + 0.1)


def test_matrices_that_are_no_rotations():
    check(lambda m: Rotation.from_matrix(m).as_quat(), STACK.as_matrix() * [30.0, 1.0, 0.2] + 0.01)


def test_quarter_and_half_turns_have_scipys_signs():
    matrices = np.round(Rotation.create_group("O").as_matrix())

    def forms(m):
        r = Rotation.from_matrix(m)
        return np.hstack([r.as_quat(), r.as_quat(canonical=True), r.as_rotvec()])

    assert_close(on_vars(forms, matrices), forms(matrices), 1e-13, 1e-15)


GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2)  # of rotations about each axis


def test_the_exponential_has_its_series_at_the_identity():
    def matrix(v):
        return Rotation.from_rotvec(v).as_matrix()

    products = np.einsum("aij,bjk->ikab", GENERATORS, GENERATORS)
    assert_close(jt.jacobian(matrix)(np.zeros(3)), np.moveaxis(GENERATORS, 0, -1), atol=1e-15)
    assert_close(jt.hessian(matrix)(np.zeros(3)), (products + products.mT) / 2, atol=1e-15)


@pytest.mark.parametrize("angle", [0, 1e-9, 0.0316, 0.0317, 0.0632, 0.0633, 3.1])
def test_a_round_trip_is_the_identity_to_second_order(angle):
    def round_trip(v):
        return Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec()

    v = angle * np.array([2, -1, 2]) / 3
    assert_close(round_trip(jt.array(v)), v, 1e-14, 1e-16)
    assert_close(jt.jacobian(round_trip)(v), np.eye(3), atol=1e-13)
    assert_close(jt.hessian(round_trip)(v), np.zeros((3, 3, 3)), atol=1e-12)


def test_the_magnitude_has_gradient_zero_at_the_identity():
    def magnitude(v):
        return Rotation.from_rotvec(v).magnitude()

    assert jt.grad(magnitude)(np.zeros(3)).data.tolist() == [0, 0, 0]


def test_newton_steps_register_a_point_cloud():
    def misfit(v):
        return ((Rotation.from_rotvec(v).apply(VECTORS) - TILT.apply(VECTORS)) ** 2).sum()

    gradient, hessian = jt.compile(jt.grad(misfit)), jt.compile(jt.hessian(misfit))
    v = 0.7 * TILT.as_rotvec()
    for _ in range(6):
        v = v - np.linalg.solve(hessian(v).data, gradient(v).data)
    assert_close(v, TILT.as_rotvec(), 1e-10)


@pytest.mark.parametrize(
    "use",
    [
        lambda r, x: Rotation.from_rotvec(r.as_davenport(np.eye(3), "e")),
        lambda r, x: STACK.reduce(r),
    ],
)
def test_what_has_no_rule_raises(use):
    def loss(x):
        return use(Rotation.from_rotvec(x), x).magnitude().sum()

    with pytest.raises(TypeError, match=r"no derivative rule|gradient would be lost"):
        jt.grad(loss)(A[:4])
