"""What is measured of a finished bundle, through the serving engine: calibration and the report."""
