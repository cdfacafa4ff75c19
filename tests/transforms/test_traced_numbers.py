"""Under `vmap` and in loops, Python's integers and the text of numbers are right, or raise."""

import json
import logging
import math
import sys
import warnings

import numpy as np
import pytest
import scipy.interpolate
import scipy.signal

import hatchgrad as jt

OVER_A_BATCH = {
    "vmap": lambda f, xs: jt.vmap(f)(np.array(xs)),
    "scan": lambda f, xs: jt.scan(lambda c, x: (c, f(x)), 0.0, np.array(xs))[1],
    "compiled vmap": lambda f, xs: jt.compile(jt.vmap(f))(np.array(xs)),
}
each_transform = pytest.mark.parametrize("over", OVER_A_BATCH.values(), ids=OVER_A_BATCH)


@each_transform
@pytest.mark.parametrize(
    "f",
    [
        lambda x: int(x) * 10**10 * 10**8,
        lambda x: int(x) * 10**17 + 8 * 10**18,
        lambda x: -8 * 10**18 - round(x) * 10**17,
        lambda x: math.floor(x * 1e18),
        lambda x: (np.uint64(2**62) * np.uint64(x // 40 + 1)).item(),
    ],
)
def test_an_integer_is_exact_up_to_64_bits_and_raises_beyond(over, f):
    assert over(f, [5.0, 9.0]).tolist() == [f(5.0), f(9.0)]
    with pytest.raises(OverflowError, match=r"64 bits.*test_traced_numbers.py"):
        over(f, [5.0, 50.0])


@each_transform
@pytest.mark.parametrize(("bad", "error"), [(np.nan, ValueError), (np.inf, OverflowError)])
def test_int_of_no_number_raises(over, bad, error):
    with pytest.raises(error):
        over(lambda x: int(x), [1.0, bad])


def test_a_loops_index_and_carry_are_checked_where_they_can_overflow():
    assert jt.fori_loop(1, 21, lambda i, c: c * i, 1).item() == math.factorial(20)
    with pytest.raises(OverflowError):
        jt.fori_loop(1, 22, lambda i, c: c * i, 1)
    with pytest.raises(OverflowError):
        jt.fori_loop(2**62, 2**62 + 9, lambda i, c: c + float(2 * i), 0.0)


def test_indexing_and_counting_in_a_loop_need_no_check():
    table, names = jt.array(np.arange(40.0)), []

    def body(i, carry):
        return carry[0] + table[2 * i + 1] * table[(i - 1) % 40], carry[1] + 1

    with jt.op_hook(lambda name, *_: names.append(name)):
        total, count = jt.fori_loop(0, 20, body, (0.0, 0))
        assert "all" not in names
        jt.fori_loop(0, 20, lambda i, c: c + i * i, 0)
    assert "all" in names  # which joins the steps' verdicts
    assert (total.item(), count.item()) == (
        sum((2 * i + 1) * ((i - 1) % 40) for i in range(20)),
        20,
    )


@each_transform
@pytest.mark.parametrize(
    "use",
    [
        lambda x: len(f"{x:.0f}"),
        lambda x: f"{x:.0f}" == "100",
        lambda x: "00" in f"x = {x:.0f}!",
        lambda x: ("%d" % x).startswith("10"),  # noqa: UP031
        lambda x: {"100.0": 2}.get(str(x), 1),
        lambda x: json.loads("[{}]".format(x))[0],  # noqa: UP032
        lambda x: sum(int(digit) for digit in str(int(x))),
        lambda x: len(" ".join(["x", str(x)[:4].strip()])),
        lambda x: len(np.array2string(x)),
    ],
)
def test_a_result_that_depends_on_a_numbers_text_raises(over, use):
    with pytest.raises(jt.LostGradientError, match=r"test_traced_numbers.py.*text"):
        over(lambda x: x * use(x), [1.0, 100.0])


@pytest.mark.parametrize("over", [OVER_A_BATCH["vmap"], OVER_A_BATCH["scan"]])
def test_showing_a_number_works_and_happens_once(over, capsys, caplog):
    log, weights = [], {"w1": 2.0}

    def f(x):
        print(f"x is {x:.0f},", "or " + str(x)[:3].rjust(4), "%s %d" % (str(x), 3))  # noqa: UP031
        sys.stdout.write(", ".join(["{}".format(f"{x:.0f}"), "end"]))
        logging.getLogger("model").warning(f"logged {x:.0f}")
        warnings.warn(f"warned {x:.0f}", stacklevel=1)
        log.append(f"{x:.0f}")
        return x * weights["w1"]

    with pytest.warns(UserWarning, match="warned 1") as caught:
        assert over(f, [1.0, 100.0]).tolist() == [2, 200]
    assert capsys.readouterr().out == "x is 1, or  1.0 1.0 3\n1, end"
    assert (caplog.messages, log, len(caught)) == (["logged 1"], ["1"], 1)


@pytest.mark.parametrize("over", [OVER_A_BATCH["vmap"], OVER_A_BATCH["scan"]])
def test_printing_leaves_the_random_draws_as_they_are(over):
    def draws(show):
        rng = np.random.default_rng(0)
        jt.set_seed(0)

        def f(x):
            show(x)
            return x + rng.normal() + jt.rand(1)[0]

        return over(f, [1.0, 2.0]).tolist(), rng.normal(), jt.rand(1).item()

    assert draws(lambda x: print(f"{x}")) == draws(lambda x: None)


@each_transform
def test_an_argument_that_scipy_refuses_raises_for_any_example(over):
    spline = scipy.interpolate.splrep(np.arange(6.0), np.arange(6.0) ** 2)
    for f in (
        lambda x: scipy.interpolate.splev(x * x, spline, ext=2),
        lambda x: scipy.signal.sosfilt(np.array([[1, 0, 0, x, 0.5, 0]]), np.ones(3))[-1],
    ):
        assert np.allclose(over(f, [1.0, 1.0]), f(1.0))
        with pytest.raises(ValueError, match="out of its domain"):
            over(f, [1.0, 3.0])
