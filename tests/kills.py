"""Stops a stage as a kill would, just after a checkpoint."""

from rhoplan_training.support import checkpoint


class Killed(Exception):
    pass


def kill_after(monkeypatch, module, saves):
    """Checkpoint at every chance, and die after the given number of them."""
    count, save = iter(range(saves - 1, -1, -1)), checkpoint.save_checkpoint

    def dying(*arguments):
        save(*arguments)
        if next(count, None) == 0:
            raise Killed

    monkeypatch.setattr(checkpoint.SaveTimer, "due", lambda _: True)
    monkeypatch.setattr(module, "save_checkpoint", dying)
