"""The openpi policy protocol's messages: msgpack maps, in which a numpy array is a map with bytes keys."""

import math
import re
from contextlib import suppress
from itertools import chain
from typing import Any

import msgpack
import numpy as np

from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.errors import InvalidRequest, TooLarge, quote
from rhoplan.server.spelling import near_miss
from rhoplan_client import RequestError

MAX_VALUES = 32_768  # In the keys that are read. Each costs Python's time, and msgpack fits one in a byte.

_STATE_KEYS = ("observation/state", "state")
_OPTIONS = tuple(name for name in PlanRequest.model_fields if name not in ("model", "observation"))
_MAX_KEYS = 256  # Each is compared with every option's name.
_DEADLINE_KEY = msgpack.packb("deadline_ms")
_NUMERIC = re.compile(r"[<>|=]?([iu][1248]|f[248])")
_NUMBERS = {float, int}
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
    _check_keys(message)
    reader = _Reader()
    options = {name: reader.plain(message[name], name) for name in _OPTIONS if name in message}
    if isinstance(message.get("model"), str):
        options["model"] = message["model"]
    return PlanRequest.parse({"observation": reader.plain(message[state], state), **options})


def stated_deadline_ms(data: bytes) -> float:
    """For admission alone: the number after the key, found without unpacking the message."""
    if (start := data.rfind(_DEADLINE_KEY)) >= 0:
        with suppress(ValueError, msgpack.UnpackException, RequestError):
            unpacker = msgpack.Unpacker(max_buffer_size=128)
            unpacker.feed(data[start + len(_DEADLINE_KEY) :][:128])
            if isinstance(value := _Reader().plain(unpacker.unpack(), ""), (int, float)) and value > 0:
                return value
    return math.inf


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


def _check_keys(message: dict[Any, Any]) -> None:
    """A misspelt `constraints` that was left unread would give a plan that keeps none, and says it is feasible."""
    if len(message) > _MAX_KEYS:
        raise TooLarge(f"the message has {len(message):,} keys, and the limit is {_MAX_KEYS}")
    for key in message.keys() - _OPTIONS:
        text = key.decode(errors="replace") if isinstance(key, bytes) else key
        meant = near_miss(text[:40], _OPTIONS)
        is_image = meant == "depth" and isinstance(message[key], (dict, list))  # Such as `depth_0`.
        if meant and not is_image:
            raise InvalidRequest(
                f"the message's key {quote(key)} would be ignored; did you mean {meant!r}?", field=meant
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
            # The usual row, or list of rows, needs no call for each number.
            kinds = set(map(type, value))
            if kinds == {list} and nesting + 1 < _MAX_NESTING and (size := sum(map(len, value))) <= MAX_VALUES:
                kinds = set(map(type, chain.from_iterable(value)))
                self._spend(size if kinds <= _NUMBERS else 0)
            if kinds <= _NUMBERS:
                return value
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
