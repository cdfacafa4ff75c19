"""`scipy.spatial`: distances and rotations."""

from . import distance_rules, rotation_rules  # noqa: F401
