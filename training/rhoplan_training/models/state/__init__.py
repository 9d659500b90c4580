"""The state-keeping model: the observation stays in the state, beside a memory of what came just before it."""
