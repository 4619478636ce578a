"""Every rule on an empty axis, and its gradient where all values tie."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credax

# Each argument's axes. A mark in front makes it a mask (?) or integers (#).
RULES = {
    "abseeker_advantages": "BGT",
    "abseeker_weights": "BGT",
    "attrimem_advantages": "BG BGTK",
    "capf_advantages": "BG ?BGT",
    "ccpo_advantages": "BG BG",
    "ccpo_bonus_advantages": "BG BG",
    "ccpo_voting_advantages": "BG BGN",
    "coma_advantages": "BNK BNK #BN",
    "copes_advantages": "BNG",
    "dac_generator_rewards": "?BG ?BGK ?BGK",
    "difference_rewards": "B BN",
    "dr_grpo_advantages": "BG",
    "gae": "BT BT",
    "gigpo_advantages": "BGT #BGT",
    "graph_advantages": "BGT #BGT #BGT #BGT",
    "lookahead_advantages": "BGTK BGTK #BGT #BGTK ?BGTK",
    "grpo_advantages": "BG",
    "iapo_advantages": "BG BGT ?BGTT",
    "igpo_advantages": "BG BGT",
    "igpo_gains": "BGK",
    "ilr_rewards": "BNG",
    "lapo_advantages": "BG BGT ?BGT",
    "lapo_process_credit": "BGT ?BGT",
    "message_rewards": "BN #BT BT",
    "monte_carlo_advantages": "BT BTK",
    "mt_grpo_advantages": "BG BGT",
    "reinforce_pp_advantages": "BT",
    "reinforce_pp_baseline_advantages": "BG ?BGT",
    "rerun_estimates": "BT BT ?BT BT",
    "rerun_probabilities": "BT BT BT B",
    "returns_to_go": "BT",
    "rloo_advantages": "BG",
    "s3r1_recall_gains": "#BTK #BN",
    "scribe_rewards": "B BT",
    "sepo_advantages": "BG BG BG",
    "sharp_advantages": "BG BGN",
    "skillrise_advantages": "BGT ?BGT",
    "spader_advantages": "BGT",
    "spader_rewards": "BG ?BGTK",
    "tally_advantages": "BG BGT",
    "taspo_advantages": "BG BGT",
    "taspo_shifts": "BTK BTK",
    "turn_rloo_advantages": "BGT",
    "whiten": "BT",
}
SIZES = {"B": 2, "G": 4, "T": 3, "N": 2, "K": 2}


def tied(name, value=0.5, **sizes):
    def array(axes):
        shape = [(SIZES | sizes)[x] for x in axes.lstrip("?#")]
        return jax.device_put(np.full(shape, {"?": True, "#": 0}.get(axes[0], value)))

    return list(map(array, RULES[name].split()))


def switches(rule):
    """The defaults, and each boolean option turned over."""
    options = inspect.signature(rule).parameters.values()
    return [{}, *({x.name: not x.default} for x in options if type(x.default) is bool)]


@pytest.mark.parametrize("name", RULES)
def test_an_empty_axis_gives_a_result_of_the_right_shape(name):
    rule = getattr(credax, name)
    for axis in set(RULES[name]) & set("BGT"):
        first, *_ = jax.tree.leaves(jax.eval_shape(rule, *tied(name, **{axis: 8})))
        results = jax.tree.leaves(rule(*tied(name, **{axis: 0})))
        assert results[0].shape == tuple(0 if x == 8 else x for x in first.shape)
        assert all(np.isfinite(x).all() for x in results), axis


@pytest.mark.parametrize("name", RULES)
def test_ties_have_a_finite_gradient(name):
    rule = getattr(credax, name)
    for options in switches(rule):

        def total(arguments, options=options):
            first, *_ = jax.tree.leaves(rule(*arguments, **options))
            return (first.ravel() * jnp.arange(first.size)).sum()

        gradient = jax.jit(jax.grad(total, allow_int=True))
        for value in (0.5, 0.0):
            found = gradient(tied(name, value))
            assert all(np.isfinite(x).all() for x in found if x.dtype == "float32")


@pytest.mark.parametrize(
    "name", ["gigpo_advantages", "graph_advantages", "skillrise_advantages"]
)
def test_memory_grows_in_proportion_to_a_groups_turns(name):
    def memory(turns):
        program = jax.jit(getattr(credax, name)).lower(*tied(name, G=8, T=turns))
        return program.compile().memory_analysis().temp_size_in_bytes

    assert memory(500) < 12 * memory(50)
