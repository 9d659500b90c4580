"""A contender that needs a process of its own, and works only when it is asked."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def worker(module: str, function: str, environment: Mapping[str, str]) -> Iterator[Callable[..., Any]]:
    """That function, called in another process. Its arguments and results are JSON."""
    command = [sys.executable, "-m", __name__, module, function]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as child:

        def call(*arguments: Any) -> Any:
            print(json.dumps(arguments), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline() or sys.exit(f"the process that runs {function} has ended"))

        yield call


if __name__ == "__main__":
    from importlib import import_module

    served = getattr(import_module(sys.argv[1]), sys.argv[2])
    for line in sys.stdin:
        print(json.dumps(served(*json.loads(line))), flush=True)
