"""The PyTorch side of worldgen: trainer, reference model, games, judges and speed baselines."""
