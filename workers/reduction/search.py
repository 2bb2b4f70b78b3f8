"""The greedy search for the simplest candidate that still fails."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from workers.data.legal_inputs import make_seeded_input_reader
from workers.dtypes import SHAPE
from workers.graph import Node
from workers.ops.table import Shape
from workers.reduction import cutting
from workers.reduction.candidate import Candidate
from workers.reduction.resizing import Resizing, resize_candidate
from workers.reduction.simplification import iter_simpler_parameters, iter_simpler_values, limit_parameters
from workers.result import Result

DEFAULT_CANDIDATE_BUDGET = 50
# The budget is this many times larger while the test is above one of the two limits that follow.
LARGE_TEST_BUDGET_FACTOR = 10
SMALL_NODE_COUNT = 3
SMALL_TENSOR_SIZE = 64
# (upstream, downstream) distances around the failing node, in the order in which they are tried
NEIGHBORHOODS = ((1, 0), (1, 1), (2, 2))

type Anchor = Callable[[Shape, int], int]


class Verifier(Protocol):
    @property
    def capacity(self) -> int:
        """The number of candidates that can run at once."""

    def verify_candidates(self, candidates: Sequence[Candidate]) -> list[Result]: ...

    def is_same_failure(self, original: Result, other: Result) -> bool: ...


class Failure(NamedTuple):
    candidate: Candidate
    row: Result


class _BudgetExhausted(Exception):
    pass


class Search:
    """`best` is valid and fails as the original does at every moment, so the search can be interrupted."""

    def __init__(
        self,
        start: Failure,
        verifier: Verifier,
        level: str,
        budget: int = DEFAULT_CANDIDATE_BUDGET,
        on_improvement: Callable[[Failure], None] = lambda best: None,
    ) -> None:
        self.best = start
        self.candidate_count = 0
        self._verifier, self._level, self._budget = verifier, level, budget
        self._on_improvement = on_improvement
        self._tried_hashes: set[int] = set()

    def run(self) -> bool:
        """Returns False if the budget ended the search before every transformation was rejected."""
        with suppress(_BudgetExhausted):
            self._cut_around_failing_node()
            self._bisect_nodes()
            while True:
                start = self.best
                self._remove_nodes()
                self._shrink_shapes()
                self._repeat_pass(self._iter_simpler_values)
                if self.best is start:
                    return True
        return False

    @property
    def _candidate(self) -> Candidate:
        return self.best.candidate

    def _try_candidates(self, candidates: Iterable[Candidate | None]) -> bool:
        """Accepts the first one that fails in the same way.

        Batches start at one candidate and double, so that at most half of the calls are speculative.
        """
        pending = filter(self._is_worth_running, filter(None, candidates))
        batch_size = 1
        while batch := list(itertools.islice(pending, batch_size)):
            is_small = (
                self._candidate.complexity.node_count <= SMALL_NODE_COUNT
                and self._candidate.max_tensor_size <= SMALL_TENSOR_SIZE
            )
            if self.candidate_count >= self._budget * (1 if is_small else LARGE_TEST_BUDGET_FACTOR):
                raise _BudgetExhausted
            self.candidate_count += len(batch)
            for candidate, row in zip(batch, self._verifier.verify_candidates(batch), strict=True):
                if self._verifier.is_same_failure(self.best.row, row):
                    self.best = Failure(candidate, row)
                    self._on_improvement(self.best)
                    self._tried_hashes -= {each.compute_hash() for each in batch[batch.index(candidate) :]}
                    return True
            batch_size = min(2 * batch_size, max(self._verifier.capacity, 1))
        return False

    def _is_worth_running(self, candidate: Candidate) -> bool:
        if candidate.complexity >= self._candidate.complexity:
            return False
        if (key := candidate.compute_hash()) in self._tried_hashes:
            return False
        self._tried_hashes.add(key)
        return candidate.compute_values(self._level) is not None

    def _repeat_pass(self, generate: Callable[[Candidate], Iterable[Candidate | None]]) -> None:
        """After an improvement it continues at the same position, and so does not retry what was rejected."""
        position = 0

        def iter_remaining() -> Iterator[Candidate | None]:
            nonlocal position
            for candidate in itertools.islice(generate(self._candidate), position, None):
                yield candidate
                position += 1

        while self._try_candidates(iter_remaining()):
            pass

    def _iter_simpler_values(self, candidate: Candidate) -> Iterator[Candidate]:
        """Values do not make a test smaller, so the larger budget does not apply to them."""
        for simpler in iter_simpler_values(candidate):
            if self.candidate_count >= self._budget:
                raise _BudgetExhausted
            yield simpler

    def _try_node_sets(self, node_sets: Iterable[Iterable[Node]]) -> bool:
        candidate = self._candidate
        values = candidate.compute_values(self._level) or {}
        return self._try_candidates(cutting.keep_nodes(candidate, values, list(kept)) for kept in node_sets)

    def _try_neighborhoods(self, center: Node) -> bool:
        return self._try_node_sets(
            cutting.find_neighborhood(self._candidate, center, *distances) for distances in NEIGHBORHOODS
        )

    def _cut_around_failing_node(self) -> None:
        for node in self._candidate.nodes:
            if self.best.row.node in node.outputs:
                self._try_neighborhoods(node)

    def _bisect_nodes(self) -> None:
        """Finds the shortest failing prefix. Its last node takes part in the failure."""
        passing_count = 0
        while len(nodes := self._candidate.nodes) > max(passing_count + 1, 2 * SMALL_NODE_COUNT):
            middle = (passing_count + len(nodes)) // 2
            if not self._try_node_sets([nodes[:middle]]):
                passing_count = middle
        if len(nodes) > 2 * SMALL_NODE_COUNT:
            self._try_neighborhoods(nodes[-1])

    def _remove_nodes(self) -> None:
        """Delta debugging: removes ever smaller runs of nodes."""
        run_length = len(self._candidate.nodes) // 2
        while run_length:
            nodes = self._candidate.nodes
            starts = range(0, len(nodes), run_length)
            if self._try_node_sets(nodes[:start] + nodes[start + run_length :] for start in starts):
                run_length = min(run_length, len(self._candidate.nodes) // 2)
            else:
                run_length //= 2
        if self._try_candidates(cutting.iter_inlinings(self._candidate)):
            self._remove_nodes()
        self._repeat_pass(cutting.iter_constant_bodies)
        self._repeat_pass(cutting.iter_bypasses)
        self._repeat_pass(cutting.iter_output_removals)

    def _shrink_shapes(self) -> None:
        largest = max(
            max(t.type.shape, default=1) for b in self._candidate.blocks for t in b.tensors.values()
        )
        limits = [1, 2, 3, *(2**exponent for exponent in range(2, (largest - 1).bit_length()))]
        self._try_candidates(self._limit_all_sizes(limit) for limit in limits)
        for name, axis in self._list_axes():
            self._try_candidates(self._resize_axis(name, axis, size, self._get_anchor) for size in (1, 2))
        self._repeat_pass(iter_simpler_parameters)
        for name, axis in self._list_axes():
            self._bisect_axis(name, axis)

    def _bisect_axis(self, name: str, axis: int) -> None:
        passing_size = 0
        while (size := self._get_axis_size(name, axis)) > passing_size + 1:
            middle = (passing_size + size + 1) // 2
            anchors: list[Anchor] = [self._get_anchor]
            if self._candidate.max_tensor_size > SMALL_TENSOR_SIZE:  # the failure may need certain elements
                anchors += [lambda shape, axis: 0, lambda shape, axis: shape[axis] - 1]
            is_improved = self._try_candidates(map(partial(self._resize_axis, name, axis, middle), anchors))
            if not is_improved or self._get_axis_size(name, axis) >= size:
                passing_size = middle

    def _list_axes(self) -> list[tuple[str, int]]:
        """Of the inputs and constants, longest first."""
        sizes = {
            (name, axis): size
            for block, name, value in self._candidate.iter_sources()
            for axis, size in enumerate(value.shape)
            if size > 1 and block.tensors[name].type.dtype is not SHAPE
        }
        return sorted(sizes, key=lambda key: -sizes[key])

    def _get_axis_size(self, name: str, axis: int) -> int:
        shapes = (block.tensors[name].type.shape for block in self._candidate.blocks if name in block.tensors)
        return max((shape[axis] for shape in shapes if axis < len(shape)), default=0)

    def _get_anchor(self, shape: Shape, axis: int) -> int:
        """The index of the worst element on the matching axis of the failing tensor."""
        main, row = self._candidate.graph.main, self.best.row
        failing_shape = main.tensors.get(row.node or "", main.tensors[main.outputs[0]]).type.shape
        if not row.worst_index or len(row.worst_index) != len(failing_shape):
            return 0
        if len(shape) == len(failing_shape) and shape[axis] == failing_shape[axis]:
            return row.worst_index[axis]
        return row.worst_index[failing_shape.index(shape[axis])] if shape[axis] in failing_shape else 0

    def _limit_all_sizes(self, limit: int) -> Candidate | None:
        resizing = Resizing(
            lambda name, axis, size: min(size, limit),
            self._get_anchor,
            lambda node, parameters: limit_parameters(parameters, max(limit - 1, 1)),
        )
        return self._select_valid([resizing, replace(resizing, get_parameters=lambda node, parameters: {})])

    def _resize_axis(self, name: str, axis: int, new_size: int, anchor: Anchor) -> Candidate | None:
        """Where the axis cannot change alone, other axes of its size change with it."""
        old_size = self._get_axis_size(name, axis)
        if new_size >= old_size:
            return None
        size_functions: list[Callable[[str, int, int], int]] = [
            lambda other, other_axis, size: new_size if (other, other_axis) == (name, axis) else size,
            lambda other, other_axis, size: new_size if (other_axis, size) == (axis, old_size) else size,
            lambda other, other_axis, size: new_size if size == old_size else size,
        ]
        return self._select_valid(Resizing(get_size, anchor) for get_size in size_functions)

    def _select_valid(self, resizings: Iterable[Resizing]) -> Candidate | None:
        """The first result that is smaller and valid, with new inputs if the cropped ones are not."""
        for resizing in resizings:
            candidate = resize_candidate(self._candidate, resizing)
            if candidate is None or candidate.complexity >= self._candidate.complexity:
                continue
            if candidate.compute_values(self._level) is not None:
                return candidate
            read_input = make_seeded_input_reader(candidate.graph, "reduction")
            candidate = Candidate(candidate.graph, {name: read_input(name) for name in candidate.inputs})
            if candidate.compute_values(self._level) is not None:
                return candidate
        return None
