"""Poses episodes to be scored again: with only some of their turns, or with a hint."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from credax.games import Turns, before_answer
from credax.rollout._generators import Generator
from credax.rollout._policy import Policy
from credax.tasks import Gold, Task, ask_task
from credax.trajectory import PER_TOKEN, Tokens, Trajectory, join, keep_only


@jax.jit
@jax.vmap
def answer_contexts(
    episode: Trajectory, gold: Gold, keep: jax.Array
) -> tuple[Tokens, jax.Array]:
    """The last turn's context under `[M, T]` masks, and each mask's first equal."""
    last = jnp.maximum(episode.turn_mask.sum() - 1, 0)
    row = episode.context[last]
    shown = before_answer(episode.turn_mask, episode.info["answered"])
    parts = jnp.arange(-1, len(shown))[:, None]
    sizes = (episode.token_mask[row] & (episode.turn[row] == parts)).sum(-1)
    turns = Turns(episode.tokens[row], sizes * jnp.append(True, shown))
    # A turn has at least one token, so each blank adds at most its width less one.
    width = len(turns.ids) + len(shown) * max(len(gold.blank.ids) - 1, 0)
    width += len(gold.lead_in.ids)
    # A context that was written anew may end with words that ask for the answer.
    asking = (episode.turn[row] == last) & ~shown[last]
    asking &= jnp.arange(len(asking)) < episode.turn_starts[last]
    lead_in = join(keep_only(episode.tokens[row], asking), gold.lead_in)
    contexts = jax.vmap(lambda x: turns.context(x, lead_in, gold.blank, width))
    _, first, inverse = jnp.unique(keep, True, True, axis=0, size=len(keep))
    return contexts(keep), first[inverse.ravel()]


def hinted_log_prob(
    generator: Generator,
    policy: Policy,
    task: Task,
    trajectory: Trajectory,
    guides: Trajectory,
    wanted: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Scores in the episodes' own layout, `[B, G, C, L]`, and the tokens read."""
    episodes, guides, wanted = jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[2:]), (trajectory, guides, wanted)
    )
    prompts = ask_task(task, "hint", episodes, guides)
    hinted, shift = _with_prompt(episodes, prompts)
    scores, read = generator.action_log_probs(policy, task, hinted, wanted)
    places = jnp.arange(episodes.tokens.shape[-1]) + shift[:, None, None]
    scores = jnp.take_along_axis(scores, places, -1, mode="clip")
    scores = jnp.where(episodes.action_mask, scores, 0.0)
    return scores.reshape(trajectory.tokens.shape), read


@jax.jit
@jax.vmap
def _with_prompt(episode: Trajectory, prompt: Tokens) -> tuple[Trajectory, jax.Array]:
    """The episode after another prompt, and how far that moves its turns.

    A later context gets what the new prompt has in place of their common start.
    """
    length, first = episode.tokens.shape[-1], episode.tokens[0]
    in_old = episode.token_mask[0] & (episode.turn[0] < 0)
    shift = prompt.length - in_old.sum()
    changed = in_old & (first != prompt.ids[jnp.arange(length) + shift])
    end = jnp.where(changed, jnp.arange(length) + 1, 0).max().clip(-shift)
    common = (episode.tokens == first).cumprod(-1).sum(-1, keepdims=True)
    places = jnp.arange(length + len(prompt.ids))
    in_prompt = places < jnp.minimum(end, common) + shift
    # A context's first place says all but the token of each place in the new prompt.
    source = jnp.where(in_prompt, 0, places - shift)
    fields: dict[str, Any] = {
        name: jnp.take_along_axis(
            getattr(episode, name), source, -1, "fill", -1 if name == "turn" else 0
        )
        for name in PER_TOKEN
    }
    fields["tokens"] = jnp.where(
        in_prompt, jnp.pad(prompt.ids, (0, length)), fields["tokens"]
    )
    return dataclasses.replace(episode, **fields), shift
