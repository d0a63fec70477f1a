"""The PyTorch side of worldgen: reference model, Pong game, judge and speed baselines."""
