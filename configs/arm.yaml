# Runs Arm's reference model as the implementation under test. It needs the `arm` extra:
#
#   python -m pipeline --config arm.yaml --tree DIR
#
# Copy this file as a template for your own command.
implementation:
  name: Arm reference model
  # {tosa_tools} is the directory of the installed package. For `level: none`, pass NONE.
  command: "{tosa_tools}/bin/tosa_reference_model --tosa_level EIGHTK --test_desc {desc}"
  graph_format: binary
  environment:
    OMP_NUM_THREADS: "1" # tests already run in parallel
    PATH: "" # on a fatal error, the model starts gdb if it finds one
target:
  level: 8K
