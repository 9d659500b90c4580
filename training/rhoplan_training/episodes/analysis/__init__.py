"""What a log shows by regression alone, before any network is trained on it."""
