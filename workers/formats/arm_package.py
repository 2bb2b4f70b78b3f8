"""Where Arm's tosa-tools is installed, if it is."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

INSTALL_HINT = 'run pip install ".[arm]" in a checkout'
GENERATE_LIBRARY = "tosa_reference_model/libtosa_reference_generate_lib.so"
# The flags with which Arm's scripts are told where the package's own files are.
PACKAGE_FILES = {
    "--ref-model-path": "bin/tosa_reference_model",
    "--flatc-path": "bin/flatc",
    "--schema-path": "bin/tosa.fbs",
    "--verify-path": "bin/tosa_verify",
    "--generate-lib-path": GENERATE_LIBRARY,
}


@cache
def find_arm_package() -> Path | None:
    package = find_spec("tosa_tools")  # locates it without an import
    return next(map(Path, (package and package.submodule_search_locations) or ()), None)
