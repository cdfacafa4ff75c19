"""Python's parsers and processes, which must not get the text of a differentiated number."""

from __future__ import annotations

import ast
import decimal
import fractions
import json
import os
import subprocess
from functools import partial
from typing import Any

from ..._graph import written_numbers
from ..._graph.dispatch import instead_of
from ..._tracer.unfollowed import call_standard


def _parse(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    written_numbers.require_none_in(function.__name__, args[:1])
    return call_standard(function, *args, **kwargs)


def _start_process(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if written_numbers.pending:  # in any file, since a program finds its input by itself
        raise written_numbers.refusal(function.__name__, "starts a program that may read")
    return call_standard(function, *args, **kwargs)


_function: Any
for _function in (ast.literal_eval, decimal.Decimal, fractions.Fraction, json.load, json.loads):
    instead_of(_function)(partial(_parse, _function))
for _function in (
    *(os.popen, os.system, subprocess.Popen, subprocess.call, subprocess.check_call),
    *(subprocess.check_output, subprocess.getoutput, subprocess.getstatusoutput, subprocess.run),
):
    instead_of(_function)(partial(_start_process, _function))
instead_of(subprocess.Popen.communicate)(partial(_start_process, subprocess.Popen.communicate))
