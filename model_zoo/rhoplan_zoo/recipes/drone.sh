#!/bin/sh
# From the top of a checkout. The settings are the defaults, and the manifest records them.
set -e
work=$(mktemp -d)
python -m examples.record drone "$work/flight.csv"
rhoplan-train build "$work/flight.csv" --observation x,z,pitch,vx,vz,q --action throttle,pitch_cmd \
    --action-low 0,-0.6 --action-high 1,0.6 --run "$work/run" --out model_zoo/rhoplan_zoo/bundles/drone
rm -r "$work" model_zoo/rhoplan_zoo/bundles/drone/report.html
