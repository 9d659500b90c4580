"""Which code made a result."""

import subprocess
from pathlib import Path


def current_commit() -> str | None:
    """The commit of rhoplan's own checkout, or None for an installed copy."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    result = subprocess.run(["git", "-C", checkout, "rev-parse", "HEAD"], capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else None
