"""Tries the remedies in order of their cost on the device, and stops when one suffices."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from recipe_runner.arrays import Arrays
from recipe_runner.quantization.blocks import Block, output_arrangers
from recipe_runner.quantization.calibrator import Calibrator
from recipe_runner.quantization.faults import find_faults
from recipe_runner.quantization.network import integer_share
from recipe_runner.quantization.repair.allowance import Allowance
from recipe_runner.quantization.repair.goal import Goal
from recipe_runner.quantization.repair.scoring import Marks, Scorer
from recipe_runner.quantization.sensitivity import Prober
from recipe_runner.quantization.settings import Choices

_METHODS = (("percentile", 99.99), ("mse", 99.99), ("kl", 99.99), ("percentile", 99.9))
_MACS_TO_RANK = 8e11
_AIM = 0.5
"""A search goes on to this strain, since it scores on a sample and is judged on another."""
_SPARE_SHARE = 0.03
"""What that margin may cost in MACs, where the recipe sets no floor for `int8_share`."""
_SHARE_FOR_CONVERSIONS = 0.002
"""What a float layer costs beside its MACs, as a share of the model's."""
_NO_WORSE = 1.05


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Candidate:
    description: str
    choices: Choices
    marks: Marks
    int8_share: float

    @property
    def suffices(self) -> bool:
        return self.marks.strain <= 1


class Search:
    """`best` is valid at every moment, so the clock may stop the search anywhere."""

    def __init__(
        self, calibrator: Calibrator, scorer: Scorer, samples: Arrays, goal: Goal, start: Choices
    ) -> None:
        self._calibrator, self._scorer, self._samples = calibrator, scorer, samples
        self._goal, self._deadline = goal, time.monotonic() + goal.seconds
        self.tried: list[Candidate] = []
        self.best = self._score("as the recipe has it", start)
        calibrated = calibrator.calibrated(start)
        self._allowance = Allowance(goal, calibrated.network, calibrated.scheme(start))

    def run(self) -> None:
        """Raises OutOfTime."""
        if self.best.suffices:
            return
        remedies: Sequence[Callable[[], None]] = (
            self._choose_method,
            self._equalize,
            self._correct_bias,
            self._fold_slices,
            self._split_outputs,
            self._keep_layers_in_float,
        )
        for remedy in remedies:
            if self.best.marks.strain > _AIM:
                remedy()

    def _choose_method(self) -> None:
        for method, percentile in _METHODS:
            name = f"percentile {percentile}" if method == "percentile" else method
            self._try(f"calibrate by {name}", method=method, percentile=percentile)
            if self.best.marks.strain <= _AIM:
                return

    def _equalize(self) -> None:
        if self._changes_graph(equalize=True) and self._try("equalize channels", equalize=True):
            # What passed for outliers may have been the wide channels.
            self._try("calibrate by min-max", method="min-max", percentile=Choices().percentile)
            self._try("calibrate by mse", method="mse", percentile=Choices().percentile)

    def _correct_bias(self) -> None:
        self._try("correct biases", correct_bias=True)

    def _fold_slices(self) -> None:
        if self._changes_graph(rewrites=["fold-slices"]):
            self._try("fold slices into a convolution", _NO_WORSE, rewrites=["fold-slices"])

    def _split_outputs(self) -> None:
        choices = self.best.choices
        calibrated = self._calibrator.calibrated(choices)
        faults = find_faults(calibrated, calibrated.scheme(choices))
        if self._goal.float_layers and any(f.kind == "shared_output_scale" for f in faults):
            tail = [layer.name for layer in output_arrangers(calibrated.network)]
            kept = [*choices.keep_float, *tail]
            self._try("give each output its own scale", _NO_WORSE, keep_float=kept)

    def _keep_layers_in_float(self) -> None:
        """Finds the shortest start of the ranking that will do, by doubling and then halving."""
        base = self.best
        order = self._affordable_blocks(base.choices) if self._goal.float_layers else []
        found = {0: base}

        def enough(count: int) -> bool:
            names = [name for block in order[:count] for name in block.names]
            choices = base.choices.changed(keep_float=[*base.choices.keep_float, *names])
            self._check_clock()
            found[count] = self._score(f"keep the {count} costliest layers in float", choices)
            self.best = self._pick([found[number] for number in sorted(found)])
            return found[count].marks.strain <= _AIM or self._overspent(found[count], found)

        low, high = 0, min(1, len(order))
        while high > low and not enough(high):
            low, high = high, min(2 * high, len(order))
        while high - low > max(1, high // 8):
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)

    def _overspent(self, candidate: Candidate, found: dict[int, Candidate]) -> bool:
        sufficient = [each.int8_share for each in found.values() if each.suffices]
        free = self._goal.int8_share is not None or not sufficient
        return not free and candidate.int8_share < max(sufficient) - _SPARE_SHARE

    def _pick(self, by_size: list[Candidate]) -> Candidate:
        found = dict(enumerate(by_size))
        thrifty = [each for each in by_size if not self._overspent(each, found)]
        if ample := [each for each in thrifty if each.marks.strain <= _AIM]:
            return ample[0]
        return min(thrifty, key=lambda each: (not each.suffices, each.marks.noise))

    def _affordable_blocks(self, choices: Choices) -> list[Block]:
        """Those that buy the most accuracy for a MAC first, without any that break a limit."""
        calibrated = self._calibrator.calibrated(choices)
        network, scheme = calibrated.network, calibrated.scheme(choices)
        prober = Prober(network, scheme, self._samples, _MACS_TO_RANK)
        ranking = prober.ranking(scheme, lambda _done: self._check_clock())
        overhead = 1 + _SHARE_FOR_CONVERSIONS * sum(layer.macs for layer in network.layers)
        negligible = sum(cost.output_error for cost in ranking) / 1000
        chosen = []
        for cost in sorted(ranking, key=lambda x: -x.output_error / (x.block.macs + overhead)):
            more = choices.changed(keep_float=[*choices.keep_float, *cost.block.names])
            self._check_clock()
            if cost.output_error > negligible and self._admits(more):
                chosen.append(cost.block)
                choices = more
        return chosen

    def _changes_graph(self, **changes: object) -> bool:
        self._check_clock()
        before, calibrated = self.best.choices, self._calibrator.calibrated
        return calibrated(before.changed(**changes)).network is not calibrated(before).network

    def _try(self, description: str, tolerance: float = 1, **changes: object) -> bool:
        """Adopts the change if it lowers the error in the outputs."""
        choices = self.best.choices.changed(**changes)
        self._check_clock()
        if any(each.choices == choices for each in self.tried) or not self._admits(choices):
            return False
        candidate = self._score(description, choices)
        keeps_up = candidate.suffices or not self.best.suffices
        quieter = candidate.marks.noise < self.best.marks.noise * tolerance
        if (quieter and keeps_up) or candidate.marks.strain <= _AIM < self.best.marks.strain:
            self.best = candidate
        return self.best is candidate

    def _admits(self, choices: Choices) -> bool:
        calibrated = self._calibrator.calibrated(choices)
        return self._allowance.admits(calibrated.network, calibrated.scheme(choices))

    def _score(self, description: str, choices: Choices) -> Candidate:
        calibrated = self._calibrator.calibrated(choices)
        network, scheme = calibrated.network, calibrated.scheme(choices)
        marks = self._scorer.marks(network.simulator(scheme))
        share = integer_share(network.layers, scheme.integer) if network.bits == 8 else 0
        self.tried.append(Candidate(description, choices, marks, share))
        print(f"{description}: score {marks.score:.4f}, output error {marks.noise:.4f}", flush=True)
        return self.tried[-1]

    def _check_clock(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime
