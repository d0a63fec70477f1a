# Matrix-Game 2.0's universal model.
# Run `worldgen pull matrix-game`, or give Skywork/Matrix-Game-2.0 with --model-dir.
mode: universal
