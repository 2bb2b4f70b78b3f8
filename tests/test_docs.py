import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_relative_link_has_a_target():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


def test_the_tutorial_prints_what_it_shows(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.S)
    module = tmp_path / "toy_compiler.py"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    exit_codes, output = [], ""
    for language, text in blocks:
        if language in ("python", "yaml"):
            (module if language == "python" else tmp_path / "toy.yaml").write_text(text)
        elif language == "text":
            assert [line for line in text.splitlines() if line not in output] == []
        for command in text.splitlines() if language == "sh" else ():
            if "second-run" in command:
                module.write_text(module.read_text().replace('replace(node, attrs={"round": False})', "node"))
            arguments = [sys.executable, *command.split()[1:]]
            result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
            exit_codes.append(result.returncode)
            output = result.stdout
    assert exit_codes == [1, 1, 0, 0, 0]
    assert "Fixed" in output
    assert (tmp_path / "bug" / "report.md").is_file()
