"""Controllers for the drone's figure of eight, as a user would write them in other libraries."""
