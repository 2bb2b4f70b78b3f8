"""Secrets are removed from command lines and from an implementation's output."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workers.job import ImplementationSettings
from workers.redaction import redact_arguments, redact_command, redact_text, redact_url


@pytest.mark.parametrize(
    "command",
    [
        "sim --token=hunter2 {desc}",
        "sim --api-key hunter2 {desc}",
        "sim --password 'my hunter2' {desc}",
        "sim '--password=my hunter2' {desc}",
        "sim -pin hunter2 {desc}",
        "env LICENSE_KEY=hunter2 sim {desc}",
        "sh -c 'sim --accessToken=hunter2 {desc}'",
        """sh -c 'sim --secret "my hunter2" {desc}'""",
        "sim --server https://user:hunter2@localhost/run {desc}",
        "sim --server 'https://localhost/run?a=1&token=hunter2' {desc}",
        "sim -H 'Authorization: Bearer hunter2' {desc}",
        "curl -H 'Private-Token: hunter2' {desc}",
        "curl -u me:hunter2 {desc}",
        "sh -c 'curl --user me:hunter2 {desc}'",
        "sshpass -p hunter2 ssh board {desc}",
        "sim --pass hunter2 {desc}",
        "sim --db-pass=hunter2 {desc}",
        "sim -DDB_PASS=hunter2 {desc}",
        "sim --bearer hunter2 {desc}",
        "sim --token2=hunter2 {desc}",
        "sim https://hunter2@localhost/run {desc}",
        """sim --options '{"api_key": "hunter2"}' {desc}""",
    ],
)
def test_secret_is_removed_from_command_and_from_its_echo(command):
    redacted = redact_command(command)
    assert "hunter2" not in redacted and "***" in redacted and "{desc}" in redacted
    assert redact_command(redacted) == redacted
    assert "hunter2" not in redact_text(
        "login with my hunter2 failed", ImplementationSettings(command=command)
    )


@pytest.mark.parametrize(
    "command",
    [
        "sim  --licence {slot} --mapping=4 --max-tokens=9 --key-size 128 --pass=cse {desc}",
        "sim --auth --verbose",
        "opt --pass fold-pad --run-pass=cse,dce -p 8 -u root ssh://git@localhost/x --rev " + "3fa9" * 10,
        f"sim --key {__file__}",
        """sh -c 'sim --token="$TOKEN"'""",
    ],
)
def test_command_without_secret_is_unchanged(command):
    assert redact_command(command) == command


@pytest.mark.parametrize(
    "token", ["ghp_" + "a" * 36, "AKIA" + "Q" * 16, "eyJhbGciOiJ9.eyJzdWIi.c2ln", "aB3" * 8]
)
@pytest.mark.parametrize("template", ["sim {}", "sim -t {}", "sim --login={}"])
def test_token_without_a_name_is_recognised_by_its_form(template, token):
    command = template.format(token)
    assert shlex.split(redact_command(command)) == template.format("***").split()
    assert redact_text(f"got {token}", ImplementationSettings(command=command)) == "got ***"


def test_module_arguments_are_redacted():
    arguments = ["sut:--token=a b", "sut:--pin", "sut:123", "sut:--board=3"]
    assert redact_arguments(arguments) == ["sut:--token=***", "sut:--pin", "***", "sut:--board=3"]


def test_short_environment_value_is_redacted_only_under_a_secret_name():
    settings = ImplementationSettings(command="sim", environment={"THREADS": "1", "PIN": "42", "X": "4711"})
    assert redact_text("1 thread, 42, 1420, 4711", settings) == "1 thread, ***, 1420, ***"


def test_inherited_secret_is_redacted(monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", "inherited-value")
    assert redact_text("got inherited-value", ImplementationSettings(command="inherits")) == "got ***"


@given(st.text("ab'\"\\ $=/\né", max_size=8))
def test_escaped_echo_is_redacted(infix):
    secret = f"HEAD{infix}TAIL"
    settings = ImplementationSettings(command=shlex.join(["sim", f"--token={secret}"]))
    redacted = redact_text(f"{secret} {secret!r} {json.dumps(secret)}", settings) + redact_command(
        settings.command
    )
    assert "HEAD" not in redacted and "TAIL" not in redacted


def test_url_loses_its_user_information_and_query():
    assert redact_url("s3://id:a@b@bucket/run?x=1") == "s3://***@bucket/run?***"
    assert redact_url("/runs/a@b?c") == "/runs/a@b?c"
