"""A report as a list of blocks, rendered for the terminal, as Markdown or as HTML.

Blocks hold raw text. Escaping happens here alone, so no report can forget it.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console

from pipeline.charts import BarChart, HeatMap, render_bar_chart, render_heat_map
from pipeline.charts import Severity as Severity
from pipeline.text import escape_control_characters, escape_html, truncate_text

type Cell = str | int | float | None
MAX_DETAIL_LENGTH = 1000


@dataclass(frozen=True)
class Heading:
    text: str
    severity: Severity = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    severity: Severity = ""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # empty for a list of key-value pairs
    rows: Sequence[Sequence[Cell]]
    code_columns: Collection[int] = ()  # monospaced in HTML
    highlighted_row: int | None = None  # colored in HTML


@dataclass(frozen=True)
class TestList:
    """Test ids, each with a detail. An id is never wrapped or shortened."""

    entries: Sequence[tuple[str, str]]
    total: int = 0  # when there are more than are listed

    @property
    def omission_note(self) -> list[str]:
        omitted_count = self.total - len(self.entries)
        return [f"and {omitted_count:,} more"] if omitted_count > 0 else []


type Block = Heading | Paragraph | Table | TestList | BarChart | HeatMap  # charts appear in HTML only


def print_document(blocks: Iterable[Block]) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    colors = {"": "", "good": "green", "bad": "red", "warning": "yellow"}
    for index, block in enumerate(blocks):
        match block:
            case Heading(text, severity):
                console.print(
                    "\n" * bool(index) + escape_control_characters(text), style=f"bold {colors[severity]}"
                )
            case Paragraph(text, severity):
                console.print(escape_control_characters(text), style=colors[severity])
            case Table():
                console.out("\n".join(_align_table(block)))
            case TestList(entries):
                lines = []
                for test_id, detail in entries:
                    first, *rest = map(
                        escape_control_characters,
                        truncate_text(detail, MAX_DETAIL_LENGTH).strip().split("\n"),
                    )
                    lines += [
                        escape_control_characters(test_id) + (f": {first}" if first else ""),
                        *(f"  | {r}" for r in rest),
                    ]
                console.out("\n".join(f"  {line}" for line in lines + block.omission_note))


def render_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for index, block in enumerate(blocks):
        match block:
            case Heading(text):
                parts.append(f"{'###' if index else '##'} {_escape_markdown(text)}")
            case Paragraph(text, severity):
                parts.append(f"**{_escape_markdown(text)}**" if severity else _escape_markdown(text))
            case Table(header, rows):
                ruler = ["--:" if numeric else "---" for numeric in _find_numeric_columns(block)]
                head, *body = (
                    [_escape_markdown(_format_cell(c)) for c in row]
                    for row in [header or [""] * len(ruler), *rows]
                )
                parts.append("\n".join(f"| {' | '.join(row)} |" for row in [head, ruler, *body]))
            case TestList(entries):
                items = [
                    _format_code_span(test_id)
                    + (f": {_format_code_span(truncate_text(detail, MAX_DETAIL_LENGTH))}" if detail else "")
                    for test_id, detail in entries
                ]
                parts.append("\n".join(f"- {item}" for item in items + block.omission_note))
    return "\n\n".join(parts) + "\n"


def render_html(blocks: Iterable[Block]) -> str:
    """A fragment, to be styled by pipeline/reports/web/page.css."""

    def render_element(name: str, text: str, css_class: str = "") -> str:
        return f'<{name} class="{css_class}">{escape_html(text)}</{name}>'

    parts = []
    for index, block in enumerate(blocks):
        match block:
            case Heading(text, severity):
                parts.append(render_element("h2" if index else "h1", text, severity))
            case Paragraph(text, severity):
                parts.append(render_element("p", text, severity))
            case Table():
                parts.append(_render_html_table(block))
            case BarChart():
                parts.append(render_bar_chart(block))
            case HeatMap():
                parts.append(render_heat_map(block))
            case TestList(entries):
                items = [
                    f"{render_element('code', test_id)} {render_element('span', detail)}"
                    for test_id, detail in entries
                ]
                parts.append(
                    "<ul>" + "".join(f"<li>{item}</li>\n" for item in items + block.omission_note) + "</ul>"
                )
    return "\n".join(parts)


def _render_html_table(table: Table) -> str:
    classes = [' class="number"' * is_numeric for is_numeric in _find_numeric_columns(table)]
    lines = [
        "".join(f"<th{classes[index]}>{escape_html(name)}</th>" for index, name in enumerate(table.header))
    ]
    for row in table.rows:
        texts = [escape_html(_format_cell(cell)) for cell in row]
        cells = [
            f"<code>{text}</code>" if index in table.code_columns else text
            for index, text in enumerate(texts)
        ]
        lines.append(
            "".join(f"<td{css_class}>{cell}</td>" for css_class, cell in zip(classes, cells, strict=True))
        )
    highlight = ' class="bad" style="background:var(--fill)"'
    rows = (
        f"<tr{highlight * (index == table.highlighted_row)}>{line}</tr>\n"
        for index, line in enumerate(lines, -1)
        if line
    )
    return f'<div style="overflow-x:auto"><table>{"".join(rows)}</table></div>'


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.3f}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "-" if cell is None else cell


def _find_numeric_columns(table: Table) -> list[bool]:
    columns = zip(*table.rows, strict=True) if table.rows else [()] * len(table.header)
    return [any(isinstance(cell, int | float) for cell in column) for column in columns]


def _align_table(table: Table) -> Iterator[str]:
    # Not a rich.Table, which would wrap test ids to fit the terminal.
    rows = [
        [escape_control_characters(_format_cell(cell)) for cell in row]
        for row in [table.header, *table.rows]
        if row
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if numeric else str.ljust for numeric in _find_numeric_columns(table)]
    for row in rows:
        cells = (pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        yield "  " + "  ".join(cells).rstrip()


def _escape_markdown(text: str) -> str:
    """Escapes markup, and puts words that a forge would turn into a link or a mention in code spans."""
    words = escape_control_characters(text).strip().split(" ")
    linkable = re.compile(r"@|://|www\.|[#!]\d")
    escaped = " ".join(
        _format_code_span(word).replace("|", "\\|")
        if linkable.search(word)
        else re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", word)
        for word in words
    )
    return re.sub(r"^[-+/]|(?<=\d)[.)](?= )", r"\\\g<0>", escaped)  # a list, or a forge's slash command


def _format_code_span(text: str) -> str:
    text = escape_control_characters(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
