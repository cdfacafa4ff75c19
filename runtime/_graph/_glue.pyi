from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar, TypeVarTuple

from numpy import ufunc

from .op import Derivatives, Op, Step
from .spec import Array, Dims, Spec
from .var import Var

_Result = TypeVar("_Result")
_Args = TypeVarTuple("_Args")

class Handle:
    """Owns one reference to an engine var. cffi takes it wherever `hg_handle` is declared."""

    @property
    def spec(self) -> Spec: ...
    @property
    def flags(self) -> int: ...
    def __int__(self) -> int: ...
    is_marked: bool
    """Whether the var has a name, `stop_grad`, or a compiled function that has captured it."""

class VarBase:
    """The fields of a Var. native/python/vars.h says how they work together."""

    _handle: Handle
    """The Var's value now. Setting it takes the Var out of any memory."""
    _earlier: Handle | None
    """Its value before a write through another Var, which an older loss may depend on."""
    _is_array: bool
    """Whether NumPy would hold an array, and not an immutable scalar."""
    @property
    def _is_number(self) -> bool:
        """Whether it stands for a Python number."""

    @property
    def _dims(self) -> Dims:
        """The shape as a plain tuple."""

    @property
    def _memory(self) -> Any:
        """The `Memory` that it lies in, or None while it is on its own."""

    @property
    def _layout(self) -> Array:
        """Where the Var lies in its memory. Asking for this makes a memory if it has none."""

    @property
    def _array(self) -> Array | None:
        """The ndarray object that was given as the Var's layout, if there is one."""

    def _as_number(self) -> Var:
        """A Var with the same handle that stands for a Python number."""

    def _join(self, memory: MemoryBase | None, layout: Array, /) -> Var:
        """Put the Var into a memory, or for None into a new one, with this layout. Returns it."""

    def _forget_handle(self) -> None:
        """Make the Var's next use read its memory again."""

class MemoryBase:
    contents: Var
    outer: Any
    root: Any
    address: int
    has_taped_views: bool
    has_taped_writes: bool
    def __init__(self, contents: Var | None, root: Array, outer: Any = None, /) -> None: ...
    def readers(self, near: Array | None, /) -> list[Var]:
        """The memory's Vars whose handles are up to date, and that may overlap `near`."""

class Subgraph:
    """The ops from some sources to some roots. Its methods know each var by one Var."""

    def __init__(
        self, roots: Sequence[Var], sources: Sequence[Var], follow: int, since: int = 0, /
    ) -> None: ...
    def steps(self) -> list[Step]: ...
    def tapes(self) -> set[Any]: ...
    def ops(self) -> set[Any]: ...
    def side_inputs(self) -> list[Var]:
        """What the steps use that does not depend on the sources."""

    def ends(self) -> tuple[Var | None, ...]:
        """The roots, then the sources. None marks one that no path joins."""

    def pull_back(self, seeds: Derivatives, so_far: Derivatives, /) -> list[Var | None]: ...

class Margins:
    """The margins of one call's comparisons. See native/python/margins.c."""

    def note(self, code: CodeType, offset: int, differences: float | Array, /) -> None:
        """Note a comparison at this instruction. An array must be contiguous float64."""

    def searches(self) -> list[tuple[CodeType, int, int]]:
        """The code and offset of each comparison that searches, and the steps that it takes."""

class TapeBase:
    """Owns a tape. native/python/taping.h says what the arguments mean."""

    n_records: int
    n_crossings: int
    nbytes: int
    forms: set[Any]
    def __init__(
        self,
        first_source: int,
        budget: int,
        warm_up: int,
        sightings: int,
        margins: Margins | None,
        /,
    ) -> None: ...
    def count_in(self, counter: int, /) -> None:
        """Count further ties like the one that was just declined in this alarm's counter."""

    def record(self, function: Callable[[Any], _Result], argument: Any, /) -> _Result:
        """Call a function with this as the thread's tape. No Var is taped afterwards."""

    def unroll(self) -> None: ...
    def position(self) -> int: ...
    def constant(self, number: float, /) -> Var: ...
    def float_of(self, value: Any, /) -> Any:
        """The value of a taped float64 without axes. Anything else comes back as it is."""

    def root(self, start: int, unknown: Var, residual: Any, slope: float, /) -> Var | None:
        """Call `hg_tape_root`. None unless `unknown` and `residual` are still taped."""

class Sweep:
    def __init__(self, tape: TapeBase, is_forward: bool, /) -> None: ...
    def export(self, node: int, cotangent: Var | None, /) -> Var | None:
        """Take the computed cotangent of an export, or give its tangent."""

    def stretch(
        self, node: int, inputs: Sequence[Var], tangents: list[Var | None], /
    ) -> list[Var | None]:
        """Go through a stretch, from its inputs' computed tangents or to their cotangents."""

    def slope(self, start: int, unknown: Var, residual: Any, /) -> float:
        """The slope of `residual` by `unknown` from `start` on, or NaN unless both are taped."""

class FormBase:
    def __init__(
        self,
        program: object,
        inputs: list[Any],
        outputs: list[Any],
        has_guard: bool,
        is_nested: bool,
        /,
    ) -> None: ...
    def set_body(self, part: int, plan: object, hosts: list[tuple[Op, Any]], /) -> None: ...

def running_tape() -> Any:
    """The `Tape` that takes this thread's ops now, or None."""

def export_all() -> None:
    """Give every taped Var a handle."""

def exporter_of(var: Var, /) -> TapeBase | None: ...
def unrolled(var: Var, /) -> Var | None:
    """The Var that an unrolled tape's ops read in place of an export. See `hg_unrolled_var`."""

def compare_on_tape(left: object, right: object, comparison: int, /) -> Any:
    """The answer of a comparison of two numbers, if a tape takes them and they do not tie."""

def item_on_tape(array: object, key: object, /) -> Var | None:
    """`array[key]`, if a tape takes it."""

def number_on_tape(var: object, as_float: bool, /) -> Var | None:
    """A new Var of a number that is on the running tape, as a Python float if `as_float`."""

def stack_on_tape(nest: object, /) -> Var | None:
    """The array of nested lists of numbers or short arrays, if a tape takes them."""

def rows(array: Array | Var, /) -> Iterator[Any]:
    """Iterate over an array's rows. If it is adopted meanwhile, the rest come from the Var."""

def wrapped(wrapper: Shortcut, function: Any, /) -> Callable[..., Any]:
    """The wrapper, bound to the function. See native/python/callees.c."""

def zeros_and_ones(values: list[Any], /) -> int:
    """A hash of where the numbers and arrays among these have zeros and ones."""

def paths_taken() -> int:
    """A counter that a call increases, modulo 2**64, by a hash of the branches on its tapes."""

def learn_partials(rule_address: int, /, *programs: object) -> None: ...
def forget_forms() -> None: ...

class Shortcut:
    """Wraps the function `general`. The `glue_way` named `way` serves its commonest calls in C."""

    __wrapped__: Callable[..., Any]
    plain: Any
    """The function that serves real numbers and arrays as it is, or None."""
    methods: tuple[str, str | None, str, str] | None
    """For an operator: its name, and those of its methods. See native/python/objects.c."""
    operation: int
    """Which case of its way it is."""
    journaled: Callable[..., Any] | None
    """While a journal is kept, this gets each result and its arguments, and gives the final one."""
    journals_all: bool
    """If false, `journaled` is skipped when the arguments are all numbers, Vars or text."""
    def __init__(self, way: str, general: Callable[..., Any], detail: object = None, /) -> None:
        """`detail` is the address of a rule, or for a hook the set of types that it passes on."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Watched:
    """A callback that first checks the variables that it names. See native/python/watched.c."""

    __wrapped__: Callable[..., Any]
    bindings: list[tuple[Any, str, Any]] | None
    """For each variable: its cell or its module's dict, its name, and what it was bound to."""
    values: list[Any] | None
    """The floats, arrays and Vars that were within the callback's reach."""
    reaches_state: bool
    """Whether it names something that can change while no variable is rebound."""
    reads_state: bool
    """Whether it reads an array, or a float in a container or an attribute."""
    kind: int
    """A hash of the code of its op's callbacks."""
    def check(self) -> None:
        """Raise if a variable has been rebound or its state has changed, as a call does."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def watch(callbacks: Sequence[Any], /) -> list[Any]:
    """The callbacks of one op, with those that reach anything outside them as `Watched`."""

class Scope:
    """Overrides mode bits, starts a recording and sets entries, in a way that survives Ctrl-C. It
    also runs the generator `steps` to its `yield`, and closes it at the end."""

    def __init__(
        self,
        mask: int = 0,
        bits: int = 0,
        recording: int = 0,
        entries: tuple[tuple[object, object, object], ...] = (),
        result: object = None,
        budget: int = 0,
        steps: Iterator[None] = ...,
    ) -> None: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *exception: object) -> None: ...

def configure(name: str, value: object, /) -> None:
    """Set one field of `glue_runtime`."""

def configure_plain_ops(*classes_and_rules: object) -> None:
    """Show the glue the classes of the `numpy_code` ops that it builds, and their rules."""

def view(base: Var, dims: Sequence[int], flat_map: Sequence[int], /) -> Var:
    """`hg_view`, in the memory of `base` if that is an array."""

def reshape(base: Var, reshaped: Var, needs_contiguity: bool, /) -> Var:
    """`reshaped`, which is put into the memory of `base` if NumPy's reshape would not copy."""

def is_reordered(*operands: object) -> bool:
    """Whether the axes of any Var or array among them lie in another order than C's."""

def lay_out(result: Var, /, *operands: object) -> Var:
    """Give the new result of an elementwise op the order in memory that NumPy would."""

def array_subclass() -> type: ...
def set_class(array: Array, is_adopted: bool, /) -> None:
    """Move a plain ndarray into the class from `array_subclass`, or back."""

def live_numbers() -> int:
    """How many Vars stand for Python numbers."""

def elementwise(rule_address: int, operands: tuple[object, ...], /) -> Var | None:
    """The op on one or two Vars and numbers, or None unless the engine has a kernel for them."""

def own(function: Callable[..., int], /, *args: object) -> Var:
    """Call the engine and own the result, or raise its error if that is 0."""

def find_factors(matrix: Var, /) -> list[Var]:
    """The factors that `hg_note_factors` has noted for the matrix, if their values still last."""

def raise_error() -> NoReturn:
    """Raise this thread's last engine error."""

def pin(var: Var, /) -> Var:
    """The same var, held in a way that keeps its value but does not keep it tracked."""

def leaf(packed_spec: bytes, /) -> tuple[Var, Array]:
    """A new computed Var, and the view to fill it through."""

def shared_snapshot(array: Array, /) -> Var | None:
    """A leaf that shares the buffer of an equal, recent snapshot, or None."""

def host_op(
    rule_address: int,
    op: Op | None,
    task: object,
    inputs: Sequence[Var],
    n_differentiable: int,
    outputs: list[bytes] | int,
    params: bytes | None = None,
    /,
) -> list[Var]:
    """Build an op that `op.run` computes, or, given a count, that aliases its last inputs. An
    alias needs no `op` if that is the `NativeOp` of its rule."""

def evaluate(roots: Sequence[Var], /) -> None: ...
def value(var: Var, /) -> Array:
    """Compute the Var if need be, and return a read-only view."""

def held_vars() -> list[Var]:
    """Every pending Var that a handle holds."""

def captures(roots: Sequence[Var], since: int, /) -> list[Var]:
    """Pins on the older Vars that gradients would reach through the ops built since a serial."""

def program(roots: Sequence[Var], inputs: Sequence[Var], /) -> tuple[object, list[tuple[Op, Any]]]:
    """The engine's copy of this thread's recording, and the `(op, task)` that it needs kept."""

def build(program: object, inputs: Sequence[Var], /) -> list[Var]:
    """Build a program's ops in the graph again, on these inputs."""

def plan(program: object, role: int, first_carry: int, n_carries: int, /) -> tuple[object, int]:
    """Compile a program. Returns the plan and its address."""

def structure_of(program: object, /) -> bytes: ...
def bytes_of(program_or_plan: object, /) -> int: ...
def run(plan: object, inputs: list[Any], hosts: list[tuple[Op, Any]] | Op, /) -> list[Var]:
    """Run a plan on arrays and computed Vars. `hosts` stand in for the program's. An op instead
    is taken for a loop of one step around the plan, so that callbacks go to `serve`."""

def held_handles() -> dict[int, Handle]:
    """For each var that a Var holds, by its number, the handle."""

def call_pooled(function: Callable[[*_Args], _Result], /, *args: *_Args) -> _Result:
    """Call a function whose NumPy temporaries come from the engine's pool."""

def new_mark() -> object: ...
def call_marked(mark: object, function: Callable[[*_Args], _Result], /, *args: *_Args) -> _Result:
    """Call a function, and put the mark on the arrays that this thread allocates meanwhile."""

def mark_of(array: Array, /) -> object: ...
def address_of(array: Array, /) -> int:
    """The address of the array's first element."""

def copy_tiled(target: object, source: object, /) -> bool:
    """Copy between arrays of one shape that do not overlap. False if they are anything else."""

def work_done() -> tuple[int, ...]:
    """The counts that `prospects.Work` names."""

def drain() -> None:
    """Drop the Python objects that the engine no longer needs."""

def line_function(name: str, dtype_code: int, /) -> int:
    """The address of NumPy's "argmax", "argmin" or stable "argsort" for one line, or 0."""

def ufunc_loop(function: ufunc, index: int, /) -> tuple[int, int]:
    """The addresses of the inner loop for `function.types[index]`, and of its data."""

def ufunc_kernel(function: ufunc, index: int, position: int, /) -> tuple[int, ...] | None:
    """The address and params of a native kernel that gives one result of that loop."""

def pause_ufunc_kernel() -> None:
    """Wait until `ufunc_kernel`'s kernel is not running, and make it decline until resumed."""

def resume_ufunc_kernel() -> None: ...
def on_collection(phase: str, info: dict[str, int], /) -> None:
    """For `gc.callbacks`: shows the collector the references that run through the engine."""

# The readers of native/python/guards.c. They give MISSING for what is not there.
def entry(entries: dict[Any, Any], key: object, /) -> Any: ...
def entries(entries: dict[Any, Any], /) -> tuple[Any, ...]:
    """The keys and the values, in turn."""

def class_attribute(kind: type, name: str, /) -> Any: ...
def own_attributes(subject: object, /) -> dict[str, Any] | None: ...
def field(subject: object, descriptor: object, /) -> Any:
    """What a descriptor that is written in C gives, such as that of a slot."""

def has_layout(subject: object, model: Array, /) -> bool:
    """Whether `subject` is an array with the model's shape, strides and dtype."""

def has_contents(array: Array, copy: Array, /) -> bool:
    """Whether the array has the bytes of an earlier copy in C order."""

def all_hold(guards: tuple[tuple[Callable[..., Any], tuple[Any, ...], Any], ...], /) -> bool:
    """Whether `read(*arguments)` is the same as `expected`, for each such triple."""

def call_noted(
    note: Callable[[tuple[Any, ...], dict[str, Any]], Callable[[], Any] | None],
    sees: int,
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call a function. In a journal, `note` sees the arguments first, and may give another call."""

def call_at_full_speed(function: Callable[[*_Args], _Result], /, *args: *_Args) -> _Result:
    """Call a function of ours unseen by any journal, which would slow down long work."""

def call_watching(
    verdicts: dict[int, int],
    on_frame: Callable[[FrameType], int],
    on_builtin: Callable[[Any], int],
    outside: dict[int, Any],
    known: dict[int, Any],
    saved: set[int],
    on_progress: Callable[[], None],
    function: Callable[[], _Result],
    /,
) -> _Result:
    """Call a function, and show each frame and builtin that runs, unless it has a verdict."""
