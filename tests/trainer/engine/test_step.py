import math
from copy import deepcopy
from functools import partial

import pytest
import torch

from schemas.shard_reader import ShardReader
from tests.support.helpers import torchrun
from tests.support.raw_gradients import raw_gradients
from tests.support.reference import assert_same_gradients, gradients, stirred_model
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine.loader import to_device
from trainer.engine.ranks import World
from trainer.engine.step import TrainStep, learning_rate_factor
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.setup import PretrainBatches
from trainer.pretraining.stream import Stream


def set_up(shards, precision="fp32", **recipe):
    build = ShardReader(str(shards))
    model = stirred_model(build.manifest.relations)
    objective = Pretraining(model, None, LossWeights())
    train_step = TrainStep(
        objective, Recipe(**recipe), RuntimeConfig(precision), World(torch.device("cpu"))
    )
    return model, train_step, PretrainBatches(Stream(build, 16, seed=0), model)


def weights(model):
    return {name: weight.detach().clone() for name, weight in model.named_parameters()}


@pytest.mark.slow
def test_two_ranks_and_micro_batches_give_the_gradients_of_one(shards, tmp_path):
    """With 4 triplets, one rank has no pair and no subgraph, and often no image."""
    cases = [(16, 1), (4, 1), (16, 3)]
    names = [f"{size}x{each}" for size, each in cases]
    environment = {"CUDA_VISIBLE_DEVICES": ""}
    torchrun(
        "tests/support/raw_gradients.py",
        shards,
        tmp_path,
        *names,
        ranks=2,
        env=environment,
        timeout=200,
    )
    for rank in range(2):
        for (size, _), steps in zip(cases, torch.load(tmp_path / f"{rank}.pt"), strict=True):
            for ours, expected in zip(steps, raw_gradients(shards, size, 1), strict=True):
                assert expected["log_scale"].abs() > 0
                assert_same_gradients(ours, expected)


def test_micro_batches_repeat_their_drop_path(shards):
    model, train_step, batches = set_up(shards, drop_path=0.5)
    pieces = [batches(0, piece, 2) for piece in range(2)]
    seeds = []
    train_step.objective.register_forward_pre_hook(lambda *_: seeds.append(torch.initial_seed()))
    train_step.backward(0, pieces)
    ours, found = gradients(model), []
    for seed, piece in zip(seeds[:2], pieces, strict=True):
        torch.manual_seed(seed)
        found.append(train_step.objective(piece))
    together = {name: torch.cat([features[name] for features in found]) for name in found[0]}
    train_step.objective.losses(together)["loss"].backward()
    assert_same_gradients(ours, gradients(model))


def test_steps_equal_plain_clipping_and_adamw(shards):
    recipe = {"drop_path": 0, "warmup_steps": 2, "tower_lr": 1e-4, "new_lr": 1e-3}
    (model, train_step, batches), (plain, other, _) = (
        set_up(shards, **recipe),
        set_up(shards, **recipe),
    )
    groups = [
        {"params": [w], "lr": 1e-4 if "towers" in n else 1e-3, "weight_decay": 0.05 * (w.ndim > 1)}
        for n, w in plain.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 2))
    for step in range(3):
        figures = train_step(step, [batches(step, 0, 1)])
        other.objective.losses(other.objective(batches(step, 0, 1)))["loss"].backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 5)
        assert norm > 5 and figures["grad_norm"].item() == pytest.approx(norm.item(), rel=1e-3)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    torch.testing.assert_close(weights(model), weights(plain), rtol=0, atol=3e-5)


def test_a_loss_that_is_not_finite_reaches_no_weight(shards):
    model, train_step, batches = set_up(shards)
    train_step(0, [batches(0, 0, 1)])
    before = weights(model)
    with model.fusion.register_forward_hook(lambda _, __, read: read * math.nan):
        assert train_step(1, [batches(1, 0, 1)])["loss"].isnan()
    torch.testing.assert_close(weights(model), before, rtol=0, atol=0)
    train_step(2, [batches(2, 0, 1)])
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("tower", ["image", "text", "both"])
def test_a_frozen_tower_stays_as_it_was(shards, tower):
    model, train_step, batches = set_up(shards, freeze=tower)
    before = weights(model)
    train_step(0, [batches(0, 0, 1)])
    moved = {name for name, weight in weights(model).items() if not weight.equal(before[name])}
    assert "fusion.marks" in moved
    assert ("towers.clip.visual.proj" in moved) == (tower == "text")
    assert ("towers.clip.token_embedding.weight" in moved) == (tower == "image")


def test_frozen_towers_teach_as_a_copy_of_them_would(shards):
    model, _, batches = set_up(shards, drop_path=0)
    objectives = [
        Pretraining(model, t, LossWeights()) for t in (deepcopy(model.towers), model.towers)
    ]
    copied, shared = (o.losses(o(batches(0, 0, 1)))["kd"].item() for o in objectives)
    assert copied > 0.1 and shared == pytest.approx(copied, rel=1e-4)


def test_bf16_is_close_to_fp32_and_keeps_fp32_weights(shards):
    found = []
    for precision in ("fp32", "bf16"):
        model, train_step, batches = set_up(shards, precision, drop_path=0)
        found.append(train_step(0, [batches(0, 0, 1)])["loss"].item())
        assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert found[0] != found[1] == pytest.approx(found[0], rel=0.02)


def test_the_scale_starts_at_30_and_is_capped_at_100(shards):
    model, train_step, batches = set_up(shards)
    assert train_step(0, [batches(0, 0, 1)])["scale"].item() == pytest.approx(30)
    model.log_scale.data.fill_(9)
    train_step(1, [batches(1, 0, 1)])
    assert model.log_scale.exp().item() == pytest.approx(100)


def test_warm_up_then_cosine():
    factors = [learning_rate_factor(step, Recipe(steps=6, warmup_steps=2)) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_step_on_cuda_never_waits_for_the_device(shards):
    build, device = ShardReader(str(shards)), torch.device("cuda")
    model, teacher = (stirred_model(build.manifest.relations, seed) for seed in (0, 1))
    objective = Pretraining(model, teacher.towers, LossWeights())
    train_step = TrainStep(objective, Recipe(), RuntimeConfig(), World(device))
    batch = to_device(PretrainBatches(Stream(build, 16, seed=0), model)(0, 0, 1), device)
    train_step(0, [batch])
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = train_step(1, [batch])["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize(("drop_path", "most"), [(0, 5), (0.1, 7)])
@pytest.mark.slow
def test_compiled_blocks_give_the_same_gradients_with_no_graph_for_each_size(
    shards, monkeypatch, drop_path, most
):
    torch.compiler.reset()
    graphs, counts = [], set()

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    (model, train_step, batches), (plain, other, _) = (
        set_up(shards, drop_path=drop_path) for _ in range(2)
    )
    model.compile_blocks()
    for step in range(4):
        for side in (train_step, other):
            side.backward(step, [batches(step, 0, 1)])
        assert_same_gradients(gradients(model), gradients(plain))
        counts.add(len(graphs))
    assert 2 <= len(graphs) <= most and len(counts) == 1
