"""Each peer's C for a list of dense layers, behind one function: void subject(const float *, float *)."""

import subprocess
import sys
from pathlib import Path

import emlearn
import numpy as np
import onnx
from emlearn.net import c_generate_net_loadable
from onnx import helper, numpy_helper

from benchmarks.common import source_of

CMSIS = "cmsisdsp", "1.10.3"  # the Python wrapper, which holds CMSIS-DSP as it was after its release 1.16.2
Q15_FULL = 30_000  # counts, which leaves a little room under the largest
np.seterr(all="warn", under="ignore")  # importing emlearn makes them all raise


def onnx_mlp(layers, path):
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
    model = onnx_mlp(layers, folder / "core.onnx")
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


def cmsis(layers, folder):
    """arm_mat_vec_mult_f32, and then the bias and the ReLU in one loop. All in one unit, so that it can be inlined."""
    tables, body, name = [], [], "x"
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
    return _cmsis_unit(folder, "f32", "float", tables, body)


def _cmsis_unit(folder, kind, ctype, tables, body):
    root, path = source_of(*CMSIS), folder / f"cmsis_{kind}.c"
    start = f'#include "{root}/Source/MatrixFunctions/arm_mat_vec_mult_{kind}.c"'
    path.write_text("\n".join([start, *tables, f"void subject(const {ctype} *x, {ctype} *u) {{", *body, "}"]))
    return [
        path,
        f"-I{root}/Include",
        f"-I{root}/PrivateInclude",
        f"-I{Path(__file__).parent}",
        "-DARM_MATH_LOOPUNROLL",
    ]


def cmsis_q15(layers, folder, inputs):
    """arm_mat_vec_mult_q15, scaled for these inputs. Also the counts in a unit of an input, and of an output."""
    tables, body, name, h = [], [], "x", inputs
    first = scale = Q15_FULL / np.abs(h).max()
    for i, layer in enumerate(layers):
        product = h @ layer.weight
        h = (product + layer.bias).clip(0 if layer.relu else None)
        gain = min(1 / np.abs(layer.weight).max() * Q15_FULL / 2**15, Q15_FULL / scale / np.abs([product, h]).max())
        shift = max(0, int(np.log2(Q15_FULL / (scale * gain * np.abs(h).max()))))
        weights, biases = np.rint(layer.weight.T * gain * 2**15), np.rint(layer.bias * scale * gain)
        for ctype, key, values in (("q15_t", "w", weights), ("q31_t", "b", biases)):
            listed = ",".join(map(str, values.astype(int).ravel()))
            tables.append(f"static const {ctype} {key}{i}[] __ALIGNED(4) = {{{listed}}};")
        shape = f"{layer.width}, {len(layer.weight)}"
        tables.append(f"static const arm_matrix_instance_q15 m{i} = {{{shape}, (q15_t *)w{i}}};")
        out, value = f"h{i}" if layer.relu else "u", "v > 0 ? v : 0" if layer.relu else "v"
        body += [f"q15_t h{i}[{layer.width}] __ALIGNED(4);", f"arm_mat_vec_mult_q15(&m{i}, {name}, h{i});"]
        added = f"q31_t v = (h{i}[j] + b{i}[j]) * {2**shift};"
        body.append(f"for (int j = 0; j < {layer.width}; j++) {{ {added} {out}[j] = {value}; }}")
        name, scale = out, scale * gain * 2**shift
    return _cmsis_unit(folder, "q15", "q15_t", tables, body), first, scale
