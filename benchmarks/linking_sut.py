"""A module for Arm's runner that only links stored outputs in. Arguments: the tree, the results."""

from pathlib import Path

from tosa_tools.runner.tosa_test_runner import TosaTestRunner


class TosaSUTRunner(TosaTestRunner):  # type: ignore[misc]  # tosa-tools has no type annotations
    def runTestGraph(self) -> tuple[int, None]:
        tree, results = map(Path, self.runnerArgs)
        stored = results / self.testDirPath.relative_to(tree)
        for output in stored.glob("*.npy"):
            (self.testDirPath / output.name).unlink(missing_ok=True)
            (self.testDirPath / output.name).symlink_to(output)
        return self.TosaGraphResult(int((stored / "return_code").read_text())), None
