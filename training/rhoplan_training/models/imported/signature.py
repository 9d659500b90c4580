"""Which columns each of a graph's inputs takes, and which of its outputs are the answer."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

import onnx

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.models.imported.reading import model_nodes

REALS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
RECURRENT = 'See "Recurrent models" in docs/import.md'

_OBSERVATION_WORDS = {"obs", "observation", "state"}
_ACTION_WORDS = {"act", "action", "control", "ctrl", "command", "cmd"}
_DISTURBANCE_WORDS = {"disturbance", "dist", "exogenous", "exog", "tvp", "weather", "forecast"}
# A letter says which is which only beside its partner: `a, b` are any two inputs.
_OBSERVATION_LETTERS, _ACTION_LETTERS = {"x", "s", "y"}, {"u", "a"}
_DISTURBANCE_LETTERS = {"d", "w"}
_ANSWER_WORDS = {"next", "mean", "mu", "pred", "prediction", "delta", "rate", "derivative"}
_SPREAD_WORDS = {"var", "variance", "logvar", "std", "stddev", "logstd", "sigma", "scale", "cov", "uncertainty"}
_OTHER_WORDS = _SPREAD_WORDS | {"reward", "cost", "value", "done", "prob", "logprob"}


class Contract(NamedTuple):
    """What a graph must take and give."""

    observations: tuple[str, ...]
    actions: tuple[str, ...]  # None, for a prior.
    gives: str  # In words.
    results: tuple[str, ...]
    inputs: tuple[str, ...] = ()  # The columns in the graph's own order, if the user gave that.
    output: str | None = None
    delta: bool = False
    disturbances: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.observations + self.actions + self.disturbances


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: tuple[int, ...]  # Of one row, so without the batch's axis.
    batch_axis: int | None  # None if rows follow each other in a flat array, or there is only one.
    kind: int = onnx.TensorProto.FLOAT
    columns: tuple[int, ...] = ()  # Of `Contract.columns`; or, for an output, of the results.

    @property
    def width(self) -> int:
        return math.prod(self.shape)


class Inputs(NamedTuple):
    ports: list[Port]
    batch: int | None  # The only number of rows that the graph takes, if it has one.


def bind_inputs(model: onnx.ModelProto, contract: Contract) -> Inputs:
    weights = {tensor.name for tensor in model.graph.initializer}
    declared = [each for each in model.graph.input if each.name not in weights]
    nodes = model_nodes(model)
    read = {name for node in nodes for name in node.input} | {each.name for each in model.graph.output}
    if len(declared) > 1 + bool(contract.actions) + bool(contract.disturbances):  # Such as the time in f(t, x, u).
        named = {*contract.columns, *(each.name for each in declared if _role(each.name) or _is_felt(each.name))}
        declared = [each for each in declared if each.name in read or each.name in named]
    for each in declared:
        if (kind := each.type.tensor_type.elem_type) not in REALS:
            raise RhoplanError(
                f"its input {quote(each.name)} has the type {onnx.TensorProto.DataType.Name(kind)}: "
                "export it with float32 or float64 inputs"
            )
    shapes = [_shape(each) for each in declared]
    has_steps = any(len(shape) > 2 for shape in shapes)
    is_recurrent = any(node.op_type in ("LSTM", "GRU", "RNN", "Loop") for node in nodes)  # Keras may write a Loop.
    passes_state = len(declared) > 1 and len(model.graph.output) > 1
    if any(len(shape) > 2 and shape.count(None) > 1 for shape in shapes) or (
        has_steps and is_recurrent and not passes_state
    ):
        raise RhoplanError(
            "it takes a sequence, and would forget the past at every decision. Export one step, which takes its "
            f"hidden state as an input and gives the new one as an output. {RECURRENT}"
        )
    fixed = [shape for shape in shapes if None not in shape]
    batches = dict.fromkeys([*(shape[0] for shape in fixed[:1] if len(shape) > 1), 1]) if fixed else [None]
    layouts = [Inputs([_port(each, batch) for each in declared], batch) for batch in batches]
    for ports, batch in layouts:
        if bound := _bind(ports, contract):
            return Inputs(bound, batch)
    for ports, _ in layouts if passes_state and contract.actions and not contract.inputs else ():
        _refuse_hidden_state(ports, contract)
    found = " and ".join(
        f"{quote(each.name)} ({', '.join(str(size or 'any') for size in shape)})"
        for each, shape in zip(declared, shapes, strict=True)
    )
    wanted = f"observations (rows, {len(contract.observations)})"
    if contract.actions:
        felt = f" and disturbances (rows, {len(contract.disturbances)})" * bool(contract.disturbances)
        wanted += f" and actions (rows, {len(contract.actions)}){felt}, apart or joined"
    if contract.actions and sum(port.width for port in layouts[0].ports) == len(contract.columns):
        wanted += ". Check --observation and --action, or list the columns in the graph's own order with --inputs"
    raise RhoplanError(f"it takes {found or 'no input'}, and must take {wanted}")


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """None is a free size, which exporters mark by a name, by nothing, or by -1."""
    if not value.type.tensor_type.HasField("shape"):
        return [None, None]
    return [each.dim_value if each.dim_value > 0 else None for each in value.type.tensor_type.shape.dim]


def _port(value: onnx.ValueInfoProto, batch: int | None) -> Port:
    """A width that is left free is -1."""
    shape = _shape(value)
    axis = shape.index(None) if None in shape else shape.index(batch) if batch in shape else None
    row = tuple(size or -1 for at, size in enumerate(shape) if at != axis)
    return Port(value.name, row if axis is not None or batch == 1 else (0,), axis, value.type.tensor_type.elem_type)


def _bind(ports: list[Port], contract: Contract) -> list[Port] | None:
    """By the user's order, or else by names, by widths, and last by position."""
    if contract.disturbances:
        return _bind_disturbances(ports, contract)
    size, total = len(contract.observations), len(contract.columns)
    acting = _acting(ports, contract)
    if len(ports) <= 2:
        widths = [total] if len(ports) == 1 else [total - size if acts else size for acts in acting]
        ports = [each._replace(shape=(n,)) if each.width < 0 else each for each, n in zip(ports, widths, strict=False)]
    if sum(port.width for port in ports) != total or min(port.width for port in ports) < 1:
        return None
    if contract.inputs or len(ports) == 1:
        order = [contract.columns.index(name) for name in contract.inputs or contract.columns]
        ends = accumulate(port.width for port in ports)
        return [
            port._replace(columns=tuple(order[end - port.width : end])) for port, end in zip(ports, ends, strict=True)
        ]
    named = [_column(port, contract) for port in ports]
    left = [[at for at in columns if at not in named] for columns in (range(size), range(size, total))]
    bound = []
    for port, column, acts in zip(ports, named, acting, strict=True):
        if column is not None:
            bound.append(port._replace(columns=(column,)))
        else:
            bound.append(port._replace(columns=tuple(left[acts][: port.width])))
            del left[acts][: port.width]
    return None if any(left) else bound


def _bind_disturbances(ports: list[Port], contract: Contract) -> list[Port] | None:
    """They have inputs of their own, or else follow the actions."""
    without = contract._replace(disturbances=())
    first, count = len(without.columns), len(contract.disturbances)
    felt = _felt(ports, contract)
    if len(felt) == 1 and felt[0].width < 0:
        ports = [port._replace(shape=(count,)) if port is felt[0] else port for port in ports]
        felt = _felt(ports, contract)
    rest = [port for port in ports if port not in felt]
    if contract.inputs or sum(port.width for port in felt) != count or not rest:
        return _bind(ports, without._replace(actions=contract.actions + contract.disturbances))
    if not (bound := _bind(rest, without)):
        return None
    named = [_column(port, contract) for port in felt]
    left = [at for at in range(first, first + count) if at not in named]
    for port, column in zip(felt, named, strict=True):
        columns = (column,) if column is not None else tuple(left.pop(0) for _ in range(port.width))
        bound.append(port._replace(columns=columns))
    return sorted(bound, key=lambda each: [port.name for port in ports].index(each.name))


def _felt(ports: list[Port], contract: Contract) -> list[Port]:
    """The inputs that take only disturbances: by their names, or else the last of three or more."""
    own = [port for port in ports if port.name in contract.disturbances and abs(port.width) == 1]
    unknown = [port for port in ports if port.name not in contract.columns and not _role(port.name)]
    if named := own + [port for port in unknown if _is_felt(port.name)]:
        return named
    if len(ports) < 3:
        return []
    if letters := [port for port in unknown if _words(port.name) & _DISTURBANCE_LETTERS]:
        return letters[-1:]
    unknown = [port for port in unknown if not _words(port.name) & (_OBSERVATION_LETTERS | _ACTION_LETTERS)] or unknown
    count = len(contract.disturbances)
    if fitting := [port for port in unknown if port.width in (count, -1)]:
        return fitting[-1:]
    return unknown[-count:] if all(port.width == 1 for port in ports) else []


def _is_felt(name: str) -> bool:
    return bool(_words(name) & _DISTURBANCE_WORDS)


def _column(port: Port, contract: Contract) -> int | None:
    """The one that it is named after."""
    return contract.columns.index(port.name) if port.width == 1 and port.name in contract.columns else None


def _acting(ports: Sequence[Port], contract: Contract) -> list[bool]:
    """Whether each input takes actions."""
    size, count = len(contract.observations), len(contract.actions)
    columns = [_column(port, contract) for port in ports]
    roles = [_role(port.name) if at is None else "actions" if at >= size else "observations"
             for port, at in zip(ports, columns, strict=True)]  # fmt: skip
    if "actions" in roles or not count:
        return [role == "actions" and count > 0 for role in roles]
    unknown = [at for at, role in enumerate(roles) if not role]
    letters = [at for at in unknown if _words(ports[at].name) & _ACTION_LETTERS]
    if len(ports) > 2 or not any(_words(port.name) & _OBSERVATION_LETTERS for port in ports):
        letters = []
    fitting = [at for at in unknown if ports[at].width == count]
    if len(ports) > 2 and all(port.width == 1 for port in ports):
        chosen = unknown[-count:]
    elif len(ports) > 2:
        chosen = fitting if len(fitting) == 1 else []
    else:
        chosen = (letters or fitting or unknown)[-1:]
    return [at in chosen for at in range(len(ports))]


def _role(name: str) -> str | None:
    observes, acts = (bool(_words(name) & words) for words in (_OBSERVATION_WORDS, _ACTION_WORDS))
    return None if observes == acts else "actions" if acts else "observations"


def _words(name: str) -> set[str]:
    """`serving_default_nextStates:0` has `next` and `state`."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return words | {word.removesuffix("s") for word in words if len(word) > 3}


def _refuse_hidden_state(ports: list[Port], contract: Contract) -> None:
    """If some of the inputs take every column, the rest are a state. The options that make it columns are named."""
    sizes = (3, 2, 1) if contract.disturbances else (2, 1)
    for some in (each for size in sizes for each in combinations(ports, size)):
        if len(some) == len(ports) or not (bound := _bind(list(some), contract)):
            continue
        names = {port.name: [contract.columns[at] for at in port.columns] for port in bound}
        hidden = [port for port in ports if port.name not in names]
        if any(port.width < 1 or _role(port.name) == "actions" for port in hidden):
            continue
        added = [f"hidden_{at}" for at in range(sum(port.width for port in hidden))]
        for port, end in zip(hidden, accumulate(port.width for port in hidden), strict=True):
            names[port.name] = added[end - port.width : end]
        raise RhoplanError(
            f"it has a hidden state, {' and '.join(quote(port.name) for port in hidden)}. Make that part of the "
            f"observation, with --observation {','.join([*contract.observations, *added])} "
            f"--inputs {','.join(name for port in ports for name in names[port.name])} "
            f"and step it with your own network after each decision. {RECURRENT}"
        )


def bind_outputs(outputs: Sequence[Port], inputs: Sequence[Port], contract: Contract) -> tuple[list[Port], str | None]:
    """Those that hold the results, or none; and a warning, if only their order said which."""
    width = len(contract.results)
    if whole := [port for port in outputs if port.width == width]:
        ranks = [_unlikeliness(port.name, contract) for port in whole]
        best = [port for port, rank in zip(whole, ranks, strict=True) if rank == min(ranks)]
        doubt = f"has {len(best)} outputs that could be {contract.gives}, and the first, {quote(best[0].name)}, is used"
        return [best[0]._replace(columns=tuple(range(width)))], doubt if len(best) > 1 else None
    by_input = [(port.name, tuple(at for at in port.columns if at < width)) for port in inputs if contract.actions]
    by_column = [(name, (at,)) for at, name in enumerate(contract.results)]
    for parts in (by_input, by_column):
        if bound := _bind_parts(outputs, [(name, columns) for name, columns in parts if columns], contract):
            return bound, None
    return [], None


def _unlikeliness(name: str, contract: Contract) -> int:
    words = _words(name)
    answers = _ANSWER_WORDS | (_OBSERVATION_WORDS if contract.actions else _ACTION_WORDS)
    return 2 if words & _OTHER_WORDS else 0 if words & answers else 1


def _bind_parts(outputs: Sequence[Port], parts: list[tuple[str, tuple[int, ...]]], contract: Contract) -> list[Port]:
    """An output for each part: one that bears its name, as `next_h` and `hn` do, or else the next that is as wide."""
    left = [port for port in outputs if _unlikeliness(port.name, contract) < 2]
    bound: dict[str, Port] = {}
    for by_name in (True, False):
        for name, columns in parts:
            stem = re.escape(re.sub(r"(_in|_?0)$", "", name))
            pattern = rf"(next_?|new_?|d|delta_?)?{stem}(_?(next|new|out|dot|n|1))?" if by_name else ".*"
            fitting = [port for port in left if port.width == len(columns) and re.fullmatch(pattern, port.name, re.I)]
            if fitting and name not in bound:
                left.remove(fitting[0])
                bound[name] = fitting[0]._replace(columns=columns)
    return list(bound.values()) if len(bound) == len(parts) else []
