import jax
import pytest
from flax import nnx

from credax._core.checks import InputError
from credax.data import DATA_SETS
from credax.methods import check_group_size
from credax.models import Transformer
from credax.models._parameters import split_model
from credax.papers import RECIPES, _reproduce, plan, reproduce
from credax.papers._architectures import ARCHITECTURES
from credax.papers._benchmarks import SMOL
from credax.papers._scales import chosen
from credax.training import Experiment, changed
from credax.training._compatibility import check_update
from experiments.benchmarks._drill import Updates
from tests.support import QA_OPTIONS

BENCHMARKS = {f"{k}-{x.name}": x for k, r in RECIPES.items() for x in r.benchmarks}


def parts(name, scale, **changes):
    given = {"tables": None, "arms": None, "seeds": None, "tune": False}
    return chosen(name, scale, changes=changes, **given)[1]


@pytest.mark.parametrize("name", RECIPES)
def test_every_plan_needs_no_network_data_or_weights(name, offline):
    recipe = RECIPES[name]
    assert recipe.toys and (recipe.benchmarks or recipe.lacking)
    plans = {scale: plan(name, scale=scale) for scale in recipe.scales}
    for table in recipe.benchmarks:
        assert all(DATA_SETS[x].address in plans["paper"] for x in table.data_sets)
        assert table.config.model.pretrained in plans["paper"]
        assert SMOL in plans["small"] and "- Start:" not in plans["small"]
    said = ("GB each, with mesh", "does not fit: the run needs about")
    arms = sum(len(x.arms) for x in recipe.benchmarks)
    assert sum(map(plans.get("paper", "").count, said)) == arms


@pytest.mark.parametrize("scale", ["small", "paper"])
def test_every_arms_method_suits_its_settings(scale):
    names = (k for k, x in RECIPES.items() if x.benchmarks)
    for table in (x for name in names for x in parts(name, scale)):
        for arm in table.arms:
            config, method = table.config_of(arm.name), arm.build()
            check_group_size(method, config.group_size, config.method)
            check_update(config, method)


def test_a_scale_that_is_lacking_says_why():
    with pytest.raises(InputError, match="The paper has no experiments"):
        plan("reward_and_blame", scale="paper")


def test_a_methods_option_reaches_the_arms_that_have_it():
    [toy] = parts("lapo", "toy", **{"method_options.gate": False})
    gates = {x.name: (x.options or {}).get("gate") for x in toy.arms}
    assert gates["lapo"] is False and gates["grpo"] is None
    assert all(x.better in toy.arms for x in toy.claims)
    with pytest.raises(InputError, match=r"did you mean .method_options\.gate"):
        parts("lapo", "small", **{"method_options.gat": False})


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_shape_has_its_models_parameters(name):
    shape, parameters, _ = ARCHITECTURES[name]
    whole = jax.eval_shape(lambda: split_model(Transformer(shape, rngs=nnx.Rngs(0)))[1])
    assert sum(x.size for x in whole.values()) == pytest.approx(parameters, rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_an_episode_is_as_large_as_the_plan_takes_it(name, smol, sources):
    """The longest question of the real data may be far longer than a stand-in's."""
    table = BENCHMARKS[name]
    experiment = Experiment(changed(table.config, {"model.pretrained": SMOL}))
    experiment.tokenizer = smol[1]
    spec, size = experiment.task.spec, table.episode
    limit = ARCHITECTURES[SMOL][0].max_positions
    if spec.max_length == limit:  # The model's own limit cuts it.
        assert size.context >= limit
    else:
        assert 0 <= size.context - spec.max_length < 2000, spec.max_length
    rewrites = "Qwen3" in table.config.model.pretrained and spec.max_contexts > 1
    assert size.contexts in (spec.max_contexts, spec.max_turns * rewrites)
    assert size.typical <= size.context * size.contexts


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gigpo", "graph", "counterfactual_shapley"])
def test_every_arm_of_a_toy_without_stored_results_fits_its_task(name):
    [toy] = RECIPES[name].toys
    task = Experiment(toy.setting.config).task
    for arm in toy.arms:
        arm.build().check(task)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["lapo", "capf", "taspo", "prover", "sharp", "ccpo", "dac", "marginal_pg"]
)
def test_a_small_recipe_updates_a_tiny_model(name, sources, tiny_checkpoint):
    changes = {"model.pretrained": tiny_checkpoint, "judge": "local"}
    changes |= {"judge_options": {"model": tiny_checkpoint}}
    changes |= {"task_options.max_action_tokens": 40}
    tables = [x for x in parts(name, "small", **changes) if x.config.task != "env"]
    arm = {"marginal_pg": "removal"}.get(name, name)
    (experiment := Experiment(tables[0].config_of(arm))).check()
    metrics = Updates(experiment).step()
    assert metrics["tokens/play"] > 0 and not metrics["train/skipped"]


@pytest.mark.slow
def test_the_papers_table_has_both_figures_in_a_cell(
    sources, tiny_checkpoint, tmp_path
):
    changes = {
        "model.pretrained": tiny_checkpoint,
        "task_options.retriever_url": "",
        "task_options.corpus_files": [str(tmp_path / "corpus.jsonl")],
        "task_options.prompt": QA_OPTIONS["prompt"],
        "task_options.max_searches": 0,
        "task_options.max_action_tokens": 40,
        "steps": 1,
        "batch_size": 1,
        "group_size": 2,
        "eval.episodes": 7,
    }
    (tmp_path / "corpus.jsonl").write_text('{"contents": "Lamp\\nIt shines."}\n')
    options = {"scale": "paper", "arms": ["lapo"], "changes": changes, "quiet": True}
    text = reproduce("lapo", tmp_path / "out", **options)
    [row] = [x for x in text.splitlines() if x.startswith("| LAPO")]
    cells = [x.strip() for x in row.split("|")[2:-1]]
    assert cells == ["0.000"] * 7 + [
        "0.000 (published 0.326, source 1, not comparable)"
    ]
    assert "Source 1: the abstract" in text and "You changed model.pretrained" in text
    assert "published 0.326" in (tmp_path / "out/table.tex").read_text()


def test_a_copy_of_another_size_is_taken_for_a_sample(offline, tmp_path, monkeypatch):
    monkeypatch.setenv("CREDAX_DATA", str(tmp_path))
    assert _reproduce._other_file("gsm8k_test") is None
    (copy := tmp_path / DATA_SETS["gsm8k_test"].as_downloaded).parent.mkdir()
    copy.write_bytes(bytes(419_088))
    assert _reproduce._other_file("gsm8k_test") is None
    copy.write_bytes(bytes(1000))
    assert "may be a sample" in _reproduce._other_file("gsm8k_test").text
