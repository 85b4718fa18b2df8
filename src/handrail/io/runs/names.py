"""The names under which trainers log each statistic. To read another trainer, add its rows here."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

Role = Literal[
    "step",
    "step count",
    "reward",
    "episode reward",
    "length",
    "goals",
    "collisions",
    "evaluation reward",
    "value loss",
    "entropy",
    "negative entropy",
    "kl",
    "deviation",
]
"""A `step count` is a statistic, in a log that is numbered by iteration. An `episode reward` is no mean."""


class Names(NamedTuple):
    mark: str
    """A pattern that only this trainer's tags match."""
    tags: dict[Role, str]
    """Alternatives are separated by |, and the first that is logged is taken."""


GROUP_REWARD_TAG = "Environment/Group Cumulative Reward"
_RLLIB_LEARNERS = "learners/default_policy/{0}|info/learner/default_policy/learner_stats/{1}"

# In order of preference.
TRAINERS = {
    "stable-baselines3": Names(
        "^rollout/",
        {
            "step": "time/total_timesteps|time/total timesteps",
            "reward": "rollout/ep_rew_mean",
            "length": "rollout/ep_len_mean",
            "goals": "handrail/goals_per_episode|rollout/success_rate",
            "collisions": "handrail/collisions_per_episode",
            "evaluation reward": "eval/mean_reward",
            "value loss": "train/value_loss",
            "negative entropy": "train/entropy_loss",
            "kl": "train/approx_kl",
            "deviation": "train/std",
        },
    ),
    "ml-agents": Names(
        "^Environment/",
        {
            "reward": f"Environment/Cumulative Reward|{GROUP_REWARD_TAG}|Info/cumulative_reward",
            "length": "Environment/Episode Length|Info/episode_length",
            "goals": "Handrail/Goals|Goal/Correct",
            "collisions": "Handrail/Collisions",
            "value loss": "Losses/Value Loss|Info/value_loss",
            "entropy": "Policy/Entropy|Info/entropy",
        },
    ),
    "omnisafe": Names(
        "^Metrics/Ep",
        {
            "step count": "TotalEnvSteps",
            "reward": "Metrics/EpRet",
            "length": "Metrics/EpLen",
            "collisions": "Metrics/EpCost",
            "value loss": "Loss/Loss_reward_critic",
            "entropy": "Train/Entropy",
            "kl": "Train/KL",
        },
    ),
    "rllib": Names(
        "^ray/tune/|^episode_reward_mean|^env_runners/",
        {
            "step": "timesteps_total",
            "step count": "num_env_steps_sampled_lifetime|env_runners/num_env_steps_sampled_lifetime",
            "reward": "env_runners/episode_return_mean|env_runners/episode_reward_mean|episode_reward_mean",
            "length": "env_runners/episode_len_mean|episode_len_mean",
            "evaluation reward": "evaluation/env_runners/episode_return_mean|evaluation/episode_reward_mean",
            "value loss": "learners/default_policy/vf_loss_unclipped|" + _RLLIB_LEARNERS.format("vf_loss", "vf_loss"),
            "entropy": _RLLIB_LEARNERS.format("entropy", "entropy"),
            "kl": _RLLIB_LEARNERS.format("mean_kl_loss", "kl"),
        },
    ),
    "cleanrl": Names(
        "^charts/",
        {
            "episode reward": "charts/episodic_return|charts/episode_reward",
            "length": "charts/episodic_length",
            "collisions": "charts/episodic_cost",
            "value loss": "losses/value_loss",
            "entropy": "losses/entropy",
            "kl": "losses/approx_kl",
        },
    ),
    "rsl_rl": Names(
        "^Loss/surrogate",
        {
            "reward": "Training/mean_reward|Train/mean_reward",
            "length": "Training/mean_episode_length|Train/mean_episode_length",
            "value loss": "Loss/value|Loss/value_function",
            "entropy": "Loss/entropy",
            "deviation": "Model/mean_policy_std|Policy/mean_std|Policy/mean_noise_std",
        },
    ),
    "skrl": Names(
        "^Reward / ",
        {
            "reward": "Reward / Total reward (mean)",
            "length": "Episode / Total timesteps (mean)",
            "value loss": "Loss / Value loss",
            "deviation": "Policy / Standard deviation",
        },
    ),
    "rl_games": Names(
        "^losses/a_loss|^rewards/(step|frame)",
        {
            "reward": "rewards/step|rewards/frame|rewards0/step",
            "length": "episode_lengths/step|episode_lengths/frame",
            "goals": "successes/frame",
            "value loss": "losses/c_loss",
            "kl": "info/kl",
        },
    ),
    "tianshou": Names(
        "^(train|training|test)/returns_stat",
        {
            "reward": "training/returns_stat/mean|train/returns_stat/mean",
            "length": "training/lens_stat/mean|train/lens_stat/mean",
            "evaluation reward": "test/returns_stat/mean|test/reward",
        },
    ),
    "dreamer": Names(
        "^episode/score|^train_return",
        {
            "episode reward": "episode/score|train_return",
            "length": "episode/length|train_length",
            "evaluation reward": "eval_episode/score|eval_return",
        },
    ),
    "spinning-up": Names(
        "^AverageEpRet",
        {
            "step": "TotalEnvInteracts",
            "reward": "AverageEpRet",
            "length": "EpLen",
            "collisions": "AverageEpCost",
            "evaluation reward": "AverageTestEpRet",
            "value loss": "LossV",
        },
    ),
    "torchrl": Names(
        "^r_training|^train/loss_objective",
        {
            "reward": "train/reward|total_reward_training",
            "length": "train/episode_length",
            "evaluation reward": "eval/reward|total_r_evaluation",
            "value loss": "train/loss_critic|loss_critic",
            "kl": "train/kl_approx|kl_approx",
        },
    ),
    "": Names(  # What people call them in their own loops, DrQ's and TD-MPC's among them.
        "$^",
        {
            "step": "global_step|total_steps|total_timesteps|timesteps|env_step|Steps|Step|timestep|frame|frames",
            "reward": "mean_reward|avg_reward|average_reward|mean_return|avg_return|average_return|episode_reward"
            "|episode_return|episodic_return|train/episode_reward|train/episode_return|train/return|reward|return",
            "length": "episode_length|mean_length|train/length",
            "goals": "success_rate|success|train/episode_success|train/success_rate",
            "collisions": "collision_rate|crash_rate|collisions",
            "evaluation reward": "eval_reward|eval/episode_reward|eval/episode_return|eval/return|test_reward",
            "value loss": "value_loss|vf_loss|v_loss",
            "entropy": "entropy|train/entropy",
            "kl": "approx_kl|kl",
            "deviation": "action_std|policy_std",
        },
    ),
}
REWARD_TERMS = r"(?i)^(info ?/ ?|episode/)?(episode[_ ]?reward|rewards?|reward[_ ]terms?|rew)\s*/\s*"
REWARD_TERMS += r"|^(episode|info|env)\s*/\s*rew(ard)?s?[_/]"
"""What comes before a reward term's name."""
NO_REWARD_TERMS = r"(?i)total|mean\)?$|instantaneous|/(step|iter|time|frame|max|min|std)$"
TERMINATIONS = r"(?i)^(info ?/ ?|episode/)?episode[_ ]terminations?/"


def tags_for(*roles: Role) -> list[str]:
    return [
        tag for role in roles for each in TRAINERS.values() if role in each.tags for tag in each.tags[role].split("|")
    ]


def trainer_of(tags: Iterable[str]) -> str | None:
    tags = list(tags)
    return next((name for name, each in TRAINERS.items() if any(map(re.compile(each.mark).search, tags))), None)


@lru_cache(maxsize=10_000)
def squash(name: str) -> str:
    """`Episode Reward (total)`, `episodeReward` and `episode_reward` are all the same."""
    return re.sub(r"\((?!max|min|std).*?\)|\[.*?\]|[\W_]", "", name.lower())


def first_named(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """RLlib's tags have a prefix in its event files, and none in its tables."""
    names = list(names)
    squashed = {squash(name.removeprefix("ray/tune/")): name for name in sorted(names, key=len, reverse=True)}
    return next(
        (each if each in names else squashed[squash(each)] for each in wanted if squash(each) in squashed), None
    )
