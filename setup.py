"""Sets up cffi's extension and a parallel build. All other settings are in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from setuptools import setup
from setuptools.command.build_ext import build_ext


class ParallelBuild(build_ext):
    """Compiles the C files in parallel. setuptools does that only for separate extensions."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
                objects = pool.map(lambda source: compile_in_turn([source], **options), sources)
                return [only for (only,) in objects]

        self.compiler.compile = compile_at_once
        super().build_extensions()


setup(cffi_modules=["native/build_extension.py:ffi"], cmdclass={"build_ext": ParallelBuild})
