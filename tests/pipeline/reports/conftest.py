from types import SimpleNamespace

import pytest

from pipeline.cli import main


@pytest.fixture
def cli(capsys):
    def run_cli(*arguments):
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run_cli
