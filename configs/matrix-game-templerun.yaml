# Matrix-Game 2.0's model of Temple Run.
# Run `worldgen pull matrix-game-templerun`, or give Skywork/Matrix-Game-2.0 with --model-dir.
mode: templerun
