# Random graphs of TOSA 1.0, to find the faults that appear where operators meet: fusion, layout changes and
# constant folding. Give it an implementation:
#
#   python -m pipeline --config fuzz.yaml --command "my-compiler {desc}"
#   python -m pipeline --config fuzz.yaml --command "my-compiler {desc}" --time-budget 8h
#
# Without a time budget it has 3,000 graphs, which cover every legal (producer, consumer, type) triple.
# The graphs use only the profiles and extensions of `target`; by default, all of them.
reduce: 20 # one test of each of the 20 largest failure groups
sweeps:
  - name: fuzz
    seed: 1
    random_graphs:
      min_nodes: 2
      max_nodes: 50
