"""A sweep of tests so small that their cost is all overhead."""

from pathlib import Path


def write_sweep_config(directory: Path, cases: int) -> Path:
    config = directory / f"sweep-{cases}.yaml"
    grid = f"{{operators: ADD, types: i32, shapes: 2x4, repeats: {cases}}}"
    config.write_text(f"sweeps: [{{name: small, grids: [{grid}]}}]\n")
    return config
