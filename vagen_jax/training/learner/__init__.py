"""The one learner: it packs tokens into rows, runs the model over them, and updates it."""
