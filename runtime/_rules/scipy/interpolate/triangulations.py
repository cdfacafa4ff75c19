"""Finds queries in a Delaunay triangulation, on plain arrays. Nothing here has a derivative."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.spatial import Delaunay

from ...._graph.spec import Array
from ..spatial.qhull import calling_qhull


@functools.lru_cache(maxsize=1)  # a plan may ask many times for the same points
def _triangulated(coordinates: bytes, ndim: int) -> Any:
    return calling_qhull(Delaunay, np.frombuffer(coordinates).reshape(-1, ndim))


def at(known: Any, points: Array) -> Any:
    """The triangulation of `points`. In a later run of a plan, it may not be the `known` one."""
    is_known = np.array_equal(points, known.points)
    return known if is_known else _triangulated(points.tobytes(), points.shape[1])


def has_same_edges(known: Any, points: Array) -> bool:
    def edges(mesh: Any) -> Array:
        starts, ends = directed_edges(mesh)
        return np.sort(starts * len(points) + ends)

    return np.array_equal(edges(known), edges(at(known, points)))


def directed_edges(mesh: Any) -> tuple[Array, Array]:
    """The vertices at the start and at the end of each edge, taken both ways."""
    offsets, ends = mesh.vertex_neighbor_vertices
    return np.repeat(np.arange(mesh.npoints), np.diff(offsets)), ends


def corners(known: Any, points: Array, queries: Array) -> Array:
    """The vertices of each query's simplex, or a row of -1 outside the convex hull."""
    mesh = at(known, points)
    simplices = mesh.find_simplex(queries)
    return np.where(simplices[:, None] < 0, -1, mesh.simplices[simplices])


def corners_and_opposites(known: Any, points: Array, queries: Array) -> Array:
    """For each query, its triangle's vertices, starting with that of the least barycentric
    coordinate. Then for each of them, the vertex that faces it in the next triangle, or -1."""
    mesh = at(known, points)
    triangles = mesh.find_simplex(queries)
    transforms = mesh.transform[triangles]
    first_two = np.einsum("mij,mj->mi", transforms[:, :2], queries - transforms[:, 2])
    least = np.column_stack([first_two, 1 - first_two.sum(1)]).argmin(1)
    position = triangles[:, None], (least[:, None] + np.arange(3)) % 3
    own, neighbours = mesh.simplices[position], mesh.neighbors[position]
    # Two triangles share all vertices but those that face each other.
    facing = mesh.simplices.sum(1)[neighbours] - (own.sum(1, keepdims=True) - own)
    found = np.hstack([own, np.where(neighbours < 0, -1, facing)])
    return np.where(triangles[:, None] < 0, -1, found)


def is_ambiguous(known: Any, points: Array, queries: Array | None = None) -> bool:
    """Whether the least move of the points can change the simplices of these queries, or without
    queries any simplex. That is so where points coincide, or lie on one circle, as a grid's do."""
    mesh = at(known, points)
    simplices = np.arange(mesh.nsimplex) if queries is None else mesh.find_simplex(queries)
    simplices = np.unique(simplices[simplices >= 0])
    neighbours = mesh.neighbors[simplices]
    # Qhull splits such a cell into simplices, and gives them all its own hyperplane.
    is_split = (mesh.equations[neighbours] == mesh.equations[simplices, None]).all(-1)
    has_twin = np.isin(mesh.simplices[simplices], mesh.coplanar[:, 2])
    return bool((is_split & (neighbours >= 0)).any() or has_twin.any())
