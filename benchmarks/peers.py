"""Each peer's C for a list of dense layers, behind one function: void subject(const float *, float *)."""

import io
import re
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request

import emlearn
import numpy as np
import onnx
from emlearn.net import c_generate_net_loadable
from onnx import helper, numpy_helper

from benchmarks.common import WORK

CMSIS = "cmsisdsp-1.10.3"
np.seterr(all="warn", under="ignore")  # importing emlearn makes them all raise


def onnx_core(layers, path):
    nodes, constants, name = [], [], "x"
    for i, layer in enumerate(layers):
        constants += [numpy_helper.from_array(layer.weight, f"w{i}"), numpy_helper.from_array(layer.bias, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [name, f"w{i}", f"b{i}"], [name := f"a{i}"]))
        if layer.relu:
            nodes.append(helper.make_node("Relu", [name], [name := f"h{i}"]))
    sizes = ("x", len(layers[0].weight)), (name, layers[-1].width)
    ends = [[helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, [1, size])] for key, size in sizes]
    graph = helper.make_graph(nodes, "core", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def emx(layers, folder):
    options = (
        "--model-name",
        "core",
        "--large-temp-threshold",
        "0",
        "--large-weight-threshold",
        "0",
        "--fp32-accumulation-strategy",
        "simple",
    )
    model = onnx_core(layers, folder / "core.onnx")
    command = [sys.executable, "-m", "emx_onnx_cgen", "compile", model, folder / "core.c", *options]
    subprocess.run(command, check=True, capture_output=True)
    (folder / "emx.c").write_text(
        '#include "core.c"\nvoid subject(const float *x, float *u) { core((const void *)x, (void *)u); }\n'
    )
    return [folder / "emx.c"]


def eml(layers, folder):
    activations = ["relu" if layer.relu else "identity" for layer in layers]
    code = c_generate_net_loadable(activations, [each.weight for each in layers], [each.bias for each in layers], "net")
    call = f"eml_net_regress(&net, x, {len(layers[0].weight)}, u, {layers[-1].width});"
    (folder / "eml.c").write_text(f"{code}\nvoid subject(const float *x, float *u) {{ {call} }}\n")
    return [folder / "eml.c", f"-I{emlearn.includedir}"]


def _cmsis_sources():
    """From its source distribution on PyPI."""
    if not (WORK / CMSIS).exists():
        index = "https://pypi.org/simple/cmsisdsp/"
        link = re.search(rf'href="([^"]*{CMSIS}\.tar\.gz)', urllib.request.urlopen(index).read().decode())[1]
        with tarfile.open(fileobj=io.BytesIO(urllib.request.urlopen(urllib.parse.urljoin(index, link)).read())) as tar:
            tar.extractall(WORK, filter="data")
    return WORK / CMSIS


def cmsis(layers, folder):
    """arm_mat_vec_mult_f32, and then the bias and the ReLU in one loop. All in one unit, so that it can be inlined."""
    root, tables, body, name = _cmsis_sources(), [], [], "x"
    for i, layer in enumerate(layers):
        for key, values in (("w", layer.weight.T), ("b", layer.bias)):
            tables.append(f"static const float {key}{i}[] = {{{','.join(f'{v!s}f' for v in np.ravel(values))}}};")
        tables.append(
            f"static const arm_matrix_instance_f32 m{i} = {{{layer.width}, {len(layer.weight)}, (float *)w{i}}};"
        )
        out, value = f"h{i}" if layer.relu else "u", "v > 0 ? v : 0" if layer.relu else "v"
        body += [f"float h{i}[{layer.width}];", f"arm_mat_vec_mult_f32(&m{i}, {name}, h{i});"]
        body.append(f"for (int j = 0; j < {layer.width}; j++) {{ float v = h{i}[j] + b{i}[j]; {out}[j] = {value}; }}")
        name = out
    start = f'#include "{root}/Source/MatrixFunctions/arm_mat_vec_mult_f32.c"'
    (folder / "cmsis.c").write_text("\n".join([start, *tables, "void subject(const float *x, float *u) {", *body, "}"]))
    return [
        folder / "cmsis.c",
        f"-I{root}/Include",
        f"-I{root}/PrivateInclude",
        "-D__GNUC_PYTHON__",
        "-DARM_MATH_LOOPUNROLL",
    ]
