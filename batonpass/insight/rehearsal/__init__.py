"""Running the engine and its activities in this process, with no worker, effect or storage."""
