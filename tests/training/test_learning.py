from tests.commands import SMALL_RUN, metrics, run_plainly, script


def test_rl_alone_teaches_random_weights_to_find_the_goal_in_the_picture(tmp_path):
    """The goal is one move away. A player who cannot see it wins a quarter of the time."""
    task = ["env.min_solution_steps=[1,1]", "env.max_actions_per_step=1", "rollout.max_turns=1"]
    training = [
        "train.steps=80",
        "train.batch_size=64",
        "train.minibatch_size=32",
        "train.microbatch_size=32",
    ]
    training += [
        "train.optimiser=muon",
        "train.learning_rate=3e-3",
        "algorithm.kl_coef=0",
        "algorithm.entropy_coef=0.02",
    ]
    reporting = ["val.episodes=128", "val.every=1000", "train.save_every=1000"]
    run_plainly(script("train", "--run-dir", tmp_path, *SMALL_RUN, *task, *training, *reporting))
    first, *_, last = metrics(tmp_path)
    assert first["val/success"] < 0.4
    assert last["val/success"] > 0.7
    assert last["train/reward"] > first["train/reward"] + 0.25
