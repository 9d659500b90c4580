"""The explorer: the agent that gathers a simulator's episodes, and teaches the value and the prior."""
