"""What a checkpoint is a checkpoint of, and whether a step may go on from it."""
