# The main job: every operator and type, on tests made from a seed. It needs no download.
#
# To verify test trees instead, pass `--tree DIR`, or put this in place of `sweeps`:
#
#   trees:
#     - {name: conformance, path: /data/tosa/operators}
#
# To use a running Dask cluster, pass `--scheduler ADDRESS`, or add the lines below. Its workers must see
# the trees at the same paths; set `as_tree: false` and they make these tests themselves.
#
#   cluster:
#     scheduler: tcp://scheduler.example:8786

sweeps:
  - name: full
    seed: 1
    as_tree: true # written to the user's cache on first use, then verified like any other tree
    digests: full.digests # of Arm's outputs; regenerate it after any change here: python -m benchmarks.digests
    grids:
      # Every operator of TOSA 1.0 in every type, and a negative case for each of its rules.
      - name: all
        repeats: 3
        negative: true
        skip: # Arm's model accepts these illegal graphs, or crashes on them
          - "*conv?d_ERRORIF_WrongOperandShape"
          - const_shape_ERRORIF_WrongOutputType
          - identity_ERRORIF_WrongOutputType
          - matmul_ERRORIF_MatmulRankNotThree
          - mul_ERRORIF_WrongOperandShape
          - reduce_*_ERRORIF_ReducedShapeMismatch
          - rescale_ERRORIF_WrongMultiplierType
          - rescale_ERRORIF_WrongOperandShape
          - table_ERRORIF_OutputShapeMismatch
          - variable_*_ERRORIF_Wrong*Type

      # Floating-point dot products on the data of Appendix A, where the spec also limits variance and bias.
      - name: dot-products
        operators: ["*CONV?D", MATMUL, AVG_POOL2D, REDUCE_SUM]
        test_sets: [0, 1, 2, 3, 4, 5]

      - name: transforms
        operators: [FFT2D, RFFT2D]
        shapes: [4x16x16]
        attributes: {local_bound: [false, true]}
        test_sets: [0, 1, 2, 3, 4, 5]

      - name: long-dot-products
        operators: [CONV2D, MATMUL, REDUCE_SUM]
        types: [f32, f16, bf16]
        shapes: [1x6x6x130, 1x40x1100]
        test_sets: [0, 1, 2, 3, 4, 5]

      - name: convolutions
        operators: [CONV2D, DEPTHWISE_CONV2D, TRANSPOSE_CONV2D]
        types: [i8xi8, i8xi4, i16xi8]
        shapes: [1x19x17x8]
        attributes:
          kernel: [[1, 1], [3, 3], [2, 5]]
          stride: [[1, 1], [2, 2]]

      - name: long
        operators: [CONV2D]
        types: [i8xi4, i16xi8->i48]
        shapes: [1x2x65536x1, 1x65537x1x1]
        attributes: {kernel: [[1, 1], [3, 1]], filters: [6]}

      - name: volumes
        operators: [CONV3D]
        types: [i8xi8, i16xi8->i48, bf16]
        shapes: [1x9x12x10x5]
        attributes: {kernel: [[3, 3, 3]]}

      # Inputs that span several tiles.
      - name: large
        operators: [ADD, MUL, RESCALE, TABLE, CLAMP, ARGMAX, REDUCE_SUM, TRANSPOSE, "*_POOL2D"]
        types: [i8, i32, f32]
        shapes: [2x61x67x33]

      # The types that the 1.1 draft adds to the two profiles.
      - name: draft-indexing
        version: "1.1"
        operators: [GATHER, SCATTER]
        types: [bxi32, i8xi32, i16xi32, i32xi32]

      - name: draft-casts
        version: "1.1"
        operators: [CAST]
        types: [b->f32, f32->b]

      - name: draft-dot-products
        version: "1.1"
        operators: [CONV2D, CONV3D, TRANSPOSE_CONV2D, MATMUL_T]
        types: [f16xf32, f32xf16]
        test_sets: [0, 1, 2, 3, 4, 5]

      # The operators that the 1.1 draft adds.
      - name: draft
        version: "1.1"
        operators: [ARGMIN, DIM, MATMUL_T, ROW_GATHER, "*_ADAPTIVE", "*_BLOCK_SCALED", "*_SHAPE"]
        negative: true
        skip: # as above
          - "*_ERRORIF_ScaleShapeMismatch"
          - cast_from_block_scaled_ERRORIF_Wrong*List
          - cast_to_block_scaled_ERRORIF_RankMismatch
          - const_shape_ERRORIF_WrongOutputType
          - conv2d_block_scaled_ERRORIF_BatchMismatch
          - conv2d_block_scaled_ERRORIF_ChannelMismatch
          - dim_ERRORIF_DimOutputNotOneValue
          - matmul_t_block_scaled_ERRORIF_MatmulOutputShapeMismatch
          - row_gather_ERRORIF_IndexedRowsShapeMismatch
          - row_gather_ERRORIF_WrongScaledBlockShapeDimension
          - slice_shape_ERRORIF_WrongOperandShape
