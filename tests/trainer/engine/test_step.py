import math
import os
from copy import deepcopy
from functools import partial

import pytest
import torch

from schemas.shard_reader import ShardReader
from tests.support.helpers import ROOT, torchrun
from tests.support.raw_gradients import raw_gradients
from tests.support.reference import assert_same_gradients, gradients, perturbed_model
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine.ranks import World
from trainer.engine.step import TrainStep
from trainer.engine.transfer import to_device
from trainer.model.packed import compile_blocks
from trainer.pretraining.collate import make_batch
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.stream import Stream


def batch_maker(reader, model):
    return partial(make_batch, Stream(reader, 16, seed=0), model.packer, model.config.relations)


def set_up(shards, precision="fp32", **recipe):
    """Returns a model, its TrainStep without a teacher, and a function that makes its batches."""
    reader = ShardReader(str(shards))
    model = perturbed_model(reader.manifest.relations)
    objective = Pretraining(model, None, LossWeights())
    train_step = TrainStep(
        objective, Recipe(**recipe), RuntimeConfig(precision), World(torch.device("cpu"))
    )
    return model, train_step, batch_maker(reader, model)


def weights(model):
    return {name: weight.detach().clone() for name, weight in model.named_parameters()}


@pytest.mark.slow
def test_two_ranks_and_micro_batches_give_the_gradients_of_one(shards, tmp_path):
    """With 4 triplets, one rank has no pair and no subgraph, and often no image."""
    cases = [(16, 1), (4, 1), (16, 3)]
    names = [f"{size}x{per_rank}" for size, per_rank in cases]
    script = "tests/support/raw_gradients.py"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    torchrun(script, shards, tmp_path, *names, ranks=2, env=environment, timeout=200)
    of_one_rank = {size: raw_gradients(shards, size) for size in (16, 4)}
    for rank in range(2):
        for (size, _), steps in zip(cases, torch.load(tmp_path / f"{rank}.pt"), strict=True):
            for actual, expected in zip(steps, of_one_rank[size], strict=True):
                assert expected["log_scale"].abs() > 0
                assert_same_gradients(actual, expected)


def test_gradcache_repeats_the_drop_path_of_its_first_pass(shards):
    model, train_step, batches = set_up(shards, drop_path=0.5)
    objective = train_step.objective
    micro_batches = [batches(0, index, 2) for index in range(2)]
    seeds = []
    objective.register_forward_pre_hook(lambda *_: seeds.append(torch.initial_seed()))
    train_step.backward(0, micro_batches)
    actual = gradients(model)

    outputs = []
    for seed, batch in zip(seeds[:2], micro_batches, strict=True):
        torch.manual_seed(seed)
        outputs.append(objective(batch))
    together = {name: torch.cat([features[name] for features in outputs]) for name in outputs[0]}
    objective.losses(together)["loss"].backward()
    assert_same_gradients(actual, gradients(model))


def test_steps_equal_plain_clipping_and_adamw(shards):
    recipe = {"drop_path": 0, "warmup_steps": 2, "tower_lr": 1e-4, "new_lr": 1e-3}
    model, train_step, batches = set_up(shards, **recipe)
    plain, _, _ = set_up(shards, **recipe)
    objective = Pretraining(plain, None, LossWeights())
    groups = [
        {"params": [w], "lr": 1e-4 if "towers" in n else 1e-3, "weight_decay": 0.05 * (w.ndim > 1)}
        for n, w in plain.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 2))
    for step in range(3):
        metrics = train_step(step, [batches(step)])
        objective.losses(objective(batches(step)))["loss"].backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 5)
        assert norm > 5 and metrics["grad_norm"].item() == pytest.approx(norm.item(), rel=1e-3)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    torch.testing.assert_close(weights(model), weights(plain), rtol=0, atol=3e-5)


def test_a_loss_that_is_not_finite_reaches_no_weight(shards):
    model, train_step, batches = set_up(shards)
    train_step(0, [batches(0)])
    before = weights(model)
    with model.fusion.register_forward_hook(lambda _, __, read: read * math.nan):
        assert train_step(1, [batches(1)])["loss"].isnan()
    torch.testing.assert_close(weights(model), before, rtol=0, atol=0)
    train_step(2, [batches(2)])
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("tower", ["image", "text", "both"])
def test_a_frozen_tower_stays_as_it_was(shards, tower):
    model, train_step, batches = set_up(shards, freeze=tower)
    before = weights(model)
    train_step(0, [batches(0)])
    moved = {name for name, weight in weights(model).items() if not weight.equal(before[name])}
    assert "fusion.marks" in moved
    assert ("towers.clip.visual.proj" in moved) == (tower == "text")
    assert ("towers.clip.token_embedding.weight" in moved) == (tower == "image")


def test_frozen_towers_teach_as_a_copy_of_them_would(shards):
    model, _, batches = set_up(shards, drop_path=0)

    def kd(teacher):
        objective = Pretraining(model, teacher, LossWeights())
        return objective.losses(objective(batches(0)))["kd"].item()

    copied, shared = kd(deepcopy(model.towers)), kd(model.towers)
    assert copied > 0.1 and shared == pytest.approx(copied, rel=1e-4)


def test_bf16_is_close_to_fp32_and_keeps_fp32_weights(shards):
    loss = {}
    for precision in ("fp32", "bf16"):
        model, train_step, batches = set_up(shards, precision, drop_path=0)
        loss[precision] = train_step(0, [batches(0)])["loss"].item()
        assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert loss["bf16"] != loss["fp32"]
    assert loss["bf16"] == pytest.approx(loss["fp32"], rel=0.02)


def test_the_scale_starts_at_30_and_is_capped_at_100(shards):
    model, train_step, batches = set_up(shards)
    assert train_step(0, [batches(0)])["scale"].item() == pytest.approx(30)
    model.log_scale.data.fill_(9)
    train_step(1, [batches(1)])
    assert model.log_scale.exp().item() == pytest.approx(100)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_step_on_cuda_never_waits_for_the_device(shards):
    reader = ShardReader(str(shards))
    device = torch.device("cuda")
    model, teacher = (perturbed_model(reader.manifest.relations, seed) for seed in (0, 1))
    objective = Pretraining(model, teacher.towers, LossWeights())
    train_step = TrainStep(objective, Recipe(), RuntimeConfig(), World(device))
    batch = to_device(batch_maker(reader, model)(0), device)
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
    graphs = []
    graph_counts = set()

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    model, train_step, batches = set_up(shards, drop_path=drop_path)
    plain, plain_step, _ = set_up(shards, drop_path=drop_path)
    compile_blocks(model)
    for step in range(4):
        for side in (train_step, plain_step):
            side.backward(step, [batches(step)])
        assert_same_gradients(gradients(model), gradients(plain))
        graph_counts.add(len(graphs))
    assert 2 <= len(graphs) <= most and len(graph_counts) == 1
