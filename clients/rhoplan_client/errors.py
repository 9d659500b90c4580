"""Everything that rhoplan raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rhoplan_client.results import Plan


class RhoplanError(Exception):
    """A failure whose message is written for the user. Commands print it without a traceback."""


class BadSetting(RhoplanError, ValueError):
    """An argument of the controller that cannot work."""


class RequestError(RhoplanError):
    """The request was refused, and would be again. `status` is its HTTP status."""

    def __init__(self, detail: str, status: int = 422) -> None:
        super().__init__(detail)
        self.detail, self.status = detail, status


class Unavailable(RhoplanError):
    """No answer this time: the server is unreachable, full or failing. Another try may work."""

    def __init__(self, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after_s = retry_after_s


class Timeout(Unavailable):
    """The reply did not come in time."""


class PlanExhausted(RhoplanError):
    """A controller got no new plan, and has played all of its last one."""


class Infeasible(RhoplanError):
    """No plan was found that keeps the constraints. `plan` is the one that breaks them least."""

    def __init__(self, detail: str, plan: Plan) -> None:
        super().__init__(detail)
        self.plan = plan
