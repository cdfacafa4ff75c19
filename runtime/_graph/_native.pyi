from typing import Any

ffi: Any
lib: Any  # native/hatchgrad.h
