"""Where episodes come from: simulators and logs."""
