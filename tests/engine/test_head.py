"""Our own output head gives the logits that llama.cpp's does."""

import numpy as np
import pytest

import relmkit as rk
from relmkit.engine import head
from tests import tiny

PROMPTS = [f"{n} little prompts" for n in range(9)]


def with_and_without(m, monkeypatch):
    """Log-probabilities by our head, which must really have run, and by llama.cpp's."""
    calls, multiply = [], head._multiply
    monkeypatch.setattr(head, "_multiply", lambda *given: calls.append(multiply(*given)))
    ours = m.logprobs(PROMPTS)
    assert calls
    monkeypatch.setattr(head, "is_ours", lambda *_: False)
    return ours, m.logprobs(PROMPTS)


@pytest.mark.parametrize("name", [name for name in tiny.TRACEABLE if name != "gemma2"])
def test_an_uneven_vocabulary(name, tmp_path, monkeypatch):
    with rk.llm(tiny.tiny_model(tmp_path, name), dtype="f16", threads=1) as m:
        np.testing.assert_allclose(*with_and_without(m, monkeypatch), atol=2e-5)


@pytest.mark.slow
def test_gpt2(model, monkeypatch):
    with rk.llm("gpt2", dtype="f16") as m:
        np.testing.assert_allclose(*with_and_without(m, monkeypatch), atol=3e-4)


def test_capped_logits_are_left_to_llama_cpp(tmp_path):
    with rk.llm(tiny.tiny_model(tmp_path, "gemma2"), dtype="f16") as m:
        assert not head.is_ours(m.handle.runtime.weights, None, 100)
