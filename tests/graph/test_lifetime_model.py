"""Random programs against a model that finds what must be alive by brute force."""

import contextlib
import re
from collections import Counter

import numpy as np
import pytest
from helpers import assert_close
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import hatchgrad as jt
from hatchgrad._graph.engine import lib

# name: (NumPy's function, per input its partial derivative and the operands which that reads)
OPS = {
    "add": (np.add, [(lambda x, y, out: 1, ()), (lambda x, y, out: 1, ())]),
    "multiply": (np.multiply, [(lambda x, y, out: y, (1,)), (lambda x, y, out: x, (0,))]),
    "sin": (np.sin, [(lambda x, out: np.cos(x), (0,))]),
    "log1p": (np.log1p, [(lambda x, out: 1 / (1 + x), (0,))]),
    "exp": (np.exp, [(lambda x, out: out, (-1,))]),
    "identity": (np.copy, [(lambda x, out: 1, ())]),
    "scan": (lambda x: np.sin(np.sin(x)), [(lambda x, out: np.cos(np.sin(x)) * np.cos(x), (0,))]),
    "checkpoint": (np.sin, [(lambda x, out: np.cos(x), (0,))]),
    "numpy_code": (np.cos, [(lambda x, out: -np.sin(x), (0, -1))]),
}
picks = st.integers(0, 50)


class Node:
    def __init__(self, op, inputs, differentiable=True, value=None):
        self.op, self.inputs, self.differentiable = op, inputs, differentiable
        self.value = OPS[op][0](*(x.value for x in inputs)) if inputs else value
        self.computed, self.stopped, self.tracked, self.fails = not inputs, False, True, False

    def tracked_inputs(self):
        return [i for i, x in enumerate(self.inputs) if x.tracked and self.differentiable]


def live_graph():
    return Counter(re.findall(r"= (\w+).*\[(\w+)", jt.dump_all_graphs()))


class Engine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.nodes, self.held, self.views = [], [], []  # held: [Var, Node] pairs
        self.others = live_graph()
        lib.hg_poison_freed_buffers(True)

    def teardown(self):
        lib.hg_poison_freed_buffers(False)
        self.held.clear()
        assert live_graph() == self.others

    def node(self, *args, **kwargs):
        self.nodes.append(Node(*args, **kwargs))
        return self.nodes[-1]

    def pick(self, index):
        return self.held[index % len(self.held)]

    def settle(self):
        """Cut the history that no gradient can use, and forget what no handle can reach."""
        held = {node for _, node in self.held}
        for node in self.nodes:
            node.tracked &= not node.stopped and (node in held or bool(node.tracked_inputs()))
            if node.computed and not node.tracked_inputs():
                node.op, node.inputs = "value", []
        alive = self.ancestors(held)
        self.nodes = [node for node in self.nodes if node in alive]

    def ancestors(self, roots, through=lambda node: True):
        found = set(filter(through, roots))
        for node in reversed(self.nodes):
            found.update(filter(through, node.inputs) if node in found else ())
        return found

    def compute(self, var, target):
        """Read `var`, and return whether that worked. Ops run oldest first, up to a failure."""
        pending = self.ancestors([target], lambda node: not node.computed)
        for node in (node for node in self.nodes if node in pending):
            if node.fails:
                with pytest.raises(ZeroDivisionError):
                    var.sync()
                node.fails = False
                return False
            node.computed = True
        assert_close(var, target.value)
        return True

    @initialize()
    def first_leaf(self):
        self.leaf(0.5)

    @rule(value=st.floats(0.1, 0.9))
    def leaf(self, value):
        values = np.array([value, value / 2])
        self.held.append([jt.array(values), self.node("value", [], value=values)])

    @rule(
        op=st.sampled_from(["add", "multiply", "sin", "log1p", "exp"]),
        i=picks,
        j=picks,
        no_grad=st.booleans(),
        replaces=st.booleans(),
    )
    def build(self, op, i, j, no_grad, replaces):
        operands = [self.pick(i), self.pick(j)][: len(OPS[op][1])]
        if all(np.all((node.value > -0.5) & (node.value < 5)) for _, node in operands):
            with jt.no_grad() if no_grad and replaces else contextlib.nullcontext():
                var = OPS[op][0](*(var for var, _ in operands))
            node = self.node(op, [node for _, node in operands], not (no_grad and replaces))
            if replaces:
                del self.held[i % len(self.held)]
            self.held.append([var, node])

    @rule(i=picks, op=st.sampled_from(["scan", "checkpoint"]))
    def program(self, i, op):
        x, source = self.pick(i)
        if op == "scan":
            y, _ = jt.scan(lambda carry, _: (np.sin(carry), None), x, length=2)
        else:
            y = jt.checkpoint(np.sin)(x)
        self.held.append([y, self.node(op, [source])])

    @rule(i=picks, fails=st.booleans(), keeps=st.booleans())
    def callback(self, i, fails, keeps):
        x, source = self.pick(i)
        node, failures, views = self.node("numpy_code", [source]), [1] * fails, self.views
        node.fails = fails

        def forward(np, data):
            np.cos(data["inputs"][0], out=data["outputs"][0])
            if keeps:
                views.extend((view, view.copy()) for view in data["inputs"] + data["outputs"])
            if failures:
                failures.pop() / 0

        def backward(np, data):
            data["outputs"][0][...] = -data["dout"] * np.sin(data["inputs"][0])

        self.held.append([jt.numpy_code(x.shape, x.dtype, [x], forward, [backward]), node])

    @rule(i=picks, j=picks, drops_history=st.booleans())
    def assign(self, i, j, drops_history):
        target, (value, source) = self.pick(i), self.pick(j)
        node = self.node("identity", [source])
        if drops_history:
            node = self.node("identity", [node], differentiable=False)
            node.stopped = target[1].stopped
        (target[0].update if drops_history else target[0].assign)(value)
        target[1] = node

    @rule(i=picks)
    def stop_grad(self, i):
        var, node = self.pick(i)
        var.stop_grad()
        node.stopped = True

    @precondition(lambda self: len(self.held) > 1)
    @rule(i=picks)
    def drop(self, i):
        del self.held[i % len(self.held)]

    @rule(i=picks)
    def read_and_keep_a_view(self, i):
        var, node = self.pick(i)
        if self.compute(var, node):
            self.views.append((var.data, var.numpy()))

    @rule(i=picks)
    def differentiate(self, i):
        y, root = self.pick(i)
        if not self.compute(y, root):
            return
        expected = {root: np.ones(2)} if root.tracked else {}
        for node in (node for node in reversed(self.nodes) if node in expected):
            for index in node.tracked_inputs():
                slope = OPS[node.op][1][index][0](*(x.value for x in node.inputs), node.value)
                x = node.inputs[index]
                expected[x] = expected.get(x, 0) + expected[node] * slope
        reached = [(var, expected[node]) for var, node in self.held if node in expected]
        for gradient, (_, wanted) in zip(jt.grad(y, [var for var, _ in reached]), reached):
            assert_close(gradient, wanted, 1e-12, 1e-13)

    @invariant()
    def exactly_what_is_needed_is_alive(self):
        self.settle()
        needed = {node for _, node in self.held}
        for node in self.nodes:
            needed.update(() if node.computed else node.inputs)
            for index in node.tracked_inputs():
                needed.update([*node.inputs, node][place] for place in OPS[node.op][1][index][1])
        states = {
            (False, True): "pending",
            (False, False): "pending",
            (True, True): "computed",
            (True, False): "freed",
        }
        assert live_graph() == self.others + Counter(
            (n.op, states[n.computed, n in needed]) for n in self.nodes
        )
        assert all(np.array_equal(view, copy) for view, copy in self.views)


Engine.TestCase.settings = settings(
    derandomize=True, deadline=None, database=None, max_examples=150, stateful_step_count=50
)


class TestEngine(Engine.TestCase):
    def setUp(self):
        jt.clean()
