"""The model handle. Its methods say what each call means, and `passes/` does the work."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from relmkit import checks
from relmkit.edits import build, control_vectors
from relmkit.edits.interventions import Intervention
from relmkit.errors import InputError
from relmkit.files import PathLike
from relmkit.inputs import Answers, Integers, Layers, Prompts, Where, Words
from relmkit.passes import attention, attribute, generate, predict, score, tokens, trace
from relmkit.passes.handle import Handle
from relmkit.passes.prompts import is_one, listed, one_each
from relmkit.traces.hold import Trace


class Model:
    """A handle on a loaded model and a stack of interventions. Make one with `rk.llm`.

    Handles are cheap and never change: `steer` and the like return new ones that share the
    weights. They can be used from several threads, and pickle as their source and edits.

    Every call takes one prompt or several. A prompt is a string, a list of token ids, or a
    conversation: a list of dicts with a `role` and its `content`.

    Attributes
    ----------
    n_layers, n_heads, hidden_size, context_length : int
    architecture, dtype : str
    path : Path
        The file that runs, which may be a widened copy in the cache.
    exact, has_chat_template : bool
    interventions : tuple
        The edits, in the order they were added.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle: Handle | None = handle
        self.interventions, facts = handle.edits, handle.backend.facts
        self.path, self.architecture, self.dtype = facts.path, facts.architecture, facts.dtype
        self.n_layers, self.hidden_size = facts.n_layers, facts.hidden_size
        self.context_length, self.exact = facts.context_length, facts.exact
        self.has_chat_template, self.n_heads = facts.has_chat_template, facts.n_heads

    @property
    def handle(self) -> Handle:
        """The backend and the edits, as a pass takes them."""
        if self._handle is None:
            raise InputError("This model handle is closed. Load the model again with rk.llm().")
        return self._handle

    def __repr__(self) -> str:
        edits = "".join(f"\n  {edit} {edit.note}".rstrip() for edit in self.interventions)
        shape = f"{self.architecture}, {self.n_layers} layers of {self.hidden_size} units"
        return f"<Model {self.path.name}: {shape}>{edits}"

    def close(self) -> None:
        """Give up this handle. The weights are freed once no open handle shares them."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tokens(self, prompts: Prompts, *, chat: bool = False) -> pd.DataFrame:
        """Exactly what the model is fed, as `prompt_id, position, token_id, token, start, end`.

        In a string prompt a token stands for `prompt[start:end]`. Others have no such place.

        Examples
        --------
        >>> m.tokens("A fine film.").end.tolist()
        [1, 6, 11, 12]
        """
        return self.handle.run(tokens.tokens, prompts, chat=chat)

    def trace(
        self,
        prompts: Prompts,
        *,
        layers: Layers | None = None,
        positions: Where = "last",
        pool: str | None = None,
        components: Words = "residual",
        chat: bool = False,
        memory_limit: float | None = None,
    ) -> Trace:
        """Record the model's activations on each prompt.

        Parameters
        ----------
        layers : int or sequence of int, optional
            Layer k is the stream after k blocks, and 0 the input. By default 1 to `n_layers`.
        positions : "last", "all", "mean", "reply", int, sequence of int, slice or table
            Negative numbers count from the end. "reply" is the assistant's closing turn. A table
            has `prompt_id` and `position`. A prompt's rows are in rising position.
        pool : "mean", optional
            Average each prompt's chosen positions; `positions="mean"` averages them all. Position
            0 and any other massive token are left out, except at layer 0 or if there is no other.
        components : str or sequence of str
            "residual", or what a block adds to it: "attn_out" and "mlp_out". Inside those, "heads"
            has the heads' outputs side by side, and "neurons" the MLP's hidden activations.
        chat : bool
            Wrap each prompt in the model's chat template.
        memory_limit : int, optional
            Bytes past which the trace spills to disk. By default a quarter of the memory.

        Examples
        --------
        >>> tr = m.trace(["A fine film.", "A dull film."], layers=[10, 20])
        >>> tr.matrix(20).shape
        (2, 576)
        """
        return self.handle.run(
            trace.trace,
            prompts,
            layers=layers,
            positions=positions,
            pool=pool,
            components=components,
            chat=chat,
            memory_limit=memory_limit,
        )

    def logits(
        self, prompts: Prompts, *, top: int = 20, layer: int | None = None, chat: bool = False
    ) -> pd.DataFrame:
        """The `top` likeliest next tokens: `prompt_id, rank, token_id, token, logit, prob`.

        Rank 1 is the likeliest. With `layer`, this is the logit lens: that layer's stream goes
        straight through the final norm and the output head.

        Examples
        --------
        >>> top = m.logits("The capital of France is", top=5, layer=24)
        """
        return self.handle.run(predict.logits, prompts, top=top, layer=layer, chat=chat)

    def logprobs(self, prompts: Prompts, *, chat: bool = False) -> np.ndarray:
        """Next-token log-probabilities, as a float32 array of prompts × vocabulary.

        Examples
        --------
        >>> m.logprobs(["The film was", "The meal was"]).shape
        (2, 49152)
        """
        return self.handle.run(predict.logprobs, prompts, chat=chat)

    def generate(
        self,
        prompts: Prompts,
        *,
        max_tokens: int = 64,
        temperature: float = 0.8,
        top_p: float = 0.95,
        seed: int | None = None,
        stop: Words | None = None,
        chat: bool = False,
        ids: bool = False,
    ) -> Any:
        """Continue each prompt: one text for one prompt, a list for several.

        Parameters
        ----------
        max_tokens : int
            If the context fills first, the text so far is returned with a warning.
        temperature : float
            0 always takes the likeliest token.
        top_p : float
            Sample from the likeliest tokens that together have this probability.
        seed : int, optional
            A sample depends only on the seed and its own prompt, so a repeated prompt
            repeats its sample. Vary the seed, or leave it out, to get several.
        stop : str or sequence of str, optional
            End the text just before any of these.
        chat : bool
            Wrap each prompt in the model's chat template.
        ids : bool
            Give the token ids of the prompt and its continuation, to trace or score as they are.

        Examples
        --------
        >>> reply = m.generate("Describe your morning.", chat=True, seed=1)
        """
        made = self.handle.run(
            generate.generate,
            prompts,
            max_tokens=max_tokens,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            stop=stop,
            ids=ids,
            chat=chat,
        )
        return made[0] if is_one(prompts) else made

    def score(
        self, prompts: Prompts, continuations: Prompts | None = None, *, chat: bool = False
    ) -> pd.DataFrame:
        """How likely each token is: `prompt_id, position, token_id, token, logprob`.

        There is a row for every token but the first that is fed or, with `continuations`, only
        for theirs. A continuation is one text or one for each prompt. It is joined on as it is,
        so mind its leading space, and edits treat its tokens as generated ones.

        Examples
        --------
        >>> m.score(["The soup was", "The soup were"], " cold").logprob.is_monotonic_decreasing
        True
        """
        prompts = listed(prompts)
        if continuations is not None:
            continuations = one_each(continuations, len(prompts), "continuation")
        return self.handle.run(score.score, prompts, continuations=continuations, chat=chat)

    def attention(
        self,
        prompts: Prompts,
        *,
        layers: Layers | None = None,
        heads: Integers | None = None,
        chat: bool = False,
    ) -> pd.DataFrame:
        """Where heads look: `prompt_id, layer, head, name, query, key, weight`.

        The token at position `query` gives this share of its attention to the one at `key`. `name`
        is the head as papers write it, counting blocks from 0: "9.6" is head 6 of layer 10.

        Examples
        --------
        >>> len(m.attention("The cat sat", layers=19, heads=6))
        6
        """
        return self.handle.run(attention.attention, prompts, layers=layers, heads=heads, chat=chat)

    def attribute(self, prompts: Prompts, *, answers: Answers, chat: bool = False) -> pd.DataFrame:
        """Each part's direct share of a log-odds: `prompt_id, layer, part, head, name, effect`.

        `answers` are as for `compare`, and of one token each. A `part` is the "embedding", a
        "head", an "mlp", a "bias", or an "edit" of the residual or of `attn_out`. A prompt's rows
        sum to its log-odds. What a part does by way of later layers is credited to those.

        Examples
        --------
        >>> shares = m.attribute("The capital of France is", answers=("Paris", "Rome"))
        >>> top = shares.nlargest(3, "effect")
        """
        return self.handle.run(attribute.attribute, prompts, answers=answers, chat=chat)

    def steer(
        self,
        layer: int,
        direction: ArrayLike,
        coef: ArrayLike = 1.0,
        *,
        positions: Where = "all",
        component: str | None = None,
        heads: Integers | None = None,
    ) -> Self:
        """A new handle that adds `coef * direction` to the residual stream at `layer`.

        A direction has length one, so count `coef` in its `gap`. Give one `coef` and one
        `direction`, or one for each prompt, so that one call can generate every dose and control.

        Parameters
        ----------
        positions : "all", "last", "reply", int, sequence of int, slice or table
            As for `trace`, here as in every edit. "all", "reply" and an open-ended slice include
            generated tokens; "last" is the prompt's last.
        component : str, optional
            Edit this in place of the residual: "attn_out", "mlp_out", "heads" or "neurons". A
            direction that was found in one of the last two is applied there.
        heads : int or sequence of int, optional
            Edit only these heads' units of "heads". Values still have its full width.

        Examples
        --------
        >>> d = fit.direction(20)
        >>> text = m.steer(20, d, 2 * d.gap).generate("The meal was", max_tokens=8)
        """
        site = self._site(layer, positions, component or build.home(direction), heads)
        return self._with(build.steer(site, direction, coef))

    def ablate(
        self,
        layer: int,
        units: Integers | None = None,
        value: ArrayLike = 0.0,
        *,
        positions: Where = "all",
        component: str | None = None,
        heads: Integers | None = None,
    ) -> Self:
        """A new handle that pins `units` at `layer` to one value, or to a value each.

        With `heads` or a `component`, leaving out `units` pins them all.

        Examples
        --------
        >>> units = [3, 141, 59]
        >>> averaged = m.ablate(20, units, tr.matrix(20).mean(axis=0)[units])
        >>> silenced = m.ablate(19, heads=[6])
        """
        site = self._site(layer, positions, component, heads)
        return self._with(build.ablate(site, units, value))

    def project(
        self,
        layer: int,
        direction: ArrayLike,
        value: float | None = None,
        *,
        positions: Where = slice(1, None),
        component: str | None = None,
        heads: Integers | None = None,
    ) -> Self:
        """A new handle that pins the coordinate along `direction` at `layer` to `value`.

        The coordinate is the dot product with the direction scaled to length one. By default
        it is pinned to that of the direction's `center`, so a bare vector needs a `value`.
        The first token is spared by default, as its huge norm serves another purpose.

        Examples
        --------
        >>> without = m.project(20, fit.direction(20))
        """
        site = self._site(layer, positions, component or build.home(direction), heads)
        return self._with(build.project(site, direction, value))

    def patch(
        self,
        layer: int,
        values: ArrayLike,
        *,
        positions: Where = "last",
        component: str | None = None,
        heads: Integers | None = None,
    ) -> Self:
        """A new handle that replaces the stream at `layer` with `values`.

        They are a vector, or a row for each prompt, or a row for each row of a table of positions.

        Examples
        --------
        >>> donor = m.trace("The film was great", layers=20, positions="all")
        >>> top = m.patch(20, donor.matrix(20), positions=donor.rows).logits("The film was awful")
        """
        site = self._site(layer, positions, component, heads)
        return self._with(build.patch(site, values))

    def load_control_vector(self, path: PathLike, coef: float = 1.0) -> Self:
        """A new handle steered by a llama.cpp control-vector file, such as repeng writes."""
        handle = self
        for layer, vector in control_vectors.load(path, self.n_layers, self.hidden_size).items():
            handle = handle.steer(layer, vector, coef)
        return handle

    def save_control_vector(self, path: PathLike) -> None:
        """Write this handle's steers as a file for llama.cpp's `--control-vector`.

        The format holds only steers at all positions from layer 2 up; anything else is refused.
        """
        control_vectors.save(path, self.handle.edits, self.architecture)

    def _site(
        self, layer: int, positions: Where, component: str | None, heads: Integers | None
    ) -> build.Site:
        layer = checks.integer(layer, "layer", 1, self.n_layers)
        if component is None:
            component = "residual" if heads is None else "heads"
        width = self.handle.backend.facts.width(layer, component)
        return build.Site.of(layer, component, positions, width, heads, self.n_heads)

    def _with(self, edit: Intervention) -> Self:
        return type(self)(replace(self.handle, edits=(*self.interventions, edit)))
