"""Cold-start data as chat JSONL: reading it, and writing it from the solver's episodes."""
