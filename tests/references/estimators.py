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


def turn_gae(turn_rewards, turn_values, gamma_turn, lam_turn):
    lasts = ([turn[-1] for turn in turns] for turns in (turn_rewards, turn_values))
    by_turn = token_gae(*lasts, gamma_turn, lam_turn)
    return [each for each, turn in zip(by_turn, turn_values, strict=True) for _ in turn]


def mixed_gae(turn_rewards, turn_values, lam, gamma_turn, lam_turn, mix):
    rewards, values = ([x for turn in turns for x in turn] for turns in (turn_rewards, turn_values))
    rates = []
    for turn in turn_values:
        rates += [(1, lam)] * (len(turn) - 1) + [(gamma_turn, lam_turn)]
    discounted, advantage, following = [], 0.0, 0.0
    for reward, value, (discount, trace) in reversed([*zip(rewards, values, rates, strict=True)]):
        advantage = reward + discount * following - value + discount * trace * advantage
        discounted, following = [advantage, *discounted], value
    plain = token_gae(rewards, values, 1, lam)
    return [mix * a + (1 - mix) * b for a, b in zip(discounted, plain, strict=True)]
