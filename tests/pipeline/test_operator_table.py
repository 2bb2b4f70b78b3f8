from pathlib import Path

from pipeline.operator_table import render_operator_table


def test_the_table_in_the_docs_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text("utf-8") == render_operator_table(), (
        "run: python -m pipeline.operator_table > docs/operators.md"
    )
