"""Probes, scores, intervals and directions. This package knows arrays, never the engine.

`probe.py` checks a call, with `features.py`, `labels.py` and `splits.py`, and makes a `Plan`.
`kinds.py` holds two classes, more classes or a number as one array, which the rest all take.
`selection.py` carries the plan out at each layer, where `penalty.py` searches the fits that
`logistic.py` makes of the model in `ridge.py`. What predicts is in `fitted.py`, and `save.py`
stores it. `fit.py` adds what needs the data: tables from `report.py`, errors from `intervals.py`
and `scores.py`, and rivals from `baselines.py`.
"""
