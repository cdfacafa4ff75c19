"""Sums of losses over data that stays on a `dask.distributed` cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._core import tree
from ._core.convert import as_var
from ._core.optional import require
from ._transforms import derivatives

__all__ = ["value_and_grad"]

_MAX_LOSSES = 10  # of workers in one call, before giving up
_WAIT_FOR_A_WORKER = 60  # seconds


class _Term:
    """A shard with the function, so that both travel once. Dask does not look inside objects."""

    def __init__(self, function: Callable[..., Any], shard: Any) -> None:
        self.function = function
        self.shard = shard


def _evaluate(params: Any, term: _Term) -> list[Any]:
    results = derivatives.value_and_grad(term.function)(params, term.shard)
    return [var.data for var in tree.leaves(results)]


class _ShardedLoss:
    def __init__(self, function: Callable[..., Any], shards: Iterable[Any], client: Any) -> None:
        dask = require("distributed.value_and_grad", "distributed", "dask[distributed]")
        self._losses = (dask.CancelledError, dask.KilledWorker)
        self._client = client
        self._terms = [_Term(function, shard) for shard in shards]
        if not self._terms:
            raise ValueError("distributed.value_and_grad: there are no shards; pass at least one")
        self._sent: dict[int, Any] = {}

    def _place(self) -> list[Any]:
        """Send the shards that no worker has, and return the workers that have each."""
        self._client.wait_for_workers(1, _WAIT_FOR_A_WORKER)
        self._sent = {i: sent for i, sent in self._sent.items() if sent.status == "finished"}
        holders = self._client.who_has(list(self._sent.values()))
        workers, places = sorted(self._client.nthreads()), []
        for index, term in enumerate(self._terms):
            places.append(holders.get(self._sent[index].key) if index in self._sent else None)
            if not places[-1]:
                places[-1] = [workers[index % len(workers)]]
                self._sent[index] = self._client.scatter([term], places[-1], hash=False)[0]
        return places

    def __call__(self, params: Any) -> tuple[Any, Any]:
        task = functools.partial(_evaluate, tree.map_leaves(lambda x: as_var(x).numpy(), params))
        results: dict[int, list[Any]] = {}
        for attempt in range(_MAX_LOSSES + 1):
            try:
                # Tied to its worker, a task cannot be stolen and drag its shard along.
                futures = {
                    index: self._client.submit(task, self._sent[index], workers=place, pure=False)
                    for index, place in enumerate(self._place())
                    if index not in results
                }
                for index, future in futures.items():
                    results[index] = future.result()
                break
            except self._losses:
                if attempt == _MAX_LOSSES:
                    raise
        value, *gradients = (
            as_var(sum(parts)) for parts in zip(*map(results.__getitem__, range(len(results))))
        )
        return value, tree.refill(params, gradients)


def value_and_grad(
    function: Callable[..., Any], shards: Iterable[Any], client: Any
) -> Callable[[Any], tuple[Any, Any]]:
    """A function of `params` that gives the sum of `function(params, shard)` and its gradient.

    Shards are sent at the first call, and again only if their worker is lost. They are added up in
    the order given, so the result does not depend on the cluster. The results have no history.
    """
    derivatives.require_callable("distributed.value_and_grad", function)
    return _ShardedLoss(function, shards, client)
