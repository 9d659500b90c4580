"""Everything that rhoplan raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rhoplan_client.results import Plan

NO_FINITE_SCORE = "no_finite_score"


class RhoplanError(Exception):
    """A failure whose message is written for the user. Commands print it without a traceback."""


class BadSetting(RhoplanError, ValueError):
    """An argument of the controller that cannot work."""


class RequestError(RhoplanError):
    """The request was refused, and would be again. `status` is its HTTP status.

    `errors` lists the fields at fault, each with a JSON `pointer`, such as "/history/3", and a `detail`. The pointer
    "" is the whole request. A cause that a program may want to tell from others also has a `code`.
    """

    def __init__(self, detail: str, status: int = 422, errors: Iterable[dict[str, str]] = ()) -> None:
        super().__init__(detail)
        self.detail, self.status, self.errors = detail, status, list(errors)

    @property
    def fields(self) -> set[str]:
        """The request's own fields that are at fault, such as "history"."""
        return {each["pointer"].split("/")[1] for each in self.errors if each["pointer"].startswith("/")}

    @property
    def no_finite_score(self) -> bool:
        """Whether the request was well formed, but no plan from its observation could be scored."""
        return any(each.get("code") == NO_FINITE_SCORE for each in self.errors)


class Unavailable(RhoplanError):
    """No answer this time: the server is unreachable, full or failing. Another try may work."""

    def __init__(self, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.retry_after_s = retry_after_s


class Timeout(Unavailable):
    """The reply did not come in time."""


class PlanExhausted(RhoplanError):
    """A controller got no new plan, and has played all of its last one."""


class Doubtful(RhoplanError):
    """The model cannot be trusted here. `plan` is what it made all the same, and its `warnings` say why."""

    def __init__(self, detail: str, plan: Plan) -> None:
        super().__init__(detail)
        self.plan = plan


class Infeasible(RhoplanError):
    """No plan was found that keeps the constraints. `plan` is the one that breaks them least."""

    def __init__(self, detail: str, plan: Plan) -> None:
        super().__init__(detail)
        self.plan = plan
