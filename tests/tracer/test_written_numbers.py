"""Reading back the text of a differentiated number raises, wherever the text has been."""

import ast
import csv
import decimal
import io
import json
import logging
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, fresh

import hatchgrad as jt

PARSERS = {
    "float": lambda x: float(f"rate = {x:.2f}".split()[-1]),
    "percent": lambda x: np.float64("%r" % x),  # noqa: UP031
    "json": lambda x: json.loads(f'{{"rate": {x}}}')["rate"],
    "literal_eval": lambda x: ast.literal_eval(str(x)),
    "eval": lambda x: eval(f"2 * {x}"),
    "Decimal": lambda x: float(decimal.Decimal(str(x))),
    "array": lambda x: np.array(np.array2string(x * np.ones(2))[1:-1].split(), float).sum(),
    "StringIO": lambda x: np.loadtxt(io.StringIO(f"{x}")),
}


@pytest.mark.parametrize("case", PARSERS)
def test_a_parser_raises_even_where_no_differences_are_taken(case):
    gradient = jt.grad(fresh(lambda x: x + 0 * x.detach() + (PARSERS[case](x) if x > 1 else 0)))
    assert gradient(0.5) == 1
    with pytest.raises(
        jt.LostGradientError, match=r"written_numbers\.py:\d+ this is given the text"
    ):
        gradient(2.5)


WRITERS = {
    "write": lambda file, x: file.write(f"{x}\n"),
    "print": lambda file, x: print(x, file=file),
    "csv": lambda file, x: csv.writer(file).writerow([x]),
    "savetxt": lambda file, x: np.savetxt(file, x * np.ones(1)),
}
READERS = {
    "loadtxt": np.loadtxt,
    "read_csv": lambda path: pd.read_csv(path, header=None).iloc[0, 0],
    "read_text": lambda path: float(path.read_text()),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_round_trip_through_a_file_raises(writer, reader, tmp_path):
    def f(x):
        with open(tmp_path / "input", "w") as file:
            WRITERS[writer](file, 3 * x)
        return x + READERS[reader](tmp_path / "input")

    with pytest.raises(jt.LostGradientError, match="text of a number"):
        jt.grad(fresh(f))(2.5)


def tripled_by_a_program(x):
    return float(subprocess.check_output([sys.executable, "-Sc", f"print(3 * {float(x)!r})"]))


def test_another_program_raises_and_what_the_error_advises_works():
    with pytest.raises(jt.LostGradientError, match=r"starts a program.*by_differences"):
        jt.grad(lambda x: x + tripled_by_a_program(x))(2.5)
    assert_close(jt.grad(lambda x: x + jt.by_differences(tripled_by_a_program)(x))(2.5), 4, 1e-6)


@pytest.mark.parametrize("is_by_path", [False, True])
@pytest.mark.parametrize("order", ["write, print", "print, write", "two texts"])
def test_printing_a_number_does_not_hide_that_it_was_written(order, is_by_path, tmp_path):
    def f(x):
        text = f"{x}"
        if order == "print, write":
            print(text)
        if is_by_path:
            (tmp_path / "input").write_text(text)
        else:
            with open(tmp_path / "input", "w") as file:
                file.write(text)
        if order != "print, write":
            print(text if order == "write, print" else f"running with {x}")
        return x + np.loadtxt(tmp_path / "input")

    with pytest.raises(jt.LostGradientError, match="text of a number"):
        jt.grad(fresh(f))(2.5)


def test_parsing_a_text_that_was_printed_raises():
    def f(x):
        print(text := str(x))
        return x + 0 * x.detach() + float(text)

    with pytest.raises(jt.LostGradientError, match="text of a number"):
        jt.grad(f)(2.5)


def test_a_pipe_raises():
    reading, writing = os.pipe()
    raises = pytest.raises(jt.LostGradientError, match="text of a number")
    with open(reading), open(writing, "w") as pipe, raises:
        jt.grad(lambda x: x * pipe.write(f"{x}"))(2.5)


def test_text_for_people_is_harmless(tmp_path, capsys):
    np.savetxt(tmp_path / "data", [2.5], "%.1f")
    os.utime(tmp_path / "data", (0, 0))

    def f(x):
        print(f"x = {x}")
        sys.stdout.write(f"{x:.3f}\n")
        logging.debug(f"{x:.2f}")
        subprocess.run([sys.executable, "-Sc", "pass"], check=True)
        factor = float("2.5") + float(f"{x.detach()}")
        with open(tmp_path / "log", "a") as log:
            log.write(f"{x}\n")
            np.savetxt(log, x * np.ones(1), "%.2f")
        return x * factor * np.loadtxt(tmp_path / "data")

    assert jt.grad(f)(2.5) == 12.5
    assert capsys.readouterr().out == "x = 2.5\n2.500\n"
    assert (tmp_path / "log").read_text() == "2.5\n2.50\n"
