"""`rhoplan-train improve`: a bundle and new episodes give a better bundle, or nothing."""
