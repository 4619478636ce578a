"""How `crew`'s demonstrator acts: a method for each kind of turn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from credax.tasks._teams._cast import IDLE, PASS, Words
from credax.trajectory import Tokens


class View(NamedTuple):
    """What a role knows. `PASS` pads."""

    clues: jax.Array
    heard: jax.Array  # Each turn's output, if it was shown, `[T, width]`.
    speakers: jax.Array  # The token that names each turn's role.
    may_abstain: jax.Array
    cooperates: jax.Array
    deserved: jax.Array  # Whether the share that it rates is large.

    @property
    def tokens(self) -> jax.Array:
        return jnp.append(self.clues, self.heard)


class Habits(NamedTuple):
    words: Words
    sloppiness: float
    laziness: float

    def message(self, key: jax.Array, view: View) -> Tokens:
        luck = jax.random.uniform(key, (2, self.words.slots))
        lazy = luck[0] >= 1 - self.laziness
        return self._claims(jnp.where(lazy, -1, self._beliefs(luck, view)))

    def answer(self, key: jax.Array, view: View) -> Tokens:
        """Guesses what it does not know, or half the time abstains, if it may."""
        words, (belief_key, guess_key, doubt_key) = self.words, jax.random.split(key, 3)
        beliefs = self._beliefs(jax.random.uniform(belief_key, (2, words.slots)), view)
        guesses = jax.random.randint(guess_key, beliefs.shape, 0, words.digits)
        unsure = (words.last_said(words.fact, view.tokens) < 0).any()
        abstains = view.may_abstain & unsure & jax.random.bernoulli(doubt_key)
        return self._claims(
            jnp.where(abstains, -1, jnp.where(beliefs < 0, guesses, beliefs))
        )

    def search(self, key: jax.Array, view: View) -> Tokens:
        """Looks for the first of the slots that it knows least about."""
        words, luck = self.words, jax.random.uniform(key)
        facts, rumours, told = self._last_said(view)
        slot = (2 * (facts >= 0) + (rumours >= 0) + (told >= 0)).argmin()
        query = jnp.where(luck < self.sloppiness, words.skim, words.ask) + slot
        rests = (luck >= 1 - self.laziness) | (facts >= 0).all()
        return self._word(jnp.where(rests, IDLE, query))

    def choose(self, key: jax.Array, view: View) -> Tokens:
        """Takes the answer that best fits its own facts; or, if careless, any."""
        words = self.words
        facts = words.spell(words.claim, words.last_said(words.fact, view.clues))
        fits = (jnp.isin(view.heard, facts) & (view.heard != PASS)).sum(-1)
        luck = jax.random.uniform(key, (1 + len(fits),))
        merit = fits * (luck[0] >= self.sloppiness + self.laziness) + luck[1:]
        spoke = (view.heard != PASS).any(-1)
        return self._word(view.speakers[jnp.where(spoke, merit, -1).argmax()])

    def rate(self, key: jax.Array, view: View) -> Tokens:
        share = jnp.where(view.deserved, 6, 2) + jax.random.randint(key, (), -1, 2)
        return self._word(self.words.share + share)

    def _beliefs(self, luck: jax.Array, view: View) -> jax.Array:
        """A digit for each slot, or -1. Against a fact, a claim wins only at times."""
        fact, rumour, told = self._last_said(view)
        misled = (fact < 0) | ((luck[0] < self.sloppiness) & (rumour >= 0))
        yields = (fact < 0) | (luck[1] < jnp.where(view.cooperates, 0.7, 0.3))
        return jnp.where(yields & (told >= 0), told, jnp.where(misled, rumour, fact))

    def _last_said(self, view: View) -> list[jax.Array]:
        kinds = self.words.fact, self.words.rumour, self.words.claim
        return [self.words.last_said(kind, view.tokens) for kind in kinds]

    def _claims(self, digits: jax.Array) -> Tokens:
        return Tokens(
            self.words.spell(self.words.claim, digits), jnp.int32(len(digits))
        )

    def _word(self, token: jax.Array) -> Tokens:
        return Tokens(jnp.zeros(self.words.slots, int).at[0].set(token), jnp.int32(1))
