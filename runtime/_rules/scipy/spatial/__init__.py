"""`scipy.spatial`: distances and rotations."""

from functools import partial

from scipy.spatial import KDTree

from ...._graph.dispatch import when_active
from ...._tracer.unfollowed import call_compiled
from . import distance_rules, qhull, rotation_rules  # noqa: F401

# `KDTree`'s Python only wraps a compiled base class, so it is treated as compiled code.
when_active(KDTree)(partial(call_compiled, KDTree))
