"""Everything that is derived from result rows: summaries, diffs, conformance, JUnit and the web page."""
