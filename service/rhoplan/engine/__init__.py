"""Requests, presets and limits: what the routes, `rhoplan.load` and calibration all call."""
