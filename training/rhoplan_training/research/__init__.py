"""The study, the flow replication and the frontier. Only the command line imports them."""
