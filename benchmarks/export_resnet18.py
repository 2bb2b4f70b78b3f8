"""Exports timm/resnet18.a1_in1k to TOSA 1.0 with ExecuTorch, in FP32, FP16, BF16 and INT8.

python benchmarks/export_resnet18.py OUT

It needs an environment of its own. It ran on Python 3.11 with executorch 1.6.0, torchao 0.18.0, torch 2.13,
timm and tosa-tools 2026.5.0.
"""

import argparse
import copy
import shutil
import tempfile
from pathlib import Path

import timm
import torch
from executorch.backends.arm.quantizer import TOSAQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

TARGETS = {
    "f32": (torch.float32, "TOSA-1.0+FP"),
    "f16": (torch.float16, "TOSA-1.0+FP"),
    "i8": (torch.float32, "TOSA-1.0+INT"),
    "bf16": (torch.bfloat16, "TOSA-1.0+FP+bf16"),
}


def export_model(pretrained: torch.nn.Module, type_name: str, output_path: Path) -> None:
    dtype, target = TARGETS[type_name]
    torch.manual_seed(0)
    image = torch.randn(1, 3, 224, 224).to(dtype)
    model = copy.deepcopy(pretrained).to(dtype)
    program, compile_spec = torch.export.export(model, (image,)), TosaCompileSpec(target)
    if type_name == "i8":
        quantizer = TOSAQuantizer(compile_spec)
        quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
        observed = prepare_pt2e(program.module(check_guards=False), quantizer)
        observed(image)
        program = torch.export.export(convert_pt2e(observed), (image,))
    with tempfile.TemporaryDirectory() as directory:
        compile_spec.dump_intermediate_artifacts_to(directory)
        config = EdgeCompileConfig(_check_ir_validity=False)
        to_edge_transform_and_lower(
            program, partitioner=[TOSAPartitioner(compile_spec)], compile_config=config
        )
        (graph_path,) = Path(directory).glob("*.tosa")
        shutil.copyfile(graph_path, output_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    output_directory = parser.parse_args().out
    output_directory.mkdir(parents=True, exist_ok=True)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    for type_name in TARGETS:
        export_model(resnet, type_name, output_directory / f"resnet18_{type_name}.tosa")
