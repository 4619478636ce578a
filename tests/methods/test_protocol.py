import dataclasses

import jax
import numpy as np
import pytest

from credax import methods
from credax.methods import (
    PPO,
    Shuffled,
    TurnRLOO,
)
from credax.models import split_model
from credax.tasks import Hops
from credax.training import Trainer
from credax.training._update._state import keeps_reference
from tests.methods.support import (
    close,
    listed_credit,
    listed_episodes,
)
from tests.support import SMALL_HOPS, Relay, small_config, small_qa, tiny_model


def test_shuffling_moves_credit_only_among_an_episodes_own_turns():
    plain = listed_credit(TurnRLOO(gamma=0.5))[0].turn_credit
    result = listed_credit(Shuffled(method="turn_rloo", options={"gamma": 0.5}))[0]
    close(np.sort(result.turn_credit), np.sort(plain))
    assert np.abs(result.turn_credit - plain).max() > 0.1
    close(result.advantages, listed_episodes().to_tokens(result.turn_credit))
    assert Shuffled(method=PPO()).min_group_size == 1
    with pytest.raises(ValueError, match="needs a task with gold"):
        Shuffled().check(Relay())


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (
            methods.TASPO(),
            r"with hint, which Hops lacks \(set task_options.hint_rate\)",
        ),
        (
            methods.CAPF(),
            r"with feedback, which Hops lacks \(set task_options.feedback",
        ),
        (methods.S3R1(filter=True), "filters a pool of problems, but Hops invents"),
    ],
)
def test_a_task_without_what_the_paper_needs_is_refused(method, message):
    with pytest.raises(ValueError, match=message):
        method.check(Hops())


@dataclasses.dataclass(frozen=True)
class Declared(methods.GRPO):
    wants: tuple[str, ...] = ()

    @property
    def needs(self):
        return set(self.wants)


def test_one_declaration_covers_the_task_its_facts_and_the_trainer():
    Declared(("fork", "gold", "info.useful", "reference", "task_reward")).check(Hops())
    with pytest.raises(ValueError, match="info to have novel, which Hops's lacks"):
        Declared(("info.novel",)).check(Hops())
    config = small_config(loss={"kl_weight": 0})
    for method in (own := Declared(("reference",)), Shuffled(method=own)):
        assert keeps_reference(config, method)
    assert not keeps_reference(config, Declared())


def test_an_undeclared_reference_is_refused_in_training():
    class Curious(methods.GRPO):
        def credit(self, key, state, probes, trajectory):
            probes.reference_log_prob(trajectory)

    trainer = Trainer(small_config(loss={"kl_weight": 0}), SMALL_HOPS, Curious())
    key, (backbone, params) = (
        jax.random.key(0),
        split_model(tiny_model(SMALL_HOPS.spec.vocab_size)),
    )
    state = trainer.init(key, backbone, params)
    with pytest.raises(ValueError, match='needs "reference" in its needs'):
        trainer.gather(key, backbone, state, jax.numpy.arange(2))


@pytest.mark.parametrize(
    ("protocol", "names"),
    [
        (methods.Objective, {"lca"}),
        (methods.GradientEstimate, {"copes"}),
        (methods.ImitationWeights, {"abseeker", "searchart"}),
        (methods.Evaluation, {"lca"}),
    ],
)
def test_a_method_has_a_protocol_only_by_defining_it(protocol, names):
    assert {
        n for n, cls in methods.METHODS.items() if isinstance(cls(), protocol)
    } == names


def test_the_control_filters_the_pool_if_its_method_does():
    assert methods.filters_pool(Shuffled(method=methods.S3R1(filter=True)))
    assert not methods.filters_pool(Shuffled())


def test_a_held_out_task_shares_its_data_and_a_changed_one_does_not(tokenizer):
    task = small_qa(tokenizer, feedback=True)
    assert task.held_out._retriever is task._retriever
    assert task.held_out.spec.max_length == task.spec.max_length
    assert "feedback" in task.provides - task.held_out.provides
    assert dataclasses.replace(task, top_k=1)._retriever is not task._retriever
    assert Hops().held_out != Hops()
