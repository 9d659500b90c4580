#!/bin/sh
# From the top of a checkout. The settings are the defaults, and the manifest records them.
rhoplan-train flow rings --seed 0 --out model_zoo/rhoplan_zoo/bundles/rings
