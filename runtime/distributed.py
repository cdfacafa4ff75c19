"""Sums of losses over data that stays on a `dask.distributed` cluster."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable, Iterable
from typing import Any

from ._graph import tree
from ._graph.convert import as_var
from ._graph.optional import require
from ._graph.spec import Array
from ._graph.var import Var
from ._graph.wrapper import require_callable
from ._transforms import derivatives

__all__ = ["value_and_grad"]

_MAX_FRUITLESS_ROUNDS = 10  # consecutive rounds that lose a worker and finish no shard
_WAIT_FOR_A_WORKER = 60  # seconds
_FIRST_PATIENCE = 0.5  # seconds until we ask whether a task's worker is still there


class _Term:
    """A shard together with the function, so that both are sent to a worker once. It is an object
    because Dask does not look inside objects, as it does inside containers."""

    def __init__(self, function: Callable[..., Any], shard: Any) -> None:
        self.function = function
        self.shard = shard


Task = Callable[[_Term], list[Array]]


def _evaluate(params: Any, term: _Term) -> list[Array]:
    results = derivatives.value_and_grad(term.function)(params, term.shard)
    return [var.data for var in tree.leaves(results)]


class _ShardedLoss:
    def __init__(self, function: Callable[..., Any], shards: Iterable[Any], client: Any) -> None:
        dask = require("distributed.value_and_grad", "distributed", "dask[distributed]")
        self._cancelled = dask.CancelledError
        self._losses = (dask.CancelledError, dask.KilledWorker)
        self._client = client
        self._terms = [_Term(function, shard) for shard in shards]
        if not self._terms:
            raise ValueError("distributed.value_and_grad: there are no shards; pass at least one")
        self._sent: dict[int, Any] = {}

    def _workers(self) -> list[str]:
        deadline = time.monotonic() + _WAIT_FOR_A_WORKER
        while not (workers := sorted(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"distributed.value_and_grad: the cluster has had no worker for "
                    f"{_WAIT_FOR_A_WORKER} s; start one and call again"
                )
            time.sleep(_FIRST_PATIENCE)
        return workers

    def _place(self, workers: list[str]) -> list[list[str]]:
        """Send the shards that no worker has, and return the workers that have each."""
        self._sent = {i: sent for i, sent in self._sent.items() if sent.status == "finished"}
        holders = self._client.who_has(list(self._sent.values()))
        places = [
            list(holders.get(self._sent[index].key, ())) if index in self._sent else []
            for index in range(len(self._terms))
        ]
        loads = collections.Counter(worker for place in places for worker in place)
        for index, place in enumerate(places):
            if not place:
                place.append(min(workers, key=loads.__getitem__))
                loads.update(place)
                self._sent[index] = self._client.scatter([self._terms[index]], place, hash=False)[0]
        return places

    def _submit(self, task: Task, indices: list[int]) -> dict[int, tuple[Any, list[str]]]:
        """Submit `task` for these shards. Returns each one's future and workers, or an empty dict
        if a worker was lost meanwhile."""
        workers, submit = self._workers(), self._client.submit
        try:
            places = self._place(workers)
            # Tied to its worker, a task cannot be stolen and drag its shard along.
            return {
                i: (submit(task, self._sent[i], workers=places[i], pure=False), places[i])
                for i in indices
            }
        except self._losses:
            return {}
        except OSError:
            if set(workers) <= set(self._client.nthreads()):
                raise
            return {}

    def _result_of(self, future: Any, place: list[str]) -> list[Array] | None:
        """Wait for a future, or return None if its workers are gone. Dask would wait for ever."""
        patience = _FIRST_PATIENCE
        while True:
            try:
                result: list[Array] = future.result(patience)
                return result
            except self._losses:
                return None
            except TimeoutError:
                if future.status == "error":  # the function itself raised TimeoutError
                    raise
            if set(place).isdisjoint(self._client.nthreads()):
                return None
            patience *= 2  # a transfer that timed out starts again

    def _all_results(self, task: Task) -> list[list[Array]]:
        indices = range(len(self._terms))
        results: dict[int, list[Array]] = {}
        fruitless_rounds = 0
        while missing := [index for index in indices if index not in results]:
            if fruitless_rounds == _MAX_FRUITLESS_ROUNDS:
                raise self._cancelled(
                    f"distributed.value_and_grad: shard {missing[0]} lost its worker "
                    f"{fruitless_rounds} times; see whether the function crashes or fills memory"
                )
            fruitless_rounds += 1
            for index, (future, place) in self._submit(task, missing).items():
                if (result := self._result_of(future, place)) is not None:
                    results[index], fruitless_rounds = result, 0
        return [results[index] for index in indices]

    def __call__(self, params: Any) -> tuple[Var, Any]:
        task = functools.partial(_evaluate, tree.map_leaves(lambda x: as_var(x).numpy(), params))
        value, *gradients = (as_var(sum(parts)) for parts in zip(*self._all_results(task)))
        return value, tree.refill(params, gradients)


def value_and_grad(
    function: Callable[..., Any], shards: Iterable[Any], client: Any
) -> Callable[[Any], tuple[Var, Any]]:
    """Make a function of `params` that sums a loss and its gradient over shards on a Dask cluster.

    The loss of a shard is `function(params, shard)`, and `client` is a `dask.distributed.Client`.
    Shards are sent at the first call, and again only if their worker is lost. They are added up in
    the order given, so the result does not depend on the cluster. The results have no history.
    """
    require_callable("distributed.value_and_grad", function)
    return _ShardedLoss(function, shards, client)
