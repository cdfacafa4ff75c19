"""`scipy.spatial`: distances and rotations."""

from . import distance_rules, rotation_rules

__all__ = ["distance_rules", "rotation_rules"]
