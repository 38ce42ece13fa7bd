import numpy as np
import pytest
from scipy.stats import chisquare

import relmkit as rk
from relmkit.passes.generate import Continuation, Sampling


def test_a_sample_depends_on_its_seed_and_not_on_its_neighbours(toy):
    prompts = [f"story {n}" for n in range(150)]
    many = toy.generate(prompts, max_tokens=12, seed=3)
    assert [toy.generate(prompts[i], max_tokens=12, seed=3) for i in (0, 77)] == [many[0], many[77]]
    assert toy.generate(prompts[::-1], max_tokens=12, seed=3) == many[::-1]
    assert toy.generate(prompts, max_tokens=12, seed=4) != many
    assert len(set(toy.generate(["same"] * 5, max_tokens=12, temperature=2))) > 1


def test_each_prompt_can_have_its_own_dose(toy):
    v, doses, options = np.arange(64) / 32 - 1, [-4, 0, 4], {"max_tokens": 12, "seed": 1}
    together = toy.steer(2, v, doses).generate(["same"] * 3, **options)
    assert together == [toy.steer(2, v, dose).generate("same", **options) for dose in doses]
    assert len(set(together)) == 3
    with pytest.raises(rk.RelmError, match="3 vectors for 2 prompts"):
        toy.steer(2, v, doses).generate(["a", "b"])


def test_each_prompt_can_have_its_own_direction(toy):
    arrows, doses = np.random.default_rng(0).normal(size=(3, 64)), [2, -1, 3]
    together = toy.steer(2, arrows, doses, positions=slice(2, None)).logprobs(["same"] * 3)
    for row, arrow, dose in zip(together, arrows, doses, strict=True):
        alone = toy.steer(2, arrow, dose, positions=slice(2, None)).logprobs(["same"])
        np.testing.assert_allclose(row, alone[0], atol=1e-4)
    with pytest.raises(rk.RelmError, match="3 vectors for 2 prompts"):
        toy.steer(2, arrows).generate(["a", "b"])
    with pytest.raises(rk.RelmError, match="one a prompt"):
        toy.steer(2, arrows, [1, 2])
    found = [rk.Direction(arrow, 2, 1.0, 0 * arrow, "heads") for arrow in arrows]
    assert toy.steer(2, found).interventions[0].component == "heads"


def test_repeats_of_a_prompt_keep_their_luck_when_some_of_them_stop_early(toy):
    v, options = np.arange(64) / 32 - 1, {"max_tokens": 20, "seed": 1, "stop": list("abcdefgh")}
    prompts, doses = ["same", "other"] * 6, np.linspace(-4, 4, 12)
    together = toy.steer(2, v, doses).generate(prompts, ids=True, **options)
    assert len({len(ids) for ids in together[::2]}) > 1
    for ids, prompt, dose in zip(together, prompts, doses, strict=True):
        assert [ids] == toy.steer(2, v, dose).generate([prompt], ids=True, **options)


def test_samples_follow_the_nucleus_at_the_temperature():
    sampling, generator = Sampling(1, 0.5, 0.9, 0, []), np.random.default_rng(0)
    logits = 0.5 * np.log(np.float32([0.05, 0.5, 0.15, 0.3]))
    counts = np.bincount([sampling.pick(logits[None], [generator])[0] for _ in range(3800)])
    assert counts[0] == 0
    assert chisquare(counts[1:], [2000, 600, 1200]).pvalue > 0.01


@pytest.mark.parametrize("top_p", [0, 1])
def test_the_ends_of_top_p(top_p):
    sampling, generator = Sampling(1, 1.0, top_p, 0, []), np.random.default_rng(0)
    picks = {sampling.pick(np.float32([[0, 1, 0.5]]), [generator])[0] for _ in range(100)}
    assert picks == ({0, 1, 2} if top_p else {1})


def test_a_character_or_a_stop_string_can_span_tokens():
    text = Continuation()
    going = [text.add(0, bytes([byte]), ["終り".encode()]) for byte in "é😀終り".encode()]
    assert going == [True] * 11 + [False]
    assert text.decoded() == "é😀"
    text.add(0, "語".encode()[:2], [])
    assert text.decoded() == "é😀"


def test_a_real_model_stops_where_told_and_writes_whole_characters(model):
    greedy = {"temperature": 0, "max_tokens": 12}
    assert model.generate("1, 2, 3,", stop=["9", ", 6"], **greedy) == " 4, 5"
    assert len(model.tokens("猫")) > 1
    echo = model.generate("猫と猫と猫と猫と猫と", **greedy)
    assert echo.startswith("猫と") and "\ufffd" not in echo
    answer = model.generate("Say hi.", chat=True, temperature=0, max_tokens=200)
    assert answer and "<|im_end|>" not in answer


def test_a_full_context_is_reported_and_the_text_kept(model):
    small = rk.llm(model.path, context_length=12)
    with pytest.warns(UserWarning, match="12 tokens filled up.*prompt 0"):
        text = small.generate("1, 2, 3,", temperature=0, max_tokens=10**9)
    assert text == model.generate("1, 2, 3,", temperature=0, max_tokens=5)


@pytest.mark.parametrize(
    "bad", [{"max_tokens": 0}, {"temperature": -1}, {"top_p": 2}, {"seed": -1}, {"stop": ""}]
)
def test_bad_settings_are_named(toy, bad):
    with pytest.raises(rk.RelmError, match=f"(?i){next(iter(bad))}"):
        toy.generate("a", **bad)
