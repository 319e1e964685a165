import torch

from trainer.engine.ranks import join_world


def test_idle_gpus_are_mentioned(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    with join_world():
        assert "Using 1 of 4 GPUs" in capsys.readouterr().err
