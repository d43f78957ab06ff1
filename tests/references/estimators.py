"""The estimators as plain loops over one episode's generated tokens."""


def token_gae(rewards, values, gamma, lam):
    advantages = []
    for start in range(len(rewards)):
        total = 0.0
        for index in range(start, len(rewards)):
            following = values[index + 1] if index + 1 < len(values) else 0.0
            error = rewards[index] + gamma * following - values[index]
            total += (gamma * lam) ** (index - start) * error
        advantages.append(total)
    return advantages


def bi_level_gae(turn_rewards, turn_values, gamma, lam, gamma_turn, lam_turn):
    """Takes a list per turn, and returns one flat list."""
    by_turn = token_gae(
        [rewards[-1] for rewards in turn_rewards],
        [values[-1] for values in turn_values],
        gamma_turn,
        lam_turn,
    )
    advantages = []
    for rewards, values, advantage in zip(turn_rewards, turn_values, by_turn, strict=True):
        advantages += token_gae([*rewards[:-1], advantage + values[-1]], values, gamma, lam)
    return advantages
