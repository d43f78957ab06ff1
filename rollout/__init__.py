"""The translator between environments and models: prompts in, parsed moves out."""
