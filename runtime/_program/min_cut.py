"""Splits a list of steps in two at the least cost, as a minimum cut.

Some values are wanted. Each can be *kept*, which has a price, or computed by running its step,
which has a cost and makes that step's inputs wanted in turn. A loop's gradient chooses its
residuals in this way, and a loop chooses what to compute before it starts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from .._graph.op import Step
from .._graph.var import Var

_UNLIMITED = 1 << 200
_UNITS = 16  # in one unit of cost. Capacities are integers, so that a full edge is exactly full.


class _Network:
    """A flow network. Each node may have an edge to the sink, whose spare capacity is its `drain`.
    Edges are numbered in pairs, so that `edge ^ 1` is the reverse of `edge`."""

    def __init__(self) -> None:
        self.drain: list[int] = []
        self.edges_from: list[list[int]] = []
        self.head: list[int] = []
        self.spare: list[int] = []
        self.cut_off: set[int] = set()  # the nodes on the source's side, which can drain no more

    def add_node(self, drain: int) -> int:
        self.drain.append(drain)
        self.edges_from.append([])
        return len(self.drain) - 1

    def add_edge(self, tail: int, head: int, capacity: int) -> None:
        self.edges_from[tail].append(len(self.head))
        self.edges_from[head].append(len(self.head) + 1)
        self.head += head, tail
        self.spare += capacity, 0

    def saturate(self, start: int) -> None:
        """Send as much as possible from `start` to the sink."""
        while start not in self.cut_off:
            nodes, edge_to, found = self._search(start)
            if found:
                self._send(nodes, edge_to)
            else:
                self.cut_off.update(nodes)

    def _search(self, start: int) -> tuple[list[int], dict[int, int], int]:
        """A breadth-first tree of edges with spare capacity, and the sum of its drains. It stops
        growing once those could take all that can leave `start`."""
        nodes, edge_to, found = [start], {start: -1}, self.drain[start]
        enough = found + sum(self.spare[edge] for edge in self.edges_from[start])
        for node in nodes:
            for edge in self.edges_from[node]:
                head = self.head[edge]
                if self.spare[edge] and head not in edge_to and head not in self.cut_off:
                    edge_to[head] = edge
                    nodes.append(head)
                    found += self.drain[head]
            if found >= enough:
                break
        return nodes, edge_to, found

    def _send(self, nodes: list[int], edge_to: dict[int, int]) -> None:
        """Send the greatest flow that such a tree can carry."""
        takes = {node: self.drain[node] for node in nodes}
        for node in nodes[:0:-1]:
            edge = edge_to[node]
            takes[node] = min(takes[node], self.spare[edge])
            takes[self.head[edge ^ 1]] += takes[node]
        left = {nodes[0]: takes[nodes[0]]}
        for node in nodes:
            if (edge := edge_to[node]) >= 0:
                parent = self.head[edge ^ 1]
                left[node] = flow = min(takes[node], left[parent])
                left[parent] -= flow
                self.spare[edge] -= flow
                self.spare[edge ^ 1] += flow
            drained = min(left[node], self.drain[node])
            self.drain[node] -= drained
            left[node] -= drained


def cheapest_cut(
    steps: Sequence[Step],
    wanted: Iterable[Var | None],
    prices: Mapping[Var, float],
    cost_of: Callable[[Step], float],
) -> list[Var]:
    """The values to keep, for the least sum of their prices and the costs of the steps that run.

    `prices` has every output of `steps`. One of its values that no step makes can only be kept, and
    a value that it lacks is free.
    """
    network, made = _Network(), {y for step in steps for y in step.outputs}
    capacities = {x: math.ceil(price * _UNITS) for x, price in prices.items()}
    # On the source's side of the cut are the values that are wanted, and the steps that run.
    node_of = {x: network.add_node(0 if x in made else own) for x, own in capacities.items()}
    computed: dict[Var, int] = {}
    for step in steps:
        node = network.add_node(math.ceil(cost_of(step) * _UNITS))
        for y in step.outputs:
            computed[y] = node
            network.add_edge(node_of[y], node, capacities[y])
        for x in step.inputs:
            if x in node_of:
                network.add_edge(node, node_of[x], _UNLIMITED)
    for start in sorted({node_of[x] for x in wanted if x is not None and x in node_of}):
        network.saturate(start)
    chosen = network.cut_off
    return [x for x, node in node_of.items() if node in chosen and computed.get(x) not in chosen]
