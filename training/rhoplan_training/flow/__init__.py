"""The entry point of the flow replication, which is in `research.flow`."""
