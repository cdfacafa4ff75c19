"""cffi's hook has no pyproject.toml spelling; all other settings are there."""

from setuptools import setup

setup(cffi_modules=["native/build_extension.py:ffi"])
