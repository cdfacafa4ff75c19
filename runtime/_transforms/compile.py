"""`compile`: one program per signature, replayed while its Python state and its guard hold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Concatenate, overload

from .._graph import reads
from .._graph.context import context
from .._graph.engine import glue, lib
from .._graph.errstate import raised_errors
from .._graph.profile import current_profiles, is_only_profiled
from .._graph.spec import as_ints
from .._graph.var import Var
from .._graph.wrapper import Transformed
from .._program.guarded import GuardedFunction
from .._program.program import Template
from .annotations import AnyArray, OfLeaf, P, Plain, Vars
from .derivatives import followed
from .signature import Arguments, call_on_arrays, key_of_arrays, take_apart, with_vars
from .versions import Version

_MAX_SIGNATURES = 64
_MAX_PATHS = 8  # through the branches of a function, for one signature
_WATCHING: int = lib.HG_CHECK_FINITE | lib.HG_HOOKED


def _attempt(version: Version, call: Arguments) -> tuple[Any] | None:
    return version.attempt(call) if version.fits(call) else None


class _Compiled:
    def __init__(self, function: Callable[..., Any], static_argnums: Sequence[int]) -> None:
        self.function = function
        self.static_argnums = static_argnums
        self.known: dict[Hashable, GuardedFunction[Version]] = {}  # by signature, oldest first
        # An np.errstate of "raise" adds guards, and arguments that overlap forbid writes.
        self.by_case: dict[Hashable, _Compiled] = {}

    def _record(self, call: Arguments) -> GuardedFunction[Version]:
        self.known.pop(call.key, None)
        version = Version(self.function, call)
        versions = GuardedFunction(version)
        if not any(c.var._handle.flags & reads.TRACED for c in version.captures):
            for oldest in list(self.known)[: 1 - _MAX_SIGNATURES]:
                self.known.pop(oldest, None)
            self.known[call.key] = versions
        return versions

    def _record_path(self, call: Arguments) -> tuple[Version, tuple[Any] | None]:
        version = Version(self.function, call)
        return version, version.attempt(call)

    def _run_python(self, call: Arguments, latest: Version) -> Any:
        args, kwargs = with_vars(*call.arguments)
        template = Template("compile", self.function(*args, **kwargs))
        latest.state.accept(latest.state.changes())
        roots = template.take_roots()
        glue.evaluate([root for root in roots if not reads.is_traced(root)])
        return template.fill(roots)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_nested = reads.recordings and lib.hg_recording()
        if not (is_nested or lib.hg_mode() & _WATCHING):
            if (raised := raised_errors()) or context.overlaps:
                fresh = _Compiled(self.function, self.static_argnums)
                return self.by_case.setdefault((raised, context.overlaps), fresh)._replay(
                    args, kwargs
                )
            return self._replay(args, kwargs)
        if not is_nested and is_only_profiled():
            # A profile records the function afresh, so that its ops know their lines.
            own = current_profiles()[-1]._compiled
            twin = own.setdefault(self, _Compiled(self.function, self.static_argnums))
            return twin._replay(args, kwargs)
        # The ops are to be seen one by one, or are part of an enclosing program.
        args, kwargs = with_vars(args, kwargs)
        return self.function(*args, **kwargs)

    def _replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = None if kwargs or self.static_argnums else key_of_arrays(args)
        version = versions.paths[0] if (versions := self.known.get(key)) else None
        if version is not None and version.is_plain and version.state.is_untouched():
            try:
                results = glue.run(version.plan, list(args), version.program.hosts)
                return version.template.fill(results)
            except Exception:
                if not version.may_fail:  # or else the function may catch it, below
                    raise
        if key is None:
            call = take_apart(args, kwargs, self.static_argnums)
        else:
            call = call_on_arrays(args, key)
        versions = self.known.get(call.key)
        was_known = versions is not None and versions.paths[0].fits(call)
        if versions is None or not was_known:
            versions = self._record(call)
        if not versions.paths[0].may_fail:
            return versions.paths[0].run(call)
        may_record = was_known and versions.n_recorded < _MAX_PATHS
        may_record = may_record and versions.by_recency[0].can_serve(call)
        served = versions.run(_attempt, call, self._record_path if may_record else None)
        return served[0] if served else self._run_python(call, versions.by_recency[0])


@overload
def compile(
    function: Callable[Concatenate[AnyArray, P], Vars], static_argnums: int | Sequence[int] = ()
) -> OfLeaf[P, Vars]: ...
@overload
def compile(
    function: Callable[P, Vars], static_argnums: int | Sequence[int] = ()
) -> Callable[P, Vars]: ...
@overload
def compile(
    function: Callable[P, Plain], static_argnums: int | Sequence[int] = ()
) -> Callable[P, Var]: ...
@overload
def compile(function: Callable[..., Any], static_argnums: int | Sequence[int] = ()) -> Any: ...
def compile(
    function: Callable[..., Any], static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """A function that records `function` once per signature, and then replays it in the engine.

    Arrays and Vars are inputs, of which only shapes and dtypes are part of the signature. So are
    Python floats, unless an argument has less than double precision. Anything else, and the
    arguments in `static_argnums`, must hash, and each value gets a plan of its own. The function
    is recorded again after a variable or attribute that it names has been rebound, and when
    it takes another branch: up to 8 times, after which it runs lazily.
    """
    inner = followed("compile", function)
    compiled = _Compiled(inner, as_ints("compile", "static_argnums", static_argnums))
    return Transformed(compiled.call, "compile", function, static_argnums=static_argnums)
