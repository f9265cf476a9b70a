"""NAME.onnx: the function NAME_net, with its scaling and clipping inside the graph."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, checker, helper, numpy_helper

from rmpcgen.network import Anchor, Dense, Gain, Network, Polar, Window
from rmpcgen.network.operations import TINY
from rmpcgen.problem.interface import Interface, Moving
from rmpcgen.records import Array
from rmpcgen.version import VERSION


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def _name(self, value: str | Array) -> str:
        if isinstance(value, str):
            return value
        held = value.astype(np.int64 if value.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(held, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def __call__(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        output = f"{kind.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [self._name(each) for each in inputs], [output], **attributes))
        return output

    def columns(self, value: str, which: Any) -> str:
        return self("Gather", value, np.array(which), axis=1)

    def clamp(self, value: str, low: str | Array, high: str | Array) -> str:
        return self("Min", self("Max", value, low), high)


def _polar(node: _Graph, polar: Polar, w: str) -> tuple[str, str]:
    length = node("Sqrt", node("Add", node("ReduceSum", node("Mul", w, w), np.array([1])), np.array(TINY)))
    d = node("Div", w, length)
    features = node("Mul", *(node.columns(d, each) for each in polar.pairs))
    if not len(polar.shape):
        return features, w
    share = node("Div", length, node("Add", length, polar.shape[:1]))
    return node("Concat", features, share, node("Min", length, polar.shape[1:]), axis=1), node("Mul", d, share)


def _move(node: _Graph, network: Network, z: str) -> str:
    h = basis = z
    for operation in network.operations:
        match operation:
            case Dense():
                h = node("Gemm", h, operation.weight, *[operation.bias][: operation.bias.size])
                h = node("Relu", h) if operation.relu else h
            case Polar():
                h, basis = _polar(node, operation, h)
            case Window():
                h = node.clamp(h, np.array(-1.0), np.array(1.0))
                largest = node("ReduceMax", node("Abs", node.columns(h, range(operation.gated))), axes=[1])
                basis = node("Relu", node("Sub", node("Add", largest, largest), np.array(1.0)))
            case Gain():
                gain = node("Reshape", h, np.array([0, operation.width, operation.n]))
                products = node("Mul", gain, node("Unsqueeze", basis, np.array([1])))
                h = node("ReduceSum", products, np.array([2]), keepdims=0)
            case Anchor():
                h = node("Mul", h, node("Sign", node("ReduceL1", z, axes=[1])))
    return h


def _moving(node: _Graph, io: Interface, moving: Moving, aim: str | None) -> tuple[str, str]:
    """What the readings add to the rest, and the limits that they move."""
    nr, first = len(io.r0), len(io.aim.scale) - moving.powers.shape[1]
    terms = [node("Identity", np.ones((1, 1)))]
    if aim:
        terms = [node("Add", node("Mul", node.columns(aim, [0]), np.array(0.0)), np.array(1.0))]
        scaled = node("Div", aim, io.aim.scale)
        for earlier, j in moving.factors:
            terms.append(node("Mul", terms[earlier], node.columns(scaled, [first + j])))
    stacked = node("Concat", *terms, axis=1)
    moved = node("MatMul", stacked, moving.rest[:, nr].T)
    for c in range(nr if aim else 0):
        moved = node(
            "Add", moved, node("Mul", node("MatMul", stacked, moving.rest[:, c].T), node.columns(str(aim), [c]))
        )
    return moved, node("MatMul", stacked, moving.clip.T) if moving.clip.size else ""


def _confined(node: _Graph, u: str, clip: str, moving: Moving, nu: int) -> str:
    if moving.has_box:
        u = node.clamp(u, node.columns(clip, range(nu)), node.columns(clip, range(nu, 2 * nu)))
    if len(moving.norm):
        radius = node.columns(clip, [len(moving.clip) - 1])
        u = node("Mul", u, node("Div", radius, node("Max", node("ReduceL2", u, axes=[1]), radius)))
    return u


def onnx_model(name: str, network: Network, io: Interface) -> bytes:
    """The input `z` has a row for each state, and the output `u` a row for each move."""
    node, nz, nr, nu = _Graph(), io.nz, len(io.aim.centre), len(io.u_low)
    measured = node.clamp(node.columns("z", range(nz)) if nr else "z", io.z_low, io.z_high)
    deviation, rest = node("Sub", measured, io.origin[:nz]), node("Identity", io.origin[nz:])
    if nr:
        v = node.clamp(node("Sub", node.columns("z", range(nz, nz + nr)), io.aim.centre), io.aim.low, io.aim.high)
        deviation = node("Sub", deviation, node("MatMul", v, io.aim.rest_map[:nz].T))
        rest = node("Add", rest, node("MatMul", v, io.aim.rest_map[nz:].T))
    if io.moving:
        moved, clip = _moving(node, io, io.moving, v if nr else None)
        deviation = node("Sub", deviation, node.columns(moved, range(nz)))
        rest = node("Add", rest, node.columns(moved, range(nz, nz + nu)))
    z = node("Div", deviation, io.scale[:nz])
    given = node("Concat", z, node("Div", v, io.aim.scale), axis=1) if network.inputs > nz else z
    move = _move(node, network, given) if network.operations else node("MatMul", z, np.zeros((nz, nu)))
    if linear := network.linear:
        move = node("Add", move, node.clamp(node("MatMul", z, linear.gain.T), -linear.bound, linear.bound))
    u = node("Add", rest, node("Mul", move, io.scale[nz:]))
    if len(io.du_low):
        previous = node.columns(measured, range(nz - nu, nz))
        u = node.clamp(u, node("Add", previous, io.du_low), node("Add", previous, io.du_high))
    if io.moving:
        u = _confined(node, node.clamp(u, io.u_low, io.u_high), clip, io.moving, nu)
    # As in NAME_net, a row with any entry that is not finite gets the operating input.
    wild = node("Cast", node("Or", node("IsNaN", "z"), node("IsInf", "z")), to=TensorProto.FLOAT)
    refused = node("Cast", node("ReduceSum", wild, np.array([1])), to=TensorProto.BOOL)
    node.clamp(node("Where", refused, io.origin[nz:], u), io.u_low, io.u_high)
    node.nodes[-1].output[0] = "u"
    ends = [
        [helper.make_tensor_value_info(key, TensorProto.FLOAT, ["batch", n])] for key, n in (("z", nz + nr), ("u", nu))
    ]
    graph = helper.make_graph(node.nodes, name, ends[0], ends[1], node.constants)
    opset = [helper.make_opsetid("", 17)]
    model = helper.make_model(
        graph, opset_imports=opset, ir_version=8, producer_name="rmpcgen", producer_version=VERSION
    )
    checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())
