# Runs IREE's llvm-cpu back end as the implementation under test. It needs the `iree` extra:
#
#   python -m pipeline --config iree.yaml --tree DIR
implementation:
  name: IREE llvm-cpu
  callable: workers.implementations.iree_backend:run_graph
