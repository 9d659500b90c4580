"""The campaign of arXiv 2607.10203: its runs, its gates, and its tables and figures."""
