"""One page, served live during a run and saved as report.html."""
