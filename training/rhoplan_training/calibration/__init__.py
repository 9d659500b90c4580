calibrated = None
