"""The files that hold the controller itself."""

from rmpcgen.emit.graph import onnx_model
from rmpcgen.emit.source import c_files
from rmpcgen.problem.interface import make_interface
from rmpcgen.store.record import Code


def controller_names(name: str, cuda: bool) -> list[str]:
    return [f"{name}.{suffix}" for suffix in (("c", "h", "cu", "cuh", "onnx") if cuda else ("c", "h", "onnx"))]


def controller_files(code: Code, cuda: bool) -> dict[str, bytes]:
    model = onnx_model(code.name, code.network, make_interface(code.problem.frame))
    return c_files(code, cuda) | {f"{code.name}.onnx": model}
