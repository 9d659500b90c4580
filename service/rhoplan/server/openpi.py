"""The openpi policy protocol's messages: msgpack maps, in which a numpy array is a map with bytes keys."""

import math
import re
from typing import Any

import msgpack
import numpy as np

from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.errors import InvalidRequest, TooLarge, quote

MAX_VALUES = 32_768  # In the keys that are read. Each costs Python's time, and msgpack fits one in a byte.

_STATE_KEYS = ("observation/state", "state")
_OPTIONS = [name for name in PlanRequest.model_fields if name not in ("model", "observation")]
_NUMERIC = re.compile(r"[<>|=]?([iu][1248]|f[248])")
_MAX_NESTING = 3  # A history or a reference is a list of objects of lists.


def unpack_request(data: bytes) -> PlanRequest:
    """The state and any of `/plan`'s options. Other keys, such as images and the prompt, are left unread."""
    try:
        message = msgpack.unpackb(data)
    except (ValueError, msgpack.UnpackException) as error:
        raise InvalidRequest(f"the message is not one msgpack map with text keys ({type(error).__name__})") from None
    if not isinstance(message, dict):
        raise InvalidRequest(f"the message is a msgpack {type(message).__name__}; expected a map")
    state = next((key for key in _STATE_KEYS if key in message), None)
    if state is None:
        found = ", ".join(quote(key) for key in list(message)[:10]) or "none"
        raise InvalidRequest(f"the message has no 'observation/state' or 'state'; its keys are {found}")
    reader = _Reader()
    options = {name: reader.plain(message[name], name) for name in _OPTIONS if name in message}
    return PlanRequest.parse({"observation": reader.plain(message[state], state), **options})


def pack_reply(reply: PlanReply) -> bytes:
    """The client's chunk broker slices each array by step, so `actions` is the only one: the rest are lists."""
    # float64, because rounding to float32 could step over a hard bound.
    actions = np.repeat(np.array(reply.actions, dtype="<f8"), reply.action_repeat, axis=0)
    timing = reply.timing
    return msgpack.packb(
        {
            "actions": {b"__ndarray__": True, b"data": actions.tobytes(), b"dtype": "<f8", b"shape": actions.shape},
            "server_timing": {"infer_ms": timing.compute_ms, "queue_ms": timing.queue_ms},
            "compute": reply.compute.model_dump(exclude={"exits"}),  # A client's msgpack takes no numbers as keys.
            **reply.model_dump(mode="json", exclude={"action", "actions", "timing", "compute"}),
        }
    )


class _Reader:
    """Turns the values of one message into plain lists and numbers."""

    def __init__(self) -> None:
        self._values = 0

    def plain(self, value: Any, field: str, nesting: int = 0) -> Any:
        if not isinstance(value, (dict, list)):
            return value
        if isinstance(value, dict) and b"__ndarray__" in value:
            return self._array(value, field)
        if isinstance(value, dict) and b"__npgeneric__" in value:
            _dtype(value, field)
            value = value.get(b"data")
            if not isinstance(value, (int, float)):
                raise InvalidRequest(f"{field} has a numpy scalar whose data is not a number")
            return value
        if nesting == _MAX_NESTING:
            raise InvalidRequest(f"{field} is nested more than {_MAX_NESTING} deep")
        self._spend(len(value))
        if isinstance(value, list):
            return [self.plain(each, field, nesting + 1) for each in value]
        return {key: self.plain(each, field, nesting + 1) for key, each in value.items()}

    def _array(self, packed: dict[Any, Any], field: str) -> Any:
        dtype, shape, data = _dtype(packed, field), packed.get(b"shape"), packed.get(b"data")
        if not isinstance(shape, list) or len(shape) > 2 or any(type(size) is not int or size < 0 for size in shape):
            raise InvalidRequest(f"{field} has an array whose shape is not a list of at most two sizes")
        self._spend(math.prod(max(size, 1) for size in shape))  # A shape of (10**9, 0) has no bytes, and many rows.
        needed = math.prod(shape) * dtype.itemsize
        if not isinstance(data, bytes) or len(data) != needed:
            found = len(data) if isinstance(data, bytes) else 0
            raise InvalidRequest(f"{field} has {found:,} bytes of data, and {dtype} of shape {shape} needs {needed:,}")
        return np.frombuffer(data, dtype).reshape(shape).tolist()

    def _spend(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise TooLarge(f"the message has more than {MAX_VALUES:,} values in its state and options")


def _dtype(packed: dict[Any, Any], field: str) -> np.dtype[Any]:
    name = packed.get(b"dtype")
    if not isinstance(name, str) or not _NUMERIC.fullmatch(name):
        found = quote(name) if isinstance(name, str) else "none"
        raise InvalidRequest(f"{field} has the dtype {found}; expected integers or floats, such as '<f4'")
    return np.dtype(name)
