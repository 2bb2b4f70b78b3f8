# A check of a few seconds: a sample of the TOSA 1.0 operators, which the workers make in memory.
sweeps:
  - name: quick
    seed: 1
    digests: quick.digests # of Arm's outputs; regenerate it after any change here: python -m benchmarks.digests
    grids:
      - name: sample
        sample: 100
      - name: dot-products # on the data of Appendix A
        operators: [CONV2D, MATMUL, REDUCE_SUM]
        test_sets: [0, 1, 2, 3, 4, 5]
        sample: 12
      - name: negative
        operators: [CONV2D]
        repeats: 0
        negative: true
        skip: [conv2d_ERRORIF_WrongOperandShape] # Arm's model accepts this illegal graph
