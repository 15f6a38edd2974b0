"""What a run leaves: its folder, checkpoints, logs and the model card. Only this code knows their names."""
