"""Removes secrets from text that is stored or shown: command lines, and what an implementation prints."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote

from workers.job import ImplementationSettings

type Variables = tuple[tuple[str, str], ...]

REDACTED = "***"
MIN_SECRET_LENGTH = 4  # a shorter value, such as a thread count, is a secret only under a secret's name

_SECRET_NAME = (
    r"(?:[\w.-]{0,64}?(?:token|secret|pass(?:word|wd|phrase|code)|key|credentials?|licen[cs]e|cookie|signature"
    r"|bearer|jwt|(?-i:_PASS))\d?"
    r"|(?:[\w.-]{0,64}?[_.-])?(?:pin|pwd|pw|auth|otp|sig))"
)
_VALUE = r"""(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s'"]+)"""
# Compiled on first use, by the cache of `re`, as most runs redact nothing.
_SECRET_PATTERNS = tuple(
    f"(?i){pattern}"
    for pattern in (
        rf"(?<![\w.-]){_SECRET_NAME}={_VALUE}",
        rf"(?<![\w.-])-{_SECRET_NAME}[ \t]+(?!-){_VALUE}",
        rf"""["']{_SECRET_NAME}["']: *["'](?P<value>[^"'\n]+)""",  # JSON
        rf"""(?<!\S)(?:-H|--header)[ =]["']?{_SECRET_NAME}: *(?P<value>[^\s'"]+)""",
        # A lower-case word after --pass names a compiler pass.
        rf"(?<![\w.-])-(?:[\w-]{{0,64}}?-)?pass[ =](?!-|(?-i:[a-z]+(?:[-_,]\w+)*)(?!\w)){_VALUE}",
        r"""(?<!\S)(?:-u|--(?:proxy-)?user)[ =]["']?[^\s:]+:(?P<value>[^\s'"]+)""",
        rf"\bsshpass +-p *{_VALUE}",
        r"://[^\s/:@]*:(?P<value>[^\s/]+)@",
        r"\bhttps?://(?P<value>[^\s/:@]+)@",
        # The tokens of GitHub, GitLab, Slack and AWS, and a JWT.
        r"(?<![\w.-])(?P<value>(?-i:(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-)[\w-]{20,}"
        r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]+))",
        r"""\b(?:authorization:[ \t]*(?:basic |bearer |token )?|x-[\w-]{0,64}(?:key|token):[ \t]*)"""
        r"""(?P<value>[^\s'"]+)""",
    )
)
_RANDOM_KEY = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z\d+]{20,}=?=?")


def redact_text(text: str, settings: ImplementationSettings | None = None) -> str:
    """Replaces the secrets of `settings`, and any value that follows a name such as `--token`.

    Call it before truncating `text`, because part of a secret is not recognised.
    """
    if settings:
        words = (*_split_command(settings.command or ""), *settings.sut_args)
        if pattern := _compile_secrets(words, tuple(settings.environment.items()), tuple(os.environ.items())):
            text = pattern.sub(REDACTED, text)
    for expression in _SECRET_PATTERNS:
        text = re.sub(expression, _redact_value, text)
    return text


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """Replaces the value of `--token=X`, `--password X`, `API_KEY=X`, a URL's password and the like."""
    secrets = dict(_find_secret_arguments(tuple(arguments)))
    return [
        word.removesuffix(secrets[index]) + REDACTED if index in secrets else redact_text(word)
        for index, word in enumerate(arguments)
    ]


def redact_command(command: str) -> str:
    """`redact_arguments` for a command line. One without secrets is returned unchanged."""
    words = _split_command(command)
    return redact_text(command) if (redacted := redact_arguments(words)) == words else shlex.join(redacted)


def redact_url(url: str) -> str:
    """Replaces the user information and the query, whatever they hold. A path is returned unchanged."""
    return re.sub(r"(://[^?]*\?).+", rf"\1{REDACTED}", re.sub(r"://[^/]*@", f"://{REDACTED}@", url))


def _split_command(command: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(command)
    return command.split()


def _is_secret_value(value: str) -> bool:
    """Placeholders, shell variables and paths only refer to a secret."""
    is_reference = re.fullmatch(r"\{\w+\}|\$\w+|\$\{\w+\}", value) is not None
    is_path = "/" in value and os.path.exists(value)  # noqa: PTH110
    return value not in ("", REDACTED) and not is_reference and not is_path


def is_secret_name(name: str) -> bool:
    return re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) is not None


def is_secret_variable(name: str, value: str) -> bool:
    """For an entry of the implementation's `environment`."""
    return len(value) >= MIN_SECRET_LENGTH or is_secret_name(name)


def _redact_value(match: re.Match[str]) -> str:
    if not _is_secret_value(match["value"].strip("'\"")):
        return match[0]
    start, end = (index - match.start() for index in match.span("value"))
    return match[0][:start] + REDACTED + match[0][end:]


def _find_secret_arguments(words: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """The index of each word that ends in a secret, and the secret, which may contain spaces and quotes."""
    previous = ""
    for index, word in enumerate(words):
        word = re.sub(r"^[\w.]+:(?=-|[\w.-]+=)", "", word)  # the MODULE: prefix of Arm's runner
        name, _, value = word.partition("=")
        if previous.startswith("-") and is_secret_name(previous) and not word.startswith("--"):
            name, value = previous, word
        if is_secret_name(name) and _is_secret_value(value):
            yield index, value
        elif key := next(filter(_RANDOM_KEY.fullmatch, (word, value)), None):
            yield index, key
        elif previous.startswith("-") and (
            secret := _find_trailing_secret(words[max(0, index - 2) : index + 1])
        ):
            yield index, secret
        previous = word


def _find_trailing_secret(words: tuple[str, ...]) -> str | None:
    """A secret in the last word that only the words before it reveal, as in `-u name:password`."""
    text = " ".join(words)
    offset = len(text) - len(words[-1])
    for pattern in _SECRET_PATTERNS:
        for match in re.finditer(pattern, text):
            if match.start() < offset <= match.start("value") and _is_secret_value(match["value"]):
                return text[match.start("value") :]
    return None


@lru_cache(maxsize=4)
def _compile_secrets(
    words: tuple[str, ...], environment: Variables, inherited: Variables
) -> re.Pattern[str] | None:
    secrets = {value for _, value in _find_secret_arguments(words)}
    matches = (match for word in words for each in _SECRET_PATTERNS for match in re.finditer(each, word))
    secrets.update(filter(_is_secret_value, (match["value"].strip("'\"") for match in matches)))
    secrets.update(v for name, v in environment if is_secret_variable(name, v))
    named = (value for name, value in inherited if is_secret_name(name) and _is_secret_value(value))
    secrets.update(value for value in named if len(value) >= MIN_SECRET_LENGTH)
    spellings = {spelling for secret in secrets for spelling in _list_spellings(secret) if spelling}
    alternatives = [
        re.escape(spelling) if len(spelling) >= MIN_SECRET_LENGTH else rf"(?<!\w){re.escape(spelling)}(?!\w)"
        for spelling in sorted(spellings, key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives)) if alternatives else None


def _list_spellings(secret: str) -> list[str]:
    """As a log may show it: stripped, line by line, or escaped for Python, JSON, a shell or a URL."""
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= MIN_SECRET_LENGTH]
    escaped = [repr(secret)[1:-1], json.dumps(secret)[1:-1], secret.replace("'", r"'\''")]
    return [secret.strip(), *lines, *escaped, quote(secret, safe="", errors="surrogateescape")]
