"""Test names and implementations' messages are untrusted. These functions keep them plain text."""

import html
import re

# Control characters move the cursor or hide text; the others break a line or reverse its direction.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Returns one line that is safe for a terminal: invisible characters become escape sequences."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_html(text: str) -> str:
    return html.escape(escape_control_characters(text))


def truncate_text(text: str, limit: int) -> str:
    """Keeps both ends, as a message starts with the cause and ends with the tail of stderr."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters omitted] {text[-(limit // 2) :]}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_sample(names: list[str], limit: int = 6) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
