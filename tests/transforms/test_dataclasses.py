"""Dataclasses are containers for every transform."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from helpers import assert_close

import hatchgrad as jt


@dataclass
class Spring:
    k: float
    rest: np.ndarray
    name: str = "spring"
    power: int = field(default=2, metadata={"static": True})

    def energy(self, x):
        return self.k * ((x - self.rest) ** self.power).sum()


@dataclass(frozen=True, slots=True)
class Frozen:
    w: object
    scale: float = 1.0


X, SPRING = np.array([1.0, 3.0]), Spring(2.0, np.array([0.5, 1.0]))


@pytest.mark.parametrize("mode", [lambda f: f, jt.compile], ids=["lazy", "compiled"])
def test_a_gradient_is_an_instance_of_the_same_class(mode):
    gradient = mode(jt.grad(Spring.energy))
    for spring in (SPRING, replace(SPRING, k=3.0), replace(SPRING, power=3, name="stiff")):
        got, stretch, n = gradient(spring, X), X - spring.rest, spring.power
        assert (type(got), got.name, got.power) == (Spring, spring.name, n)
        assert_close(got.k, (stretch**n).sum())
        assert_close(got.rest, -n * spring.k * stretch ** (n - 1))
    assert SPRING.k == 2.0 and type(SPRING.rest) is np.ndarray


def test_the_other_transforms():
    assert_close(jt.hessian(Spring.energy)(SPRING, X).rest.rest, 4 * np.eye(2))
    _, tangent = jt.jvp(lambda s: s.energy(X), (SPRING,), (Spring(1.0, np.zeros(2)),))
    assert_close(tangent, 4.25)
    many = replace(SPRING, k=np.array([1.0, 2.0, 3.0]))
    assert_close(jt.vmap(Spring.energy, (Spring(0, None), None))(many, X), 4.25 * many.k)
    last, rests = jt.scan(lambda s, _: (replace(s, k=s.k * 2), Frozen(s.k)), SPRING, length=3)
    assert_close([last.k, *rests.w], [16.0, 2.0, 4.0, 8.0])
    assert_close(jt.cond(False, lambda s: s, lambda s: replace(s, k=5.0), SPRING).k, 5.0)


def test_a_changed_carry_is_named_by_its_field():
    with pytest.raises(TypeError, match=r"carry\.rest is float64\(\)"):
        jt.fori_loop(0, 2, lambda i, s: replace(s, rest=s.rest.sum()), SPRING)


def test_one_that_is_not_mapped_keeps_its_real_fields():
    seen = []
    jt.vmap(lambda s, x: seen.append(s) or x, (None, 0))(SPRING, X)
    assert seen[0].k is SPRING.k and type(seen[0].rest) is np.ndarray


def test_compile_takes_a_hashable_one_as_static():
    f = jt.compile(lambda c, x: x * c.scale if c.scale > 1 else -x)
    assert_close([f(Frozen(0, 3.0), X), f(Frozen(0, 0.5), X)], [3 * X, -X])


def test_compile_records_once_for_frozen_parameters():
    traces = []
    f = jt.compile(lambda p: traces.append(1) or (p.w * p.scale if p.scale > 1 else -p.w))
    assert_close([f(Frozen(jt.array(X * n), 2.0)) for n in (1, 2)], [2 * X, 4 * X])
    assert len(traces) == 1


def test_derived_attributes_never_go_stale_in_silence():
    @dataclass
    class Disc:
        radius: object

        def __post_init__(self):
            self.area = 3 * self.radius**2

    @dataclass
    class Square:
        side: float

        @functools.cached_property
        def area(self):
            return self.side**2

    assert_close(jt.vmap(lambda disc: disc.area + disc.radius)(Disc(X)), 3 * X**2 + X)
    with pytest.raises(jt.LostGradientError, match=r"Disc\.area"):
        jt.grad(lambda disc: disc.area)(Disc(1.0))
    square = Square(3.0)
    assert square.area == 9 and jt.grad(lambda s: s.area)(square).side.item() == 6


def test_a_primitive_gets_its_settings_as_they_are():
    f = jt.primitive(lambda x, spring: x * (spring is SPRING))
    assert_close(f(jt.array(X), SPRING), X)
