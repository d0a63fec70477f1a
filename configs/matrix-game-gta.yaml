# Matrix-Game 2.0's model of driving in GTA.
# Run `worldgen pull matrix-game-gta`, or give Skywork/Matrix-Game-2.0 with --model-dir.
mode: gta_drive
