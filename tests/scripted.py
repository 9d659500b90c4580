"""A server that plays a script, for tests of the controller."""

import json

import httpx

from rhoplan_client import Client

DOWN = httpx.ConnectError("down")
ARM = {
    "name": "arm",
    "kind": "world_model",
    "version": "1",
    "observation": {"angle": [], "speed": [2]},
    "action_names": ["torque"],
    "action_low": [-10.0],
    "action_high": [10.0],
    "action_repeat": 4,
    "period_s": 0.008,
    "angles": ["angle"],
}


def reply(*actions, horizon=None, **fields):
    """A plan of one-number actions."""
    return {
        "model": "arm",
        "version": "1",
        "action": [actions[0]],
        "actions": [[value] for value in actions],
        "action_repeat": 4,
        "history": 0,
        "source": "search",
        "stopped": "done",
        "iterations_done": 1,
        "settings": {"horizon": horizon or len(actions)},
        "compute": {"exits": {}},
        "timing": {},
        **fields,
    }


def searched(*actions, **fields):
    return reply(*actions, **{"feasible": True, **fields})


def unsearched(*actions, source):
    return reply(*actions, source=source, stopped="deadline", iterations_done=0)


def refused(detail, status=422, errors=()):
    return httpx.Response(status, json={"detail": detail, "errors": list(errors)})


def scripted(*script, model=ARM):
    """A client, and the bodies that it sends. Each entry is a reply, an exception or a ready response."""
    answers, sent = iter(script), []

    def answer(request):
        if request.url.path == "/models":
            return httpx.Response(200, json={"models": [model], "default": "arm"})
        sent.append(json.loads(request.content))
        found = next(answers)
        if isinstance(found, Exception):
            raise found
        return found if isinstance(found, httpx.Response) else httpx.Response(200, text=json.dumps(found))

    return Client(transport=httpx.MockTransport(answer)), sent


def played(controller, count, **fields):
    return [(controller.act([step], **fields)[0], controller.status) for step in range(count)]
