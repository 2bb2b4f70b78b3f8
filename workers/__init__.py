"""One test from start to end: formats, graph, rules, kernels, judgement, one row."""
