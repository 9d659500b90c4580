"""Small ONNX graphs with known answers, and bundles imported from them."""

import numpy as np
import onnx
import onnx.parser

from commands import train

A = np.array([[1.0, 0.3], [0.0, 0.9]])
B = np.array([[0.05], [0.4]])
FLAGS = {"--observation": "x,v", "--action": "u", "--action-low": -2, "--action-high": 2, "--period": 0.3}


def write_graph(path, body, inputs="float[rows, 2] s, float[rows, 1] u", outputs="float[rows, 2] next", **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> plant ({inputs}) => ({outputs}) {{ {body} }}'
    )
    for name, value in weights.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def linear_graph(path, a=A, b=B, offset=(0.0, 0.0), **signature):
    body = "free = MatMul(s, a) forced = Gemm(u, b, c) next = Add(free, forced)"
    return write_graph(path, body, a=np.transpose(a), b=np.transpose(b), c=offset, **signature)


def import_arguments(folder, *graphs, **flags):
    merged = FLAGS | {f"--{name.replace('_', '-')}": value for name, value in flags.items()}
    return ["import", *graphs, "--out", folder, *(part for pair in merged.items() for part in pair)]


def imported(folder, *graphs, **flags):
    train(*import_arguments(folder, *graphs, **flags))
    return folder


def simulate(start, actions, a=A, b=B):
    states = [np.asarray(start, float)]
    for action in actions:
        states.append(a @ states[-1] + b @ action)
    return np.array(states[1:])


def unicycle(folder, **flags):
    """Steps of 0.1 s, at a speed `v` and a rate of turn `w` within ±1."""
    body = """x, y, yaw = Split<axis = 1, num_outputs = 3>(s) v, w = Split<axis = 1, num_outputs = 2>(u)
        c = Cos(yaw) n = Sin(yaw) dx = Mul(v, c) dy = Mul(v, n) rates = Concat<axis = 1>(dx, dy, w)
        moves = Mul(rates, dt) next = Add(s, moves)"""
    signature = "float[rows, 3] s, float[rows, 2] u", "float[rows, 3] next"
    graph = write_graph(folder.with_suffix(".onnx"), body, *signature, dt=0.1)
    names = {"observation": "x,y,yaw", "angle": "yaw", "action": "v,w"}
    return imported(folder, graph, **names, action_low=-1, action_high=1, period=0.1, **flags)


def drive(controller, start, decisions):
    """A true unicycle's last state, and its last action."""
    state = np.array(start, float)
    for _ in range(decisions):
        speed, turn = action = controller.act(state)
        state += 0.1 * np.array([speed * np.cos(state[2]), speed * np.sin(state[2]), turn])
    return state, action
