"""The layout of binaries from 0.40 to 0.80: enums in order of value, and fields in order of slot."""

from functools import cache

from workers.formats.schema import ATTRIBUTE_FIELDS, TABLES, Field, Tables, make_enum

_OP = make_enum("""
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FULLY_CONNECTED MATMUL MAX_POOL2D TRANSPOSE_CONV2D CLAMP
    RESERVED SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS
    BITWISE_NOT CEIL CLZ EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SELECT EQUAL GREATER GREATER_EQUAL
    REDUCE_ANY REDUCE_ALL REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE
    TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP FFT2D RFFT2D
    ERF DIM
""")


@cache
def get_v0_tables(minor: int) -> Tables:
    """A field that a later version appended is listed for all, as it is absent from earlier files."""
    float_name = "FLOAT" if minor < 50 else "FP32"
    dtype = make_enum(f"BOOL UINT8 INT4 INT8 INT16 INT32 INT48 {float_name} UINT16 FP16 BF16 SHAPE")
    accumulator = "accum_dtype" if minor < 60 else ""
    last_convolution_field = accumulator or "local_bound"
    custom_names = "identifier config" if minor < 80 else "operator_name domain_name"
    attribute_tables = {
        "Pool": "pad kernel stride input_zp output_zp accum_dtype",
        "Conv": f"pad stride dilation input_zp weight_zp {last_convolution_field}",
        "TransposeConv": f"out_pad stride output_shape input_zp weight_zp {last_convolution_field}",
        "Pad": "padding pad_const_int pad_const_fp",
        "Axis": "axis",
        "Reshape": "new_shape",
        "Slice": "start size",
        "Tile": "multiples",
        "Resize": "scale offset border mode",
        "Clamp": "min_int max_int min_fp max_fp",
        "Rescale": "input_zp output_zp multiplier shift scale32 double_round per_channel "
        "input_unsigned output_unsigned",
        "Mul": "shift",
        "ArithmeticRightShift": "round",
        "CondIf": "then_branch else_branch",
        "WhileLoop": "cond_branch body_branch",
        "Transpose": "perms",
        "Table": "table",
        "MatMul": f"a_zp b_zp {accumulator}",
        "FullyConnected": f"input_zp weight_zp {accumulator}",
        "Negate": "input1_zp output_zp",
        "Custom": f"{custom_names} implementation_attrs",
        "FFT": "inverse local_bound",
        "RFFT": "local_bound",
    }
    kinds = {
        "ints": "output_shape padding new_shape start size multiples multiplier shift",
        "shorts": "scale offset border table",
        "f" if minor < 60 else "bytes": "pad_const_fp min_fp max_fp",
        "string": "then_branch else_branch cond_branch body_branch identifier config",
        "?": "double_round",
    }
    fields = ATTRIBUTE_FIELDS | {"accum_dtype": Field("accum_dtype", "I", enum=dtype)}
    fields |= {name: Field(name, kind) for kind, names in kinds.items() for name in names.split()}
    tables = {
        f"{table_name}Attribute": [fields.get(name, Field(name, "i")) for name in names.split()]
        for table_name, names in attribute_tables.items()
    }
    tags = dict(enumerate(["NONE", *tables]))
    enums = {"op": _OP, "attribute_type": tags, "type": dtype}

    def truncate_table(name: str, field_count: int) -> list[Field]:
        return [field._replace(enum=enums.get(field.name)) for field in TABLES[name][:field_count]]

    version, regions = TABLES["graph"][:2]
    return tables | {
        "MulAttribute": [Field("shift", "i")],
        "graph": [version, Field("blocks", "tables", "block") if minor < 60 else regions],
        "version": TABLES["version"],
        "region": TABLES["region"],
        "block": truncate_table("block", 5),
        "operator": truncate_table("operator", 5),
        "tensor": truncate_table("tensor", 7),
    }
