"""The base of all that is stored."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A stored value: immutable, finite, and with no field that this release does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
