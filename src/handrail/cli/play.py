"""`handrail play`"""

import math
import sys
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path

from handrail.cli.options import Trust, WorldOverrides
from handrail.errors import HandrailError

MAX_RUNS, MAX_STEPS = 1000, 100_000_000
_DEFAULT_SECONDS, _DEFAULT_EPISODES, _DEFAULT_QUESTIONS = 180, 10, 10


def play(
    policy: Path,
    /,
    *,
    world: str | None = None,
    env: str | None = None,
    seconds: float | None = None,
    episodes: int | None = None,
    runs: int = 1,
    seed: int = 0,
    greedy: bool = False,
    goal: str | None = None,
    collision: str | None = None,
    overrides: WorldOverrides = (),
    activation: str = "relu",
    trust: Trust = (),
    trust_pickle: bool = False,
    advisor: str | None = None,
    questions: int | None = None,
    threshold: float | None = None,
    video: Path | None = None,
    json: bool = False,
) -> None:
    """Play a frozen policy, and count its goals and collisions.

    Parameters
    ----------
    policy
        A run folder (its last checkpoint), one of our checkpoints, a Stable-Baselines3 zip or an ML-Agents ONNX file.
    world
        One of our worlds or your module:Class, with --set world.KEY=VALUE. A run of ours defaults to its own.
    env
        Your own environment: a Gymnasium id, or module:factory.
    seconds
        Simulated seconds in each run, with episodes restarting. The default in our worlds is 180.
    episodes
        Episodes in each run. The default with --env is 10.
    runs
        How many times to play, independently.
    seed
        The same seed gives the same play.
    greedy
        Take the likeliest action, where a stochastic policy would sample.
    goal
        The info key that reports a goal, if it is not goal or is_success.
    collision
        The info key that reports a collision, if it is not collision, crashed or cost.
    activation
        What lies between the layers of a plain PyTorch state dict.
    trust_pickle
        Run the code in custom Stable-Baselines3 policies and VecNormalize files. Only for files that you trust.
    advisor
        Who chooses the action in critical states: me, to be asked here, or module:function.
    questions
        The most that the advisor is asked in each run. The default is 10.
    threshold
        The criticality above which to ask. The default is what one state in twenty passes.
    video
        Film the first run to an .mp4 (up to 60 seconds of it) or a .gif (up to 15).
    json
        Print JSON instead of text.
    """
    from handrail.training.cores import prepare_jax

    prepare_jax()
    from handrail.cli.asking import Person
    from handrail.cli.terminal import print_play, to_json
    from handrail.own_code import import_named, trust_modules
    from handrail.policies import load_policy
    from handrail.rollouts import play as playing
    from handrail.rollouts.advice import Advice, from_function, threshold_for
    from handrail.rollouts.play_summary import PlaySummary
    from handrail.rollouts.signals import Signal
    from handrail.rollouts.stages import environment_stage, world_stage, world_to_play
    from handrail.settings import parse_overrides

    if env and (world or overrides):
        raise HandrailError("give --world (and its --set) or --env, not both")
    if seconds is not None and episodes is not None:
        raise HandrailError("give --seconds or --episodes, not both")
    for name, value, most in (
        ("seconds", seconds, MAX_STEPS),
        ("episodes", episodes, MAX_STEPS),
        ("runs", runs, MAX_RUNS),
        ("questions", questions, MAX_STEPS),
    ):
        if value is not None and not 0 < value <= most:
            raise HandrailError(f"--{name} must be above 0 and at most {most:,}, not {value}")
    if advisor is None and (questions is not None or threshold is not None):
        raise HandrailError("--questions and --threshold need an --advisor")
    if threshold is not None and not 0 <= threshold < math.inf:
        raise HandrailError(f"--threshold must be 0 or more, and finite, not {threshold}")
    if seed < 0:
        raise HandrailError(f"--seed must not be negative, as {seed} is")
    if seconds is None and episodes is None:
        seconds, episodes = (None, _DEFAULT_EPISODES) if env else (_DEFAULT_SECONDS, None)

    trust_modules(trust, typed=[world, *overrides])
    agent = load_policy(policy, activation=activation, trust_pickle=trust_pickle)
    with ExitStack() as cleanup:
        cleanup.enter_context(redirect_stdout(sys.stderr))  # An environment may print, and must not spoil the JSON.
        if env:
            stage = environment_stage(env, runs, is_filmed=video is not None or advisor == "me")
        else:
            stage = world_stage(world_to_play(policy, world, parse_overrides(overrides)), runs)
        cleanup.enter_context(closing(stage.envs))
        if seconds and not stage.step_seconds:
            raise HandrailError(f"{env} does not say how long a step takes (dt or render_fps): use --episodes")
        steps = math.ceil(seconds / stage.step_seconds - 1e-6) if seconds and stage.step_seconds else None
        signals = Signal("goal", goal or stage.usual_goal), Signal("collision", collision)

        camera = film = None
        if video:
            from handrail.rollouts.cameras import Camera, WorldCamera
            from handrail.rollouts.video import Video

            film = cleanup.enter_context(Video(video))
            camera = (Camera if env else WorldCamera)(stage, film, agent.output)
        session = playing.Session(stage.envs, *signals, steps and max(steps, 1), episodes)
        samples, advice = agent.is_stochastic and not greedy, None
        if advisor is not None:
            chooser = Person(stage, agent.output) if advisor == "me" else from_function(import_named(advisor))
            level = threshold_for(agent, session, seed + 1, samples) if threshold is None else threshold
            advice = Advice.above(level, agent, chooser, questions or _DEFAULT_QUESTIONS)
        played = playing.play(agent, session, seed, samples, camera, advice)

    summary = PlaySummary(played, stage.step_seconds, signals[0].seen, signals[1].seen)
    counts = advice and {"threshold": level, "asked": sum(advice.asked.values()), "overruled": advice.overruled}
    if json:
        print(to_json(summary.to_json() | ({"advice": counts} if counts else {})))
    else:
        print_play(summary, {"goal": goal, "collision": collision}, film.description if film else None)
        if counts:
            print("Advice: asked {asked:,} times, above {threshold:.4g}, and overruled {overruled:,}.".format(**counts))
