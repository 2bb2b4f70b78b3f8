"""The page as one self-contained file, with its table and chart libraries."""

import base64
import secrets
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from pipeline.document import Block, render_html
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.web.content import build_content
from pipeline.reports.web.listing import encode_script_json
from pipeline.text import escape_html

ASSETS = Path(__file__).parent / "assets"
# As (Python package, file). BokehJS is under the BSD licence and DataTables under MIT; each file says so.
BOKEH_SCRIPTS = [("bokeh", f"server/static/js/{name}.min.js") for name in ("bokeh", "bokeh-api")]
DATATABLES_MODULE = ("itables", "html/dt_bundle.js")


def save_page(run: AnalysedRun, path: str | Path, notes: Sequence[str] = ()) -> None:
    Path(path).write_bytes(render_dashboard(build_content(run, notes)))


def render_dashboard(content: dict[str, Any], session: dict[str, Any] | None = None) -> bytes:
    """With `session`, the page follows a live run."""
    nonce = secrets.token_urlsafe()
    modules = {file.name: file.read_bytes() for file in sorted(ASSETS.glob("*.js"))}
    modules["datatables"] = _read_package_file(*DATATABLES_MODULE)
    # Modules that a script with the nonce imports inherit it.
    imports = {
        name: f"data:text/javascript;base64,{base64.b64encode(code).decode()}"
        for name, code in modules.items()
    }
    scripts = [
        ('type="application/json" id="state"', encode_script_json({"content": content, "session": session})),
        ('type="importmap"', encode_script_json({"imports": imports})),
        *(("", _read_package_file(*file)) for file in BOKEH_SCRIPTS),
        ('type="module"', b'import "main.js";'),
    ]
    policy = f"script-src 'nonce-{nonce}'; connect-src 'self'"
    page = _render_page(
        f"tosa-sweep: {content['name']}", _read_asset("dashboard.html"), policy, "dashboard.css"
    )
    head, *tail = page.encode().rpartition(b"</body>")  # the scripts stay bytes, as they are megabytes
    elements = (
        b'<script nonce="%b" %b>%b</script>\n' % (nonce.encode(), attributes.encode(), code)
        for attributes, code in scripts
    )
    return b"".join([head, *elements, *tail])


def render_document_page(title: str, blocks: Iterable[Block]) -> str:
    body = f'<main class="document">\n{render_html(blocks)}\n</main>'
    return _render_page(title, body, "script-src 'none'", "document.css")


def _render_page(title: str, body: str, policy: str, style_sheet: str) -> str:
    style = _read_asset("page.css") + _read_asset(style_sheet)
    return Template(_read_asset("page.html")).substitute(
        title=escape_html(title), policy=policy, style=style, body=body
    )


def _read_asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _read_package_file(package: str, name: str) -> bytes:
    """`importlib.resources` would import the package, which takes a second."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"the page needs the package {package}; reinstall tosa-sweep", name=package)
    return (Path(spec.origin).parent / name).read_bytes()
