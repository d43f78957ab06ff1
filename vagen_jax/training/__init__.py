"""The `Trainer`, the stages of its step, the cold start, and the learner that they share."""
