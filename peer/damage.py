"""Damages the outputs of Arm's model, and compares our verdicts with those of `tosa_verify`.

    python -m peer.damage TREE [--match GLOB] [--every N] [--seed TEXT]

Needs the `arm` extra. Where Arm's runner has run on the tree, its files are used and the model is not run.
Exits with 1 if an undamaged output fails, or if verdicts differ for a cause that is not a known one.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from peer.arm_model import ENVIRONMENT, get_arm_file
from workers.comparison.graph import compare_outputs
from workers.comparison.interval import HAS_NAN
from workers.comparison.node import FLUSHED_NOTE, LOOSER_RULE_NOTE, ORDERED_ZEROS_NOTE
from workers.comparison.verdict import Verdict
from workers.data.seeded import SeededRandom
from workers.dtypes import BOOL, F8UE8M0, F32, MXINT8, DType
from workers.formats.embedding import embed_constants
from workers.formats.loaded_test import LoadedTest
from workers.formats.reader import load_test
from workers.formats.tensors import get_scale_path, read_output, write_tensor
from workers.formats.writer import write_test
from workers.interpreter import validate_graph
from workers.result import Outcome
from workers.values import Scaled, Value, view_bits

OUTPUT_TAG = "tosa_tools.runner.tosa_refmodel_sut_run"
REFERENCE_TAG = "tosa_tools.runner.tosa_refmodel_compliance_sut_run"
NOT_COMPLIANT = 2
UNDAMAGED = "none"

# Changes a flat copy of one output in place, and says whether it could.
type Damage = Callable[[np.ndarray, DType, SeededRandom], bool]


class VerdictPair(NamedTuple):
    test_id: str
    damage: str
    verdict: Verdict
    arm_passed: bool
    known_difference: str | None  # the case in docs/differences.md that applies, should the verdicts differ

    @property
    def is_expected(self) -> bool:
        if self.damage == UNDAMAGED:
            return self.verdict.ok and self.arm_passed
        return self.verdict.ok == self.arm_passed or self.known_difference is not None


def find_known_difference(test: LoadedTest, verdict: Verdict) -> str | None:
    ops = {node.op for block in (test.graph.main, *test.graph.bodies.values()) for node in block.nodes}
    message, rule = verdict.message or "", verdict.rule
    output_dtype = test.graph.main.tensors[test.graph.main.outputs[0]].type.dtype
    has_zero_result = all(element.value == 0 for element in verdict.worst)
    is_near_overflow = all(abs(element.reference) > output_dtype.max * 0.8 for element in verdict.worst)
    if verdict.ok:
        cases = {
            "subnormal inputs": FLUSHED_NOTE.partition("{}")[2] in message,
            "ordered zeros": ORDERED_ZEROS_NOTE in message,
            "FFT2D's maximum": "FFT2D" in ops and rule == "dot_product",
        }
    else:
        cases = {
            "table of special values": rule == "special_value"
            or (rule == "abs_error" and all(element.bound == 0 for element in verdict.worst)),
            "looser declared rule": LOOSER_RULE_NOTE in message,
            "FP32 ABS_BOUND": rule == "dot_product"
            and output_dtype is F32
            and test.graph.version < (1, 1)
            and (verdict.error_share or 0) <= 3,
            "sign of a zero": rule == "ulp" and has_zero_result,
            "CAST overflow": "CAST" in ops and is_near_overflow,
        }
    return next((name for name, applies in cases.items() if applies), None)


def offset_one_element(patterns: int, array: np.ndarray, dtype: DType, random: SeededRandom) -> bool:
    index, step = random.draw_integer(0, array.size - 1), patterns * (2 * random.draw_integer(0, 1) - 1)
    before = array[index : index + 1].tobytes()
    if dtype is BOOL:
        array[index] ^= True
    elif dtype.is_float:
        view_bits(array)[index] = (int(view_bits(array)[index]) + step) % 2**dtype.bits
    else:
        array[index] = (int(array[index]) + step - dtype.min) % (dtype.max - dtype.min + 1) + dtype.min
    return array[index : index + 1].tobytes() != before


def insert_nan(array: np.ndarray, dtype: DType, random: SeededRandom) -> bool:
    if dtype in HAS_NAN:
        array[random.draw_integer(0, array.size - 1)] = np.nan
    return dtype in HAS_NAN


def add_bias(array: np.ndarray, dtype: DType, random: SeededRandom) -> bool:
    """Moves every element up by 1, 2 or 4 steps, but for those at the ends of their range."""
    steps = 2 ** random.draw_integer(0, 2)
    if dtype is BOOL:
        return False
    if dtype in (MXINT8, F8UE8M0) or not dtype.is_float:
        numbers = {MXINT8: array.view(np.int8), F8UE8M0: view_bits(array)}[dtype] if dtype.is_float else array
        numbers[numbers <= (126 if dtype.is_float else dtype.max) - steps] += steps
        return True
    bits, sign = view_bits(array), 2 ** (dtype.bits - 1)
    largest = int(view_bits(np.array(dtype.max, dtype.storage)))
    bits += (bits <= largest - steps) * bits.dtype.type(steps)
    bits -= ((bits >= sign + steps) & (bits <= sign + largest)) * bits.dtype.type(steps)
    return True


DAMAGES: dict[str, Damage] = {
    **{f"move {patterns}": partial(offset_one_element, patterns) for patterns in (1, 2, 8, 64)},
    "NaN": insert_nan,
    "bias": add_bias,
}


def apply_damage(value: Value, dtype: DType, damage: Damage, random: SeededRandom) -> Value | None:
    if not isinstance(value, Scaled):
        flat = value.flatten()
        return flat.reshape(value.shape) if flat.size and damage(flat, dtype, random) else None
    assert dtype.element
    if random.draw_integer(0, 1):
        values = apply_damage(value.values, dtype.element, damage, random)
        return Scaled(values, value.scales) if isinstance(values, np.ndarray) else None
    scales = apply_damage(value.scales, F8UE8M0, damage, random)
    return Scaled(value.values, scales) if isinstance(scales, np.ndarray) else None


def get_tagged_path(path: Path, tag: str) -> Path:
    return path.with_suffix(f".{tag}.npy")


def run_arm_model(test: LoadedTest, test_directory: Path) -> None:
    """Writes the files that Arm's runner does: the model's outputs, its float64 reference and its bounds."""
    write_test(test := embed_constants(test), test_directory, "binary")
    command = [get_arm_file("bin/tosa_reference_model"), "--test_desc", test_directory / "desc.json"]
    inputs = {path: path.read_bytes() for path in map(test_directory.joinpath, test.input_files.values())}
    for tag, flags in ((OUTPUT_TAG, []), (REFERENCE_TAG, ["--precise_mode=1"])):
        subprocess.run([*map(str, command), *flags], env=ENVIRONMENT, capture_output=True, check=True)
        for file in test.output_files.values():
            for path in (
                test_directory / file,
                get_scale_path(test_directory / file),
                test_directory / f"bounds_{file}",
            ):
                if path.exists():
                    path.replace(get_tagged_path(path, tag))
                if path in inputs:  # a CONST test has one name for its input and its output
                    path.write_bytes(inputs[path])


def read_arm_outputs(test: LoadedTest, test_directory: Path, scratch_directory: Path) -> dict[str, Value]:
    outputs = {}
    for name, file in test.output_files.items():
        for path in (test_directory / file, get_scale_path(test_directory / file)):
            (scratch_directory / path.name).symlink_to(get_tagged_path(path, OUTPUT_TAG).resolve())
        outputs[name] = read_output(
            scratch_directory / file, test.graph.main.tensors[name].type, test.graph.version
        )
    return outputs


def run_arm_verifier(
    test: LoadedTest, test_directory: Path, outputs: Mapping[str, Value], scratch_directory: Path
) -> bool:
    """Values and their scales go to `tosa_verify` together, as Arm's runner sends them."""
    files = dict(test.output_files)
    for name, file in test.output_files.items():
        type = test.graph.main.tensors[name].type
        write_tensor(scratch_directory / f"damaged_{file}", outputs[name], type, test.graph.version)
        files[f"{name}_scale"] = get_scale_path(Path(file)).name
    scales = {name: test.compliance[name].get("scale_tensor_name") for name in test.output_files}
    for name in scales.keys() - scales.values():
        group = [files[each] for each in (name, scales[name]) if each]
        paths = {
            "imp": [scratch_directory / f"damaged_{file}" for file in group],
            "ref": [get_tagged_path(test_directory / file, REFERENCE_TAG) for file in group],
            "bnd": [
                path
                for file in group
                if (path := get_tagged_path(test_directory / f"bounds_{file}", REFERENCE_TAG)).exists()
            ],
        }
        command = [
            get_arm_file("bin/tosa_verify"),
            f"--test_desc={test_directory / 'desc.json'}",
            f"--ofm_name={name}",
        ]
        flags = [f"--{kind}_result_file={','.join(map(str, each))}" for kind, each in paths.items() if each]
        process = subprocess.run(
            [*map(str, command), *flags], env=ENVIRONMENT, capture_output=True, text=True
        )
        if process.returncode not in (0, NOT_COMPLIANT) or "validateResultFile" in process.stderr:
            raise RuntimeError(f"tosa_verify could not verify {test.name}: {process.stderr}")
        if process.returncode:
            return False
    return True


def iter_verdict_pairs(test_directory: Path, tree: Path, seed: str = "") -> Iterator[VerdictPair]:
    test, test_id = load_test(test_directory, tree), test_directory.relative_to(tree).as_posix()
    if test.expected is not Outcome.VALID or not test.compliance:
        return
    with tempfile.TemporaryDirectory() as temporary:
        scratch_directory = Path(temporary)
        if not all(
            get_tagged_path(test_directory / file, OUTPUT_TAG).exists() for file in test.output_files.values()
        ):
            run_arm_model(test, test_directory := scratch_directory / "model")
        outputs = read_arm_outputs(test, test_directory, scratch_directory)
        variants = {UNDAMAGED: outputs}
        for kind, damage in DAMAGES.items():
            random = SeededRandom(f"{seed}/{test_id}/{kind}")
            name = list(outputs)[random.draw_integer(0, len(outputs) - 1)]
            value = apply_damage(outputs[name], test.graph.main.tensors[name].type.dtype, damage, random)
            if value is not None:
                variants[kind] = outputs | {name: value}
        for kind, variant in variants.items():
            verdict = compare_outputs(
                validate_graph(test.graph, test.read_input), variant, test.compliance
            ).summary
            arm_passed = run_arm_verifier(test, test_directory, variant, scratch_directory)
            known_difference = None if kind == UNDAMAGED else find_known_difference(test, verdict)
            yield VerdictPair(test_id, kind, verdict, arm_passed, known_difference)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--match", default="*", metavar="GLOB", help="only the tests whose id matches")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth test")
    parser.add_argument("--seed", default="", help="another choice of elements")
    args = parser.parse_args()
    test_directories = sorted(path.parent for path in args.tree.rglob("desc.json"))
    test_directories = [
        test_directory
        for test_directory in test_directories
        if fnmatch(test_directory.relative_to(args.tree).as_posix(), args.match)
    ]
    counts: dict[str, Counter[str]] = {kind: Counter() for kind in (UNDAMAGED, *DAMAGES)}
    for test_directory in test_directories[:: args.every]:
        for pair in iter_verdict_pairs(test_directory, args.tree, args.seed):
            if pair.verdict.ok == pair.arm_passed:
                result = "both pass" if pair.arm_passed else "both fail"
            else:
                result = "known difference" if pair.is_expected else "other difference"
            counts[pair.damage][result] += 1
            if not pair.is_expected or result == "known difference":
                verdicts = f"tosa-sweep passes: {pair.verdict.ok}, tosa_verify passes: {pair.arm_passed}"
                cause = pair.known_difference or "UNEXPLAINED"
                print(
                    f"{pair.test_id}: {pair.damage}: {verdicts}: {cause}: {pair.verdict.message}",
                    flush=True,
                )
    columns = ("both pass", "both fail", "known difference", "other difference")
    print(f"| damage | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for kind, count in counts.items():
        print(f"| {kind} | {' | '.join(str(count[column]) for column in columns)} |")
    unexplained = sum(count["other difference"] for count in counts.values())
    return int(bool(unexplained or counts[UNDAMAGED]["both fail"] or not counts[UNDAMAGED]))


if __name__ == "__main__":
    sys.exit(main())
