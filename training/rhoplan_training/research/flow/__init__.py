"""The replication of "Depth on Demand": its measures, figures and page."""
