"""Each check rejects every small change to its solution, and accepts other right answers."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from tests.mutants import mutants
from tests.notebook_runs import book
from tools.chapters import run
from tools.chapters.source import paths

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", [path.stem for path in paths()])]

# The only mutants that may pass: each gives the solution's result, for the reason beside it.
HARMLESS = {
    # Of the column's two values, this one sorts last or first.
    "ex-first-look-accuracy": ["rows.label == 'positive' -> rows.label >= 'positive'"],
    "ex-controls-letters": ["data.split == 'development' -> data.split <= 'development'"],
    "ex-transfer-repair": ["said.form == 'plain' -> said.form >= 'plain'"],
    # The product is even.
    "ex-auc-ranks": ["n_pos * (n_pos + 1) / 2 -> n_pos * (n_pos + 1) // 2"],
    # A fold may be scored twice, and all three arguments have one length.
    "ex-anatomy-lab-loop": ["np.unique(fold) -> fold", "len(y) -> len(x)", "len(y) -> len(fold)"],
    # The two counts change places.
    "ex-transfer-cues": ["table.label == label -> table.label != label"],
    # No text lies exactly on the limit.
    "ex-doses-loops": ["texts.surprise < limit -> texts.surprise <= limit"],
}

# A check trusts its solution, so each function is held to a result found another way.
KNOWN = {
    "ex-first-look-accuracy": "my_accuracy(pd.DataFrame({'layer': [1, 1, 1, 2],"
    " 'label': 'positive', 'probability': [0.9, 0.6, 0.4, 0.1]}), 1), 2 / 3",
    "ex-tracing-last": "my_last(np.arange(5), pd.DataFrame({'prompt_id': [0, 0, 0, 1, 1],"
    " 'position': [0, 1, 2, 0, 1]})), [2, 4]",
    "ex-auc-ranks": "my_auc(words, y), won + tied / 2",
    "ex-anatomy-lab-loop": "my_out_of_fold(np.c_[[3, 1, 7, 2, 5, 4]], np.array([True, False] * 3),"
    " np.array([2, 0, 1, 1, 0, 2])), [13.5, 2, 10.5, 3, 10, 18]",
    "ex-grouped-scaling": "np.diff(my_scores((x := tr.matrix(fit.selected_layer).astype(float))"
    "[fit.audit.partition != 'test'], x, fit.coef())),"
    " np.diff(np.log((p := fit.predict(x)) / (1 - p)))",
    "ex-transfer-cues": "[len(my_cues(data)), my_cues(pd.DataFrame({'text': ['a b a', 'a b d'],"
    " 'label': ['true', 'false']})) == {'a', 'd'}], [0, True]",
    "ex-steering-direction": "np.hstack(my_direction(np.array([[4, 4], [4, 8], [1, 2]]),"
    " np.array([True, True, False]))), [0.6, 0.8, 5]",
    "ex-doses-rank": "my_p(-5, np.array([1, -6, 5, 2])), 3 / 5",
    "ex-reading-kl": "my_kl(np.log([[0.5, 0.5]]), np.log([[0.99, 0.01]])), [1.6145]",
    "ex-necessity-project": "my_project(np.array([[3, 4]]), np.array([0.6, 0.8]), 2), [[1.2, 1.6]]",
    "ex-attention-softmax": "my_weights(np.log([[2, 5], [1, 3]])), [[1, 0], [0.25, 0.75]]",
    "ex-replication-shares": "my_shares(np.array([[3, 0], [0, 1], [-1, 1]]), np.array([2, 1]),"
    " np.array([1, 0])), [1.5, 0.5, 0]",
    "ex-own-size": "my_gigabytes(500, 20, 3, 600), 0.072",
}

# Right answers that draw differently from the solution, or give another type.
ALSO_RIGHT = {
    "ex-auc-sources": """
def my_draw(groups, rng):
    names = list(dict.fromkeys(groups))
    picks = rng.integers(len(names), size=len(names))
    return [row for pick in picks for row, name in enumerate(groups) if name == names[pick]]
""",
    "ex-anatomy-lab-kinds": """
scored = dev.assign(score=np.asarray(oof[best_layer]))
my_kinds = scored.groupby("kind").apply(lambda rows: rk.auc(rows.score, rows.label))
""",
    "ex-grouped-split": """
def my_holdout(groups, n_test, rng):
    drawn = rng.permutation(sorted(set(groups)))[:n_test]
    return [name in drawn for name in groups]
""",
    "ex-controls-shuffle": """
def my_shuffle(labels, groups, rng):
    label = dict(zip(groups, labels))
    donor = dict(zip(label, rng.permutation(list(label))))
    return [label[donor[name]] for name in groups]
""",
    "ex-transfer-repair": """
centred = said.log_odds - said.groupby("form").log_odds.transform("median")
my_scores = np.where(said.form == "plain", centred, -centred) / 2
""",
}


class Reached(Exception):
    """The chapter has run as far as its last exercise with a check."""


@cache
def exercises_of(name):
    """Each checked exercise, and the variables that a reader with no model has on reaching it."""
    chapter = book()[name]
    text = chapter.path.read_text("utf-8")
    lines = {e: text[: text.index(f"#{e.id} ")].count("\n") for e in chapter.exercises if e.check}
    found = {}

    def keep(cell, *_):
        ahead = [exercise for exercise, line in lines.items() if line > cell.line]
        if not ahead:
            raise Reached
        found.update({exercise: dict(execute.call_args.args[1]) for exercise in ahead})

    with (
        patch.dict("os.environ", RELM_DEMO_MODEL="none", MPLBACKEND="Agg"),
        patch.object(run, "execute", wraps=run.execute) as execute,
        suppress(Reached),
    ):
        run.run_chapter(name, report=keep)
    assert found.keys() == lines.keys()
    return found.items()


def after(code, variables):
    namespace = {**variables, "np": np, "pd": pd}
    exec(code, namespace)
    return namespace


def test_no_mutant_passes(name):
    passed, allowed = set(), set()
    for exercise, variables in exercises_of(name):
        key = replace(exercise.key, wrong=[])  # Naming the slip takes time, and changes no verdict.
        key.mark(after(key.solution, variables))
        assert mutants(key.solution)
        allowed |= {(exercise.id, change) for change in HARMLESS.get(exercise.id, [])}
        for change, code in mutants(key.solution):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                key.mark(after(code, variables))
                passed.add((exercise.id, change))
    assert not sorted(passed - allowed)


def test_solutions_and_other_right_answers(name):
    for exercise, variables in exercises_of(name):
        if exercise.id in KNOWN:
            got, want = eval(KNOWN[exercise.id], after(exercise.key.solution, variables))
            np.testing.assert_allclose(got, want, atol=1e-3, err_msg=exercise.id)
        if exercise.id in ALSO_RIGHT:
            exercise.key.mark(after(ALSO_RIGHT[exercise.id], variables))
