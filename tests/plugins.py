"""A user's own module, which configs name by import path."""

import numpy as np


def first_episode_only(experience):
    return experience.mask * (np.arange(len(experience.mask)) == 0)[:, None], None


def brevity(trajectory, dialogue):
    return -trajectory.reply.length / dialogue.config.max_reply_tokens


def last_group(totals):
    return np.arange(len(totals)) == len(totals) - 1


def episodes(trajectory, dialogue):
    return len(trajectory.ids)


def one_number(*_):
    return 1.0


def not_finite(*_):
    return np.nan


def reversing(totals):
    return -np.ones(len(totals))
