"""Episodes: collected in a simulator or read from logs, and stored as a data set."""
