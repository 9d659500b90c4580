"""The two commands, run in this process so that torch is imported once."""

import contextlib
import io
import json
from unittest import mock

import pytest

import rhoplan.cli
import rhoplan_training.cli


def _run(main, arguments):
    printed = io.StringIO()
    typed = mock.patch("sys.argv", ["rhoplan", *map(str, arguments)])
    with typed, contextlib.redirect_stdout(printed), pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code, printed.getvalue()


def _succeed(main, arguments):
    code, printed = _run(main, arguments)
    assert not code, code
    return json.loads(printed) if "--json" in arguments else printed


def serve_side(*arguments):
    return _succeed(rhoplan.cli.main, arguments)


def train(*arguments):
    return _succeed(rhoplan_training.cli.main, arguments)


def refusal(command, *arguments):
    """The message of a command that must fail cleanly."""
    code, _ = _run({"rhoplan": rhoplan.cli.main, "rhoplan-train": rhoplan_training.cli.main}[command], arguments)
    assert isinstance(code, str) and code.startswith("error: "), code
    return code
